# Written by es-inliner; format 2. Part of order.sh: reads the map of lld or of GNU ld.
# It prints a row for each input section and each assignment, with tabs between these fields:
#   section    RANGE OUTPUT NAME FILE KEY OBJECT ANY_KEY ADDRESS SIZE ALIGNMENT
#   assignment RANGE OUTPUT TEXT
# RANGE is 1 or 2 between the marks of script.awk, and otherwise 0. A stored order names a section
# as "KEY OBJECT", or as "ANY_KEY -". FILE is a pattern for a script. Numbers are hexadecimal.
# A row starts with `floating` if the linker makes or merges that section, or if it is empty.

BEGIN { OFS = "\t"; range = 0 }
NR == 1 && $1 == "VMA" { is_lld = 1; next }

is_lld {
  match($0, /^ *[0-9a-f]+ +[0-9a-f]+ +[0-9a-f]+ +[0-9]+ /)
  rest = substr($0, RLENGTH + 1)
  if (rest ~ /^                /) symbol(substr(rest, 17))
  else if (match(rest, /:\([^()]*\)$/)) section(substr(rest, RSTART + 2, RLENGTH - 3), substr(rest, 9, RSTART - 9), $1, $3, sprintf("%x", $4))
  else if (rest ~ /^[^ ]/) output = rest
  if (rest ~ / [-+*|&]?= /) assignment(rest)
  next
}

/^Linker script and memory map/ { has_begun = 1; next }
/^(OUTPUT\(|Cross Reference Table)/ { has_begun = 0 }
!has_begun { next }
# A long name has a line to itself.
{ if (long_name != "" && $1 ~ /^0x/ && $2 ~ /^0x/) $0 = " " long_name " " $0; long_name = "" }
/^[^ ]/ { output = $1; next }
/^ [^ ]+$/ && !/[(*]/ { long_name = $1; next }
/^ [^ *]/ && match($0, /^ [^ ]+ +0x[0-9a-f]+ +0x[0-9a-f]+ /) { section($1, substr($0, RLENGTH + 1), substr($2, 3), substr($3, 3), 0); next }
/^ +0x[0-9a-f]+  +[^ ]/ && $2 !~ /^0x/ { sub(/^ +0x[0-9a-f]+ +/, ""); if (/ = /) assignment($0); else symbol($0) }

END {
  for (i = 1; i <= count; i++) if (kinds[i] == "section" && ranges[i]) {
    namesakes[keys[i]]++
    namesakes[keys[i], objects[i]]++
  }
  for (i = 1; i <= count; i++) {
    if (kinds[i] == "assignment") { print kinds[i], ranges[i], outputs[i], names[i]; continue }
    key = any_key = keys[i]
    if (kinds[i] == "section" && ranges[i]) { key = key number(key SUBSEP objects[i]); any_key = any_key number(any_key) }
    print kinds[i], ranges[i], outputs[i], names[i], files[i], key, objects[i], any_key, places[i]
  }
}

# Namesakes are told apart by their turn. If their number changes, none of them is known any more.
function number(name) { return namesakes[name] > 1 ? "+" (++turns[name]) "of" namesakes[name] : "" }

function row(kind, name) { kinds[++count] = kind; ranges[count] = range; outputs[count] = output; names[count] = name }

function assignment(text) {
  sub(/^ +/, "", text)
  if (text ~ /^es_order_begin_/) range = substr(text, 16, 1)
  else if (text ~ /^es_order_end_/) range = 0
  else if (text !~ /^[.] .*ALIGN.* - [.].* % /) row("assignment", text)  # That is padding from arrange.awk.
}

# An empty section with a label may mark a place.
function symbol(name) { if (count == last_empty && name !~ /^([$]|[.]L)/) kinds[count] = "section" }

function section(name, file, address, size, alignment,    is_made) {
  is_made = file == "<internal>" || file == "linker stubs" || name ~ /^[.]rodata.*[.](str[0-9]+[.][0-9]+|cst[0-9]+)$/
  row(is_made || size ~ /^0+$/ ? "floating" : "section", name)
  if (!is_made) last_empty = count
  places[count] = address OFS size OFS alignment
  objects[count] = object_of(file)
  files[count] = pattern_of(file)
  # ThinLTO adds a hash of the module to a name.
  sub(/[.]llvm[.][0-9]+$/, "", name)
  keys[count] = plain(name)
}

function plain(word) { gsub(/[^A-Za-z0-9_.$+-]/, "_", word); return word == "" ? "_" : word }

function object_of(file) {
  if (file ~ /[.]lto[.]|lto[.]tmp$|[.]ltrans[0-9]*[.]|lto-llvm-/) return "-"
  sub(/\)$/, "", file); sub(/.*[\/(]/, "", file); sub(/[.](o|obj)$/, "", file)
  if (file ~ /^cc[A-Za-z0-9]+$/ && length(file) == 8) return "-"  # One of gcc's scratch files.
  sub(/-[0-9a-f]+$/, "", file)  # As in those of clang and of the ship folder.
  return plain(file)
}

# A name without a wildcard would make the linker open that file. Scratch files differ in each link.
function pattern_of(file,    member) {
  if (match(file, /[.]ltrans[0-9]+[.]ltrans[.]o$/)) return "*" substr(file, RSTART)
  if (file ~ /lto-llvm-/) return "*lto-llvm-*"
  if (file !~ /[.]lto[.]/ && match(file, /\([^()]*\)$/)) {
    member = ":" wild(substr(file, RSTART + 1, RLENGTH - 2))
    file = substr(file, 1, RSTART - 1)
  }
  return "?" wild(substr(file, 2)) member
}

function wild(text) { gsub(/[^A-Za-z0-9_.\/-]/, "?", text); return text }
