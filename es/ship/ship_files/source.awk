# Written by es-inliner; format 2.
# Reads preprocessed C or C++, and prints one line for each thing that a tuned build depends on:
#   hard SUM       code that only its exact text makes safe, such as a function in RAM
#   soft SUM       floating-point arithmetic, a local array, a recursion, a function's address
#   defines NAME   an external function; `inline NAME` is one that another file may replace
#   copies NAME    a function whose address is cast or given to memcpy
#   reaches NAME   a function that code in a section of its own leads to
#   file PATH      a file that was read, but for the system's headers in /usr
# ES_WATCHED lists what only the link shows: `placed NAME`, `reaches NAME`, `redirected NAME` and
# `pattern REGEX`. A "unit" is one declaration or function; its tokens are first[u] to last[u].

BEGIN {
  set(HARMLESS, "abi_tag access aligned alloc_align alloc_size always_inline artificial assume " \
    "availability clang cold const counted_by deprecated diagnose_if enable_if error fallthrough " \
    "flag_enum format format_arg gnu hot leaf lifetimebound likely malloc may_alias maybe_unused " \
    "mode no_unique_address nodebug nodiscard noescape noinline nonnull nonstring noreturn nothrow " \
    "packed pure returns_nonnull sentinel transparent_union unavailable unlikely unused used " \
    "visibility warn_unused_result warning weak gnu_inline externally_visible")
  set(PLAIN_BUILTIN, "abs add_overflow assume assume_aligned bswap16 bswap32 bswap64 clz clzl " \
    "clzll constant_p ctz ctzl ctzll expect ffs memcmp memcpy memmove memset mul_overflow " \
    "object_size offsetof parity popcount popcountl popcountll strcmp strlen sub_overflow trap " \
    "types_compatible_p unreachable va_arg va_copy va_end va_list va_start c23_va_start")
  set(FLOAT, "float double _Float16 _Float32 _Float64 _Float128 __fp16 __bf16 __float128 _Complex")
  set(ASSEMBLY, "asm __asm __asm__")
  set(NOT_A_TYPE, "return else do case goto sizeof delete new throw co_return co_yield")
  set(NOT_A_NAME, "void int char long short unsigned signed const volatile decltype noexcept " \
    "typeof __typeof__ __typeof alignas _Alignas sizeof requires throw asm __asm __asm__")
  TWICE = "^_*(builtin_)?((sig)?(set|long)jmp|vfork|(get|swap)context|savectx|alloca)$"
  START_UP = "^(_start|reset_?handler|_*([se]|si)(data|bss)_*|.*(data|bss)_*(start|end|load).*)$"
  ROUTINE = "^(mem(cpy|move|set|cmp|chr)|bcmp|bzero|strlen|strncmp|__aeabi_.*|__riscv_.*|" \
    "__[a-z]+([sdt]i|[sdtxh]f)[0-9]?)$"
  count = split(ENVIRON["ES_WATCHED"], rows, "\n")
  for (i = 1; i <= count; i++) {
    split(rows[i], row, " ")
    if (row[1] == "pattern") pattern = pattern (pattern == "" ? "" : "|") row[2]
    else watched[row[1], row[2]]
  }
  start = 1
}

/^#preprocessor failed/ { print "failed"; next }
/^# [0-9]+ "/ {
  path = $0; sub(/^[^"]*"/, "", path); marks = path; sub(/"[^"]*$/, "", path); sub(/.*"/, "", marks)
  in_system = marks ~ /3/
  if (marks ~ /1/ && path !~ /^</ && !(in_system && path ~ /^\/usr\//)) say("file " path)
  next
}
/^#(define|undef|ident) / { next }  # gcc keeps these for -g3.
/^[ \t]*#/ {
  if ($0 ~ /pragma +((GCC|clang) +)?(once|pack|message|warning|diagnostic|system_header|visibility|poison|mark|(end)?region|deprecated|final|(push|pop)_macro|include|assume_nonnull)/) next
  if (!library) { pragmas = pragmas $0; if (!in_system) say("hard " checksum(pragmas)) }
  if (!in_system || $0 ~ /section/) under_pragma = 1
  next
}
library && !/[{}]/ { next }
{
  line = $0
  while (match(line, /[A-Za-z_$][A-Za-z0-9_$]*|[.]?[0-9]([eEpP][-+]|'?[0-9A-Za-z_.])*|"([^"\\]|\\.)*"|'([^'\\]|\\.)*'|->|::|[^ \t\r]/)) {
    word = substr(line, RSTART, RLENGTH); line = substr(line, RSTART + RLENGTH)
    # The C++ library's own namespaces are long, and place nothing.
    if (!library) take(word)
    else if (word == "{") library++
    else if (word == "}") library--
  }
}

END {
  if (start <= n) end_unit()
  for (u = 1; u <= units; u++) read_unit(u)
  for (u = 1; u <= units; u++) if (is_function[u] && !is_system[u]) classify(u)
  spread()
  find_cycles()
  for (u = 1; u <= units; u++) report(u)
}

function set(table, words,    each, i) { for (i = split(words, each, " "); i; i--) table[each[i]] }
function say(fact) { if (!(fact in said)) { said[fact]; print fact } }
function is_name(word) { return word ~ /^[A-Za-z_$]/ }
function is_float(word) {
  return word in FLOAT || word in floating || word ~ /^([.][0-9]|[0-9]+[.eE]|0[xX].*[pP])/
}
function text(from, to,    all) { for (all = ""; from <= to; from++) all = all " " T[from]; return all }

# Adds a token. The braces of a class or a namespace end a unit, and those of a body do not.
function take(word) {
  T[++n] = word
  if (!in_system) has_own_text = 1
  if (depth) {
    if (word == "{") depth++
    else if (word == "}" && !--depth && body) end_unit()
  } else if (word == "(") {
    if (!parens++ && T[n - 1] !~ /^(__attribute(__)?|__declspec|alignas|_Alignas)$/) {
      if (!has_call && !has_value && !(T[n - 1] in NOT_A_NAME) && is_name(T[n - 1])) called = T[n - 1]
      has_call = has_call || called != "" || is_operator
    }
  } else if (word == ")") parens--
  else if (parens > 0) return
  else if (word == "operator") is_operator = 1
  else if (word == "=" && !is_operator && T[start] != "template") has_value = 1
  else if (word == ";" || word == "}") end_unit()
  else if (word == "{") {
    if (has_value || has_call) {
      depth = 1
      # In a constructor's list, `member{` starts a value.
      if (!has_value && !(is_name(T[n - 1]) && T[n - 2] ~ /^[:,]$/)) body = n
    } else if (!has_own_text && (T[start] == "namespace" || T[start + 1] == "namespace")) {
      library = 1; n = start - 1
    } else end_unit()
  }
}

function end_unit() {
  first[++units] = start; last[units] = n; body_at[units] = body; is_function[units] = body > 0
  name[units] = is_operator ? "operator" : called; is_system[units] = !has_own_text
  if (under_pragma && body && has_own_text) exact[units] = placed[name[units]] = 1
  start = n + 1; body = has_call = has_value = is_operator = has_own_text = parens = 0; called = ""
}

# Notes what a unit declares, and whether it holds anything that is not known to be harmless.
function read_unit(u,    i, word, own, head, level, hazard, has_float, has_array, declared) {
  own = name[u]; head = is_function[u] ? body_at[u] : last[u]
  for (i = first[u]; i <= last[u]; i++) {
    word = T[i]
    if (word ~ /^__attribute(__)?$/ || (word == "[" && T[i + 1] == "[")) hazard += read_attributes(u, i)
    else if (word in ASSEMBLY) hazard += is_function[u] || own == ""
    else if (word ~ /^__builtin_/) hazard += !(substr(word, 11) in PLAIN_BUILTIN) && !is_system[u]
    else if (word ~ /^(__declspec|__(std|fast|this|vector|reg)call|__pascal)$/) hazard++
    if (word ~ TWICE || word ~ /^__builtin_(frame_|return_|stack_|dwarf_|sponentry)/) hazard += is_function[u]
    if (i > head) continue
    if (word ~ /^(static|inline|__inline|__inline__|template|typedef)$/) has[u, word ~ /inline/ ? "inline" : word]
    if (word == own && T[i - 1] == "::") has[u, "::"]
    if (is_float(word)) has_float = 1
    if (word == "(") level++
    else if (word == ")") level--
    else if (!level && word == "[" && is_name(T[i - 1])) has_array = 1
    else if (!level && word in large && T[i + 1] != "*") has_array = 1
    if (own == "" && is_name(word) && !(word in NOT_A_NAME) && (!level || T[i - 1] == "*") && T[i + 1] ~ /^([;,=:)]|\[|__attribute__)$/)
      declared = declared " " word
  }
  if (own != "") {
    declared = own; is_callable[own]
    if (!in_class[scopes]) is_free[own]
    if (has_float) takes_float[own]
  } else if (has_float) set(floating, declared)
  if (hazard) { exact[u] = 1; set(delicate, declared) }
  if (is_function[u]) { bodies[own] = bodies[own] " " u }
  # A type that holds an array counts as one.
  is_member[u] = in_class[scopes]
  if (T[last[u]] == "{") {
    tag[++scopes] = T[last[u] - 1]; holds[scopes] = 0
    in_class[scopes] = T[first[u]] !~ /^(extern|namespace)$/
  } else if (T[last[u]] == "}" && !is_function[u]) {
    if ((closed = holds[scopes])) large[tag[scopes]]
    scopes--
    return
  } else if (own == "" && (has_array || closed)) {
    if (scopes) holds[scopes] = 1
    if (closed || (u, "typedef") in has) set(large, declared)
  }
  closed = 0
}

function read_attributes(u, i,    level, word, unknown) {
  if (T[i] != "[") i++
  do {
    word = T[i++]
    if (word == "(" || word == "[") level++
    else if (word == ")" || word == "]") level--
    else if (level == 2 && is_name(word)) {
      gsub(/^__|__$/, "", word)
      if (word == "weak") weak[name[u]]
      if (word == "section" && name[u] != "") placed[name[u]] = 1
      if (!(word in HARMLESS)) unknown = 1
    }
  } while (level > 0 && i <= last[u])
  return unknown
}

function classify(u,    own, i, word) {
  own = name[u]
  if (("placed", own) in watched || (pattern != "" && own ~ "^(" pattern ")$")) {
    # A script may place the whole file.
    if (!(own in placed)) all_placed = 1
    placed[own] = 1
  }
  if (own ~ ROUTINE || ("reaches", own) in watched) placed[own] = 1
  if (own ~ /^__(wrap|real)_/ || ("redirected", own) in watched || tolower(own) ~ START_UP) exact[u] = 1
  for (i = body_at[u]; i <= last[u]; i++) {
    word = T[i]
    if (("redirected", word) in watched || (word ~ /^_/ && tolower(word) ~ START_UP)) exact[u] = 1
    if (word in is_callable && T[i - 1] != "." && T[i - 1] != "->" && T[i - 1] != "::") calls[own, word]
  }
}

# Code in a section of its own stays there only if all that it calls is inlined as before.
function spread(    pending, count, own, each, k, u, i) {
  for (u = 1; all_placed && u <= units; u++) if (is_function[u] && !is_system[u]) placed[name[u]] = 1
  for (own in placed) pending[++count] = own
  while (count) {
    say("reaches " (own = pending[count--]))
    for (k = split(bodies[own], each, " "); k; k--) {
      exact[u = each[k]] = 1
      for (i = body_at[u]; i <= last[u]; i++)
        if (T[i] in is_callable && !(T[i] in placed) && T[i] != "main") { placed[T[i]] = 1; pending[++count] = T[i] }
    }
  }
}

# Takes away each call that cannot be part of a cycle, until only those are left that can.
function find_cycles(    edge, ends, has_out, has_in, is_trimmed, left) {
  for (edge in calls) left[edge] = 1
  do {
    is_trimmed = 0; split("", has_out); split("", has_in)
    for (edge in left) if (left[edge]) { split(edge, ends, SUBSEP); has_out[ends[1]]; has_in[ends[2]] }
    for (edge in left) if (left[edge]) {
      split(edge, ends, SUBSEP)
      if (!(ends[1] in has_in && ends[2] in has_out)) { left[edge] = 0; is_trimmed = 1 }
    }
  } while (is_trimmed)
  for (edge in left) if (left[edge]) { split(edge, ends, SUBSEP); say("soft " checksum("cycle " ends[1] " " ends[2])) }
}

function report(u,    own, i, word, from, matters, has_float, is_copy, is_static, local, uses) {
  own = name[u]
  if (is_system[u]) {
    if (u in exact && own in placed) say("hard " checksum(text(first[u], last[u])))
    return
  }
  if (u in exact || (is_function[u] && own in delicate)) say("hard " checksum(text(first[u], last[u])))
  if (is_function[u] && !(is_member[u] || (u, "static") in has || own in weak || (u, "::") in has))
    say(((u, "inline") in has || (u, "template") in has ? "inline " : "defines ") own)
  for (i = from = first[u]; i <= last[u]; i++) {
    word = T[i]
    if (word ~ /^mem(cpy|move)$/) is_copy = 1
    if (word == "static") is_static = i > body_at[u]
    if (word in is_free && word != own && T[i + 1] != "(" && T[i - 1] ~ /^[=,(){&?:]$|^return$/ && T[i + 1] ~ /^[,;)}:+&-]$/) {
      say("soft " checksum("address " word))
      if (is_copy || T[i - 1] == ")" || (T[i - 1] == "&" && T[i - 2] == ")")) say("copies " word)
    }
    if (!is_function[u]) continue
    if (i > body_at[u] && word in delicate && word in is_callable) say("hard " checksum(own " " word " " ++uses))
    if (is_float(word) || word in local || (word in takes_float && T[i + 1] == "(")) matters = has_float = 1
    else if (has_float && is_name(word) && (T[i - 1] ~ /^[*,]$/ || is_name(T[i - 1])) && T[i + 1] ~ /^([=,;)]|\[)$/) local[word]
    if (word == "=" || word == "(") has_float = 0
    if (i > body_at[u] && !is_static && is_name(word) && declares_array(i)) matters = 1
    if (word ~ /^[;{}]$/) {
      if (matters) say("soft " checksum(own text(from, i)))
      from = i + 1; matters = has_float = is_copy = is_static = 0
    }
  }
}

function declares_array(i,    before) {
  if (T[i - 1] in large && T[i + 1] ~ /^[=;,({]$/) return 1
  if (T[i + 1] != "[") return 0
  for (before = i - 1; T[before] == "*"; ) before--
  if (before < i - 1) return is_name(T[before]) && !(T[before] in NOT_A_TYPE) && (T[before - 1] ~ /^[;{}]$/ || T[before] in NOT_A_NAME)
  if (T[before] != ",") return T[before] == ">" ? T[i + 3] T[i + 4] == "];" : is_name(T[before]) && !(T[before] in NOT_A_TYPE)
  # After a comma, it is one if the statement starts with two names, and no bracket is open.
  for (i = 0; T[before] !~ /^[;{}]$/; before--) i += (T[before] == "(") - (T[before] == ")")
  return !i && is_name(T[before + 1]) && !(T[before + 1] in NOT_A_TYPE) && T[before + 2] ~ /^[A-Za-z_*]/
}
