# Written by es-inliner; format 2. Part of `cc`: how gcc compiles a tuned source.
# The source is preprocessed with the build's own flags. The side file then follows the text, and
# gives functions their attributes. Any message that is shown is one of the plain compile.

quiet=''

is_foreign() {
  case ${tool##*/} in *clang*) return 0 ;; esac
  return 1
}

# Runs the command as one of the steps below. `$1` is `preprocess`, `text` or `plain`.
run_as() {
  mode=$1 previous='' language='' skip=''
  shift
  for word; do
    shift
    [ -z "$skip" ] || { skip='' && continue; }
    before=$previous
    classify "$word"
    case $mode:$kind:$word in
      text:code:*) set -- "$@" -x "$text_language" "$text_file" && continue ;;
      text:flag:-M[FTQ] | plain:flag:-M[FTQ] | p*:flag:-o | p*:flag:--output)
        skip=yes previous='' && continue ;;
      text:flag:-M* | text:flag:-Wp,* | plain:flag:-M* | plain:flag:-Wp,-M*) continue ;;
      preprocess:flag:-o* | plain:flag:-o* | p*:flag:--output=*) continue ;;
      text:flag:-finput-charset=*) continue ;;  # The text is in UTF-8 by now.
    esac
    set -- "$@" "$word"
  done
  case $mode in
    preprocess)
      [ "$depfile" != unnamed ] || set -- "$@" -MF "$rules"
      case $depfile:$has_target:$words in :* | *:yes:* | *"$newline"-Wp,-M*) ;; *) set -- "$@" -MQ "$object" ;; esac
      "$@" -E -o "$text_file"
      ;;
    text) (IFS=$tab$newline ES_SHIP=off && export ES_SHIP && exec "$@" $lines $silent) ;;
    plain) "$@" -o "$folder/plain.o" ;;
  esac
}

# Sets `text_language`. g++ takes a C file for C++, unless -x says otherwise.
choose_language() {
  case $source_language:${tool##*/}:$source in
    c:*) text_language=cpp-output ;;
    c++:* | *:*++*:*) text_language=c++-cpp-output ;;
    *.c) text_language=cpp-output ;;
    *) text_language=c++-cpp-output ;;
  esac
}

# Adds the side file to the text, less the functions in `gone`. A function that has become `inline`
# would get a body from being declared again.
add_attributes() {
  [ -n "$csv" ] && [ $text_language = cpp-output ] || return 0
  for line in $new_facts; do case $line in 'inline '*) gone="$gone ${line#* }" ;; esac; done
  while read -r line; do
    name=${line#*\(} && name=${name%%\)*}
    case "$gone " in *" $name "*) ;; *) printf '%s\n' "$line" ;; esac
  done <"$side_files/$csv"
} >>"$text_file"

compile_text() {
  said=$(run_as preprocess "$@" $silent 2>&1 && add_attributes && run_as text "$@" 2>&1)
  status=$?
}

# Succeeds if a flag may name a by-product, which any further compile would overwrite.
names_by_products() {
  for word in $words; do
    case $word in -Wa,* | -Xassembler | -dump* | -*save-temps* | -aux-info* | -fdump* | -fopt-info*) return 0 ;; esac
  done
  return 1
}

compile_tuned() {
  stem=${source##*/} && text_file=$folder/${stem%.*}.i silent='' gone=''
  choose_language
  compile_text "$@"
  [ $status != 0 ] || [ -n "$said" ] || return 0
  # Without its macros and under other options, the code can get warnings that the build has not.
  if [ $status != 0 ]; then
    ! is_machine_fault || { printf '%s\n' "$said" >&2 && return $status; }
  elif ! names_by_products; then
    run_as plain "$@" || { status=$? && rm -f "$object" && return $status; }
    return
  fi
  "$@" || { status=$? && { [ ! -f "$object" ] || rm -f "$object"; } && return $status; }
  silent=-w$newline-fdiagnostics-color=never$newline-Wno-fatal-errors
  export LC_ALL=C
  compile_text "$@"
  # An edit has renamed or removed these functions.
  gone=$(printf '%s\n' "$said" | sed -n "s/.* error: '\([A-Za-z0-9_]*\)' undeclared here.*/ \1/p" | tr -d '\n')
  [ $status = 0 ] || [ -z "$gone" ] || compile_text "$@"
  [ $status != 0 ] || return 0
  ! is_machine_fault || { printf '%s\n' "$said" >&2 && return $status; }
  say_built_plainly "$said" $status
  "$@" -w
}

# Objects depend on `cc`, and so follow a new result. It joins the end of the first rule.
# Under -MP it gets a rule of its own, so that make goes on when the folder has moved.
add_dependency() {
  [ -n "$dependency_flags" ] && [ -f "$rules" ] || return 0
  case $newline$words in *"$newline-MP$newline"*) is_phony=1 ;; *) is_phony=0 ;; esac
  rest=$(ES_FILE=$here/cc LC_ALL=C awk -v is_phony=$is_phony '
    BEGIN { file = ENVIRON["ES_FILE"]; gsub(/[ #]/, "\\\\&", file); gsub(/[$]/, "$$", file) }
    !is_added && !/\\$/ { $0 = $0 " " file; is_added = 1 }
    { print }
    END { if (is_phony) print file ":" }' <"$rules") && printf '%s\n' "$rest" >"$rules"
}

run_compile() {
  [ -z "$has_response_file" ] || set -- $words
  rules=${named_rules:-${object%.*}.d}
  read_settings "$@"
  if [ -z "$lines$csv" ] || [ "$output" = - ]; then
    "$@"
  else
    (
      folder=$(mktemp -d) || exit
      trap 'rm -rf "$folder"' EXIT
      trap 'exit 130' HUP INT TERM
      compile_tuned "$@"
    )
  fi && add_dependency
}

# Where the result adds LTO, the link generates the code, and so needs the flags for its sections.
# A linker that is run directly hears of them through the variable that the driver would set.
run_link() {
  sections='' quoted=''
  [ -z "$rsp" ] || sections=$(sed -n 's/^-plugin-opt=\(-f[a-z]*-sections\)$/\1/p' <"$side_files/$rsp")
  [ "$step" = linker ] || { run "$@" $sections; return; }
  for word in $sections; do quoted="$quoted '$word'"; done
  for word; do
    shift
    case $word in COLLECT_GCC_OPTIONS=*) word=$word$quoted ;; esac
    set -- "$@" "$word"
  done
  run "$@"
}
