#!/bin/sh
# Written by es-inliner; format 2. Runs a link with its sections in a stored order.
#   order.sh link|linker ORDER FOLDER COMMAND...
# The first word says whether the command runs a compiler's driver or the linker itself.
#
# A first link, with a map, shows what the script's `*(.text*)` and `*(.rodata*)` take today. A second
# one reads a copy of the script that lists those sections, and its map must show that only they have
# moved. If anything goes otherwise, the command runs as it is, and FOLDER/refusal says why.
# With an empty ORDER, it stops after the first link, and leaves the rows of map.awk in FOLDER/plain.

set -f
newline='
'
IFS=$newline parts=${0%/*} step=$1 order=$2 folder=$3
shift 3
copy=$folder/order.ld original='' family='' added=''
rm -f "$folder/refusal" "$folder/map"

run_awk() {
  program=$1
  shift
  ES_FOLDER=$folder LC_ALL=C awk -f "$parts/$program" "$@"
}

# Ends the script. It takes the reason, and then the command.
link_as_it_is() {
  printf '%s\n' "$1" >"$folder/refusal"
  shift
  exec "$@"
}

words_in() { LC_ALL=C tr -d '\r' <"$1" | LC_ALL=C xargs printf '%s\n' 2>/dev/null; }

# Prints the linker's own words among these, one a line.
print_words() {
  for word; do
    case $word in
      -Xlinker) ;;
      -Wl,*) IFS=, && print_words ${word#-Wl,} ;;
      @*) [ ! -f "${word#@}" ] || { IFS=$newline && print_words $(words_in "${word#@}"); } ;;
      *) printf '%s\n' "$word" ;;
    esac
  done
}

# Sets `word` to a word of the command, with the copy in place of the script if it names that.
swap_script() {
  word='' rest=$1,
  while [ -n "$rest" ]; do
    piece=${rest%%,*} rest=${rest#*,}
    case $piece in -T*) name=${piece#-T} ;; -*) name=${piece##*=} ;; *) name=$piece ;; esac
    case /$original in */"$name") piece=${piece%"$name"}$copy is_swapped=yes ;; esac
    word=$word,$piece
  done
  word=${word#,}
}

# Sets `flags` to the words by which the command passes these on to the linker.
spell() {
  flags=''
  for flag; do
    [ "$step" = linker ] || flags=$flags-Xlinker$newline
    flags=$flags$flag$newline
  done
}

# Runs the command with the linker's flags in `leading` and `added`, and with the copy once there is one.
run() (
  is_swapped=''
  [ -z "$original" ] || for word; do
    shift
    case $word in *"${original##*/}"*) swap_script "$word" ;; esac
    set -- "$@" "$word"
  done
  case $is_swapped:$family:$original in
    yes:* | ::) ;;
    *:) added=$added$newline-T$copy ;;
    :lld:*) added=$added$newline--remap-inputs=$original=$copy ;;
  esac
  spell $leading && early=$flags && spell $added
  # All that follows `--` is an input. And GNU ld names a script only if it is verbose by then.
  [ -z "$early$has_dashes" ] || for word; do
    shift
    case $word in
      --) set -- "$@" $early $flags && early='' flags='' ;;
      -T* | -dT* | -*script* | -Wl,* | -Xlinker | @*) set -- "$@" $early && early='' ;;
    esac
    set -- "$@" "$word"
  done
  # GNU ld translates its map.
  LC_ALL=C exec "$@" $early $flags
) >"$folder/output" 2>"$folder/errors"

# A link that was killed must not give another file.
link_with_map() {
  added=-Map=$folder/map
  rm -f "$folder/map"
  run "$@"
  status=$?
  [ $status -lt 128 ] || exit $status
  [ -f "$folder/map" ] || [ "$prints_map" != yes ] || cp "$folder/output" "$folder/map"
  [ -f "$folder/map" ] && run_awk map.awk "$folder/map" >"$folder/$rows"
}

show_messages() {
  cat "$folder/output"
  cat "$folder/errors" >&2
}

# The copy is about to go, so the build must depend on the script itself.
mend_dependencies() {
  [ -f "$rules" ] || return 0
  text=$(ES_COPY=$copy ES_FILE=$original LC_ALL=C awk '
    function escaped(path) { gsub(/[ #]/, "\\\\&", path); gsub(/[$]/, "$$", path); return path }
    BEGIN { copy = ENVIRON["ES_COPY"]; file = escaped(ENVIRON["ES_FILE"]) }
    { name = index($0, copy) ? copy : escaped(copy) }
    $0 == name ":" && file == "" { next }
    (at = index($0, name)) { $0 = substr($0, 1, at - 1) file substr($0, at + length(name)) }
    { print }' <"$rules") && printf '%s\n' "$text" >"$rules"
}

map='' prints_map='' rules='' previous='' has_dashes=''
for word in $(print_words "$@"); do
  case $previous in -Map | --Map | -dependency-file | --dependency-file) word=$previous=$word ;; esac
  case $word in
    -*ordering-file* | -*sort-section* | --shuffle-sections* | --bp-*-sort* | *keep-text-section-prefix)
      link_as_it_is "the link has an order of its own, from ${word%%=*}" "$@" ;;
    -r | -i | -Ur | --relocatable) link_as_it_is 'the link makes an object' "$@" ;;
    -Map=* | --Map=* | -M=* | --M=*) map=${word#*=} ;;
    -M | -*print-map) prints_map=yes ;;
    --cref) prints_map=${prints_map:-unless_named} ;;
    -dependency-file=* | --dependency-file=*) rules=${word#*=} ;;
    --) has_dashes=yes ;;
  esac
  previous=$word
done

# A map that cannot be written stops the linker once it has read its scripts. After an earlier error,
# such as a missing library, lld would not open those that they include.
added=-Map=$folder/missing/map leading=-v$newline--verbose
run "$@"
leading=''
found=$(run_awk script.awk "$folder/output" "$folder/errors") ||
  link_as_it_is "${found:-the scripts of the link cannot be read}" "$@"
family=${found%% *} original=${found#* }
printf '%s\n' "$found" >"$folder/script"

# The plain order may overflow a region where the stored one does not, so only the map counts here.
cp "$folder/marked.ld" "$copy" && rows=plain && link_with_map "$@" && grep -q '^section.[12]' "$folder/plain" ||
  link_as_it_is 'the link does not take a copy of its script, or writes no map' "$@"
[ -n "$order" ] || { show_messages && exit $status; }

found=$(run_awk arrange.awk part=order "$order" part=rows "$folder/plain" part=script "$folder/marked.ld") ||
  link_as_it_is "${found:-the order cannot be read}" "$@"
plain_status=$status
# If the image fits in neither order, this link's messages say by how much it misses.
rows=ordered && link_with_map "$@" && { [ $status = 0 ] || [ $plain_status != 0 ]; } ||
  link_as_it_is 'the link fails in that order' "$@"
run_awk arrange.awk part=expected "$folder/expected" part=result "$folder/ordered" ||
  link_as_it_is 'the linker does not put each section where it is listed' "$@"

# The command's own map is the one just written, unless it goes to the terminal or the linker names it.
[ -n "$map" ] && [ "$prints_map" = unless_named ] && prints_map=''
case $map in - | /dev/* | *%*) prints_map=yes ;; ?*) [ ! -d "$map" ] || prints_map=yes ;; esac
if [ -n "$prints_map" ] || { [ -n "$map" ] && ! cp "$folder/map" "$map" 2>/dev/null; }; then
  added=''
  run "$@"
  status=$?
fi
mend_dependencies
show_messages
exit $status
