# Written by es-inliner; format 2. Part of order.sh: reads what a linker printed under --verbose.
# It writes marked.ld, a copy of the script with a symbol on either side of the statements that take
# all remaining code and constants. It prints the linker's family and the script's path, if it has one.

/^GNU ld / { family = "gnu" }
/(^| )LLD [0-9]/ { family = "lld" }
/^using internal linker script/ { fences = 2; next }
fences && /^=====/ { fences--; next }
fences { internal = internal $0 "\n"; next }
sub(/^opened script file /, "") || sub(/^[^ :]*l(l)?d[^ :]*: /, "") { paths[++count] = $0 }

END {
  if (family == "") refuse("the linker is neither lld nor GNU ld")
  for (at = 1; at <= count; at++) {
    text = script_text(paths[at])
    if (without_comments(text) ~ /SECTIONS[^A-Za-z0-9_]/) has_sections = 1
    if (mark(text)) finish(paths[at])
  }
  # lld has no script of its own, but these two statements say what it does.
  if (family == "lld") internal = "OVERWRITE_SECTIONS {\n .rodata : { *(.rodata .rodata.*) }\n .text : { *(.text .text.*) }\n}\n"
  if (!has_sections && mark(internal)) finish("")
  refuse("the linker script keeps, sorts or places all of the code")
}

function refuse(reason) { print reason; exit 1 }

function finish(path,    i) {
  # The command's words name a script only by the end of its path.
  for (i = 1; path != "" && i <= count; i++)
    if (paths[i] != path && base(paths[i]) == base(path)) refuse("two scripts of the link are named " base(path))
  printf "%s", marked > (ENVIRON["ES_FOLDER"] "/marked.ld")
  print family " " path
  exit
}

function base(path) { sub(/.*\//, "", path); return path }

function script_text(path,    line, text) {
  if (path ~ /[.](o|obj|a|bc)$/) return ""
  while ((getline line < path) > 0) {
    if (text == "" && line ~ /^(.ELF|BC|!<)/) break
    text = text line "\n"
  }
  close(path)
  return text
}

# Blanks stand for them, so that all else keeps its place. A pattern such as `dir/*.o` opens no comment.
function without_comments(text,    kept, to) {
  while (match(text, /(^|[^A-Za-z0-9_.*?-])\/\*/) && (to = index(substr(text, RSTART + RLENGTH), "*/"))) {
    kept = kept substr(text, 1, RSTART + RLENGTH - 3) blanks(substr(text, RSTART + RLENGTH - 2, to + 3))
    text = substr(text, RSTART + RLENGTH + to + 1)
  }
  text = kept text; kept = ""
  while (match(text, /(^|\n)[ \t]*#[^\n]*/)) {
    kept = kept substr(text, 1, RSTART - 1) blanks(substr(text, RSTART, RLENGTH))
    text = substr(text, RSTART + RLENGTH)
  }
  return kept text
}

function blanks(text) { gsub(/[^\n]/, " ", text); return text }

# Sets `marked`, and fails if no statement takes all code. One within KEEP( ) or with SORT is passed over.
# The copy has every byte of the script, so that a misread comment cannot change its meaning.
function mark(script,    text, i, size, sign, depth, from, done, statement, range, is_marked) {
  marked = ""; done = 0; size = length(text = without_comments(script))
  for (i = 1; i <= size; i++) {
    sign = substr(text, i, 1)
    if (sign == "(" && !depth++) from = i
    if (sign != ")" || --depth) continue
    statement = substr(text, from, i - from + 1)
    range = statement ~ /[( \t\r\n,][.]text[.]?[*][) \t\r\n,]/ ? 1 : statement ~ /[( \t\r\n,][.]rodata[.]?[*][) \t\r\n,]/ ? 2 : 0
    if (!range || range in is_marked || statement ~ /SORT|REVERSE/) continue
    if (!match(substr(text, 1, from - 1), /[ \t\r\n{;)][*][ \t]*$/)) continue
    from = RSTART + 1
    if (substr(text, 1, from - 1) ~ /(EXCLUDE_FILE|INPUT_SECTION_FLAGS)[ \t]*[(][^()]*[)][ \t\r\n]*$/) continue
    is_marked[range]
    marked = marked substr(script, done + 1, from - done - 1) "\nes_order_begin_" range " = .;\n" \
      substr(script, from, i - from + 1) "\nes_order_end_" range " = .;\n"
    done = i
  }
  marked = marked substr(script, done + 1)
  return 1 in is_marked
}
