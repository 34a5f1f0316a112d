# Written by es-inliner; format 2.
# Reads a link's words, one a line. Those for the linker itself start with a blank. It prints
#   layout A.B   A sums the scripts and the redirections. B sums the kind, and every flag that is not
#                known here. It is `none` for a plain program that has none of them.
#   flags SUM    of the other flags that can change the code
#   input PATH   for each object and archive
#   first_wins   if a function may be defined twice
#   partial      if the output is an object

BEGIN {
  NUMBER = "(0[xX][0-9a-fA-F]+|[0-9]+)[KkMm]?"
  CONSTANT = "[ \t(]*" NUMBER "([ \t)]*[-+*|][ \t(]*" NUMBER ")*[ \t)]*"
  TAKES_ADDRESS = "^-+(T(text|data|bss|(text|rodata|ldata)-segment)|section-start|image-base)"
  TAKES_IGNORED = "^-+(o|output|x|Map|rpath|rpath-link|soname|h|install_name|dependency-file|M[FTQJ]|" \
    "I|D|U|include|isystem|iquote|idirafter|isysroot|sysroot|dumpdir|dynamic-linker|plugin|B)$"
  TAKES_CODE = "^-+(target|arch|m|mllvm|Xclang|Xassembler|e|entry|u|undefined|z|framework|param)$"
  IGNORED = "^-+(o.*|Map=.*|M|MM?D|MP|M[FTQJ].+|print-.*|cref|trace|t|v|verbose|s|S|x|X|strip-.*|discard-.*|" \
    "g|g[-0-9a-z]*dwarf.*|g[0-3]|ggdb.*|w|W.*|(no-)?warn-.*|(no-)?fatal-warnings|Q.*|pipe|pedantic.*|[DIU].+|std=.*|" \
    "i(system|quote).+|build-id.*|rpath.*|soname=.*|dependency-file=.*|sysroot=.*|.*colou?r.*|f.*-prefix-map=.*|" \
    "threads.*|thinlto-(cache|jobs).*|plugin-opt=(cache-dir|jobs)=.*|(start|end)-group|[()]|" \
    "(no-)?allow-shlib-undefined)$"
  FOR_CODE = "^-+(O.*|(no-)?gc-sections|dead_strip|icf=.*|(no-)?as-needed|(no-)?whole-archive|(no-)?relax|" \
    "static|(no-)?pie|B(static|dynamic)|(push|pop)-state|eh-frame-hdr|hash-style=.*|no-undefined|" \
    "unresolved-symbols=.*|(entry|undefined)=.*|E|export-dynamic|E[LB]|nostdlib|lto-.*|plugin-opt=.*|" \
    "mllvm=.*|pack-dyn-relocs=.*|compress-.*|sort-.*|(en|dis)able-new-dtags|emit-relocs|dynamic-linker=.*)$"
}

{ is_linkers = sub(/^ /, ""); word = $0 }
option != "" { take(option, word); option = ""; next }
word ~ /^-+(L|l|library|library-path|T|script|dT|default-script|version-script|dynamic-list|config|specs|wrap|defsym)$/ ||
  word ~ TAKES_CODE || word ~ (TAKES_ADDRESS "$") || (word ~ TAKES_IGNORED && !(word == "-x" && is_linkers)) { option = word; next }
word ~ /^-+(library|library-path|script|default-script|version-script|dynamic-list|config|specs|wrap|defsym)=/ ||
  word ~ (TAKES_ADDRESS "=") {
  take(substr(word, 1, index(word, "=") - 1), substr(word, index(word, "=") + 1)); next
}
word ~ /^-[LlTz]./ && word !~ /^-(lto|T(text|data|bss))/ { take(substr(word, 1, 2), substr(word, 3)); next }
word !~ /^-/ { files[++file_count] = word; next }
word ~ /^-+(r|relocatable|Ur)$/ { print "partial"; next }
word ~ /^-+(orphan|oformat|omagic|order)/ { unknown = unknown "\n" word; next }
word ~ IGNORED || word == "--" { next }
word ~ FOR_CODE || (!is_linkers && word !~ /^-+(shared|dynamiclib|bundle|T|alias|interpos)/) { flags = flags " " word; next }
{ if (word ~ /allow-multiple-definition/) first_wins = 1; else unknown = unknown "\n" word }

END {
  for (at = 1; at <= file_count; at++) read_input(files[at])
  for (at = 1; at <= script_count; at++) read_script(scripts[at])
  if (first_wins) { print "first_wins"; layout = layout "\nfirst wins"; unknown = unknown input_count }
  print "layout " (layout unknown == "" ? "none" : checksum(layout) "." checksum(unknown))
  print "flags " checksum(flags)
}

function take(option, value) {
  sub(/^-+/, "", option)
  if (option == "L" || option == "library-path") folders[++folder_count] = value
  else if (option == "l" || option == "library") files[++file_count] = "-l" value
  else if (option ~ /^(T|dT|.*script|dynamic-list|config)$/) scripts[++script_count] = value
  else if (option == "specs") unknown = unknown "\n" value
  else if (("-" option) ~ TAKES_ADDRESS) {
    sub(/(0[xX])?[0-9a-fA-F]+$/, "", value)
    unknown = unknown "\n" option " " value
  } else if (option ~ /^(wrap|defsym)$/ || (option == "z" && value ~ /muldefs|interpose/)) {
    if (value == "muldefs") first_wins = 1
    sub("=" CONSTANT "$", "=", value)
    layout = layout "\n" option " " value
  } else if (("-" option) ~ TAKES_CODE) flags = flags " " option " " value
}

function exists(path,    line, status) { status = (getline line < path); close(path); return status >= 0 }

function found(file,    i) {
  if (exists(file)) return file
  for (i = 1; i <= folder_count; i++) if (exists(folders[i] "/" file)) return folders[i] "/" file
  return ""
}

function read_input(file,    line) {
  if (file ~ /^-l/) file = found(file ~ /^-l:/ ? substr(file, 4) : "lib" substr(file, 3) ".a")
  if (file == "" || file ~ /^\/(usr\/)?lib/ || file ~ /[.](so([.][0-9.]+)?|dylib|tbd|[sS]|sx|asm)$/) return
  if (file !~ /[.](o|obj|a|bc|c|cc|cpp|cxx|C|m|mm|i|ii)$/) {
    if ((getline line < file) < 0) { layout = layout "\n" file; return }
    close(file)
    if (line !~ /^(.ELF|BC|!<)/) { scripts[++script_count] = file; return }
  }
  print "input " file; input_count++
}

# Comments, blanks, the bounds of regions and the values of constants do not count. Nor does the order
# of the symbols that are set to constants, since a build may list them by another program's addresses.
function read_script(file,    path, line, text, from, to, words, count, i, folder, constants) {
  if ((path = found(file)) == "") { layout = layout "\n" file; return }
  if (path in is_read) return
  is_read[path]
  while ((getline line < path) > 0) text = text " " line
  close(path)
  while ((from = index(text, "/*")) && (to = index(substr(text, from + 2), "*/")))
    text = substr(text, 1, from - 1) " " substr(text, from + to + 3)
  gsub(/(ORIGIN|org|LENGTH|len)[ \t]*=[ \t]*(0x)?[0-9a-fA-F]+[KkMm]?([ \t]*[-+*][ \t]*(0x)?[0-9a-fA-F]+[KkMm]?)*/, "BOUND", text)
  gsub("=" CONSTANT ";", "=0;", text)
  gsub(/[(){};,:=]/, " & ", text)
  gsub(/["\r]/, " ", text)
  folder = path; if (sub(/\/[^\/]*$/, "", folder)) folders[++folder_count] = folder
  count = split(text, words, " ")
  layout = layout "\nscript"
  for (i = 1; i <= count; i++) {
    if (words[i - 1] == "INCLUDE") { scripts[++script_count] = words[i]; continue }
    if (words[i - 2] == "SEARCH_DIR") { folders[++folder_count] = words[i]; continue }
    if (words[i] ~ /^-l|[.][oa]$/ && words[i] !~ /[*?]/) read_input(words[i] ~ /^-l/ ? words[i] : found(words[i]))
    if (words[i] ~ /^[A-Za-z_]/ && words[i + 1] words[i + 2] words[i + 3] == "=0;") {
      constants = (constants + number_of((words[i - 1] == "(") words[i])) % 2147483647
      i += 3
    } else layout = layout " " (words[i] ~ ("^[-+*|]?" CONSTANT "$") ? 0 : words[i])
  }
  layout = layout sprintf(" %d", constants)
}

# The cube keeps two lists apart whose names only swap letters.
function number_of(name,    sum, i, number) {
  sum = checksum(name)
  for (i = 1; i <= 16; i++) number = (number * 16 + index("123456789abcdef", substr(sum, i, 1))) % 67108859
  return number * number % 67108859 * number % 67108859
}
