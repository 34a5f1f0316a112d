# Written by es-inliner; format 2. Part of `cc`: which result a command belongs to.
# Each further board or target has a whole ship folder in configurations/. A wrong choice cannot
# give a wrong program, since the chosen folder makes its own checks.

# Prints the command's marks: its compiler, its flags, and each folder above its output. They are
# checksums, since a macro may hold a secret.
print_marks() {
  root=$home name=${tool##*/}
  sort_flags
  case $name in
    *clang*) prefix=${name%%clang*} name=clang ;;
    *gcc*) prefix=${name%%gcc*} name=gcc ;;
    *g++*) prefix=${name%%g++*} name=gcc ;;
    *) prefix='' name='' ;;
  esac
  from_root "${ES_SHIP_PRODUCT:-${output:-a.out}}"
  {
    printf 'machine %s\nflag %s\n' "$prefix" "$name"
    while [ "$path" != "${path%/*}" ]; do path=${path%/*} && printf 'place %s\n' "$path"; done
    IFS=" $newline"
    for word in $code_flags ${text_flags#*:*:*:} $folders; do
      case $word in
        --target=* | -target* | -mcpu=* | -march=* | -mmcu=* | -mabi=* | -mfloat-abi=* | -m32 | -m64) kind=machine ;;
        *) kind=flag ;;
      esac
      printf '%s %s\n' $kind "$word"
    done
  } | LC_ALL=C awk -f "$here/checksum.awk" -f "$here/marks.awk" - "$@"
}

describe_marks() { print_marks | tr '\n' '\0'; }

# Sets `names` to the link's inputs that the result in `$1` compiled, and `tuned_names` to the tuned.
find_inputs_of() {
  find_ledger "$1"
  entries='' names=$newline tuned_names='' count=0
  for input in $inputs; do
    case $input in *.a) count_archive "$input" ;; *) find_entry "$input" && count_object "$input" '' ;; esac
  done
  for entry in $entries; do
    name=${entry##*/} && name=${name%%\%*}
    case $names in *"$newline$name$newline"*) ;; *) names=$names$name$newline count=$((count + 1)) ;; esac
    read -r line <"$entry" && case $line in 'tuned '*) tuned_names=$tuned_names$name$newline ;; esac
  done
}

# A link belongs to the result that compiled most of its objects. It may take no other's tuned ones.
choose_for_link() {
  read_link
  most=0 own_names='' all_tuned=''
  for candidate in $candidates; do
    find_inputs_of "$candidate"
    all_tuned=$all_tuned$tuned_names
    [ $count -le $most ] || most=$count chosen=$candidate own_names=$names
  done
  for name in $all_tuned; do
    case $own_names in *"$newline$name$newline"*) continue ;; esac
    retune='Build from clean. If the configurations share objects, give es_shrink each image as an --artifact of one build.'
    stop_link "The link of ${output:-a.out} takes $name, which was tuned for another configuration."
  done
}

# Hands the command over, unless it belongs to this folder's own result.
choose_configuration() {
  [ -z "$ES_SHIP_STEP$ES_SHIP_LEDGER$ES_SHIP_VIA" ] && [ "$ES_SHIP" != off ] && [ -n "$makes_code" ] || return 0
  stored=$here/configuration
  [ -f "$stored" ] || return 0
  set +f
  for file in "$here"/configurations/*/configuration; do [ ! -f "$file" ] || stored=$stored$newline$file; done
  set -f
  candidates=$(print_marks $stored) && [ -n "$candidates" ] || return 0
  chosen=${candidates%%"$newline"*}
  [ $sources != 0 ] || [ -z "$links" ] || choose_for_link
  ES_SHIP_OTHER_LEDGERS=''
  for candidate in $candidates; do
    find_ledger "$candidate"
    [ "$candidate" = "$chosen" ] || ES_SHIP_OTHER_LEDGERS=$ES_SHIP_OTHER_LEDGERS$ledger$newline
  done
  export ES_SHIP_OTHER_LEDGERS
  [ "$chosen" = "$here" ] || exec /bin/sh "$chosen/cc" "$@"
  find_ledger "$here"
}
