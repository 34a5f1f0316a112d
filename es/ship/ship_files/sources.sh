# Written by es-inliner; format 2. Part of `cc`: whether a source is still the one that was tuned.
# Each source has a record in flags/. Its stamp answers quickly if nothing at all has changed.
# Otherwise the source is preprocessed, and source.awk says what in it matters.

# Sets `path` to the source's absolute path, and `root` to the top of the checkout that holds it.
find_root() {
  resolve "${ES_SHIP_SOURCE:-$source}"
  root=$home
  folder=${path%/*}
  while [ -n "$folder" ] && [ "$folder" != "$home" ] && [ ! -L "$folder" ]; do folder=${folder%/*}; done
  case $folder in "$home") ;; *) # It lies elsewhere, or behind a symbolic link.
    folder=$(cd -P -- "${path%/*}/" 2>/dev/null && pwd -P) && case $folder/ in "$home"/*) path=$folder/${path##*/} ;; esac
  esac
  for landmark in $landmarks; do
    case $newline$path$newline$cwd/ in *"$newline$home"/*) [ ! -e "$home/$landmark" ] || return 0 ;; esac
  done
  # This folder lies apart from the checkout, so that is known by its files.
  for folder in "${path%/*}" "$cwd"; do
    while [ -n "$folder" ]; do
      missing=''
      for landmark in $landmarks; do [ -e "$folder/$landmark" ] || missing=yes; done
      [ -n "$missing" ] || { root=$folder && return; }
      folder=${folder%/*}
    done
  done
}

# Sets `path` to a name that is the same in every checkout.
from_root() {
  resolve "$1"
  case $path in "$root") path=. ;; "$root"/*) path=${path#"$root"/} ;; esac
}

# Sorts the flags into `code_flags` and `text_flags`, which act only through the preprocessed text.
# A flag that is not known to be one of those, or to change nothing, counts as one for the code.
sort_flags() {
  code_flags=$CCC_OVERRIDE_OPTIONS text_flags=$CPATH:$C_INCLUDE_PATH:$CPLUS_INCLUDE_PATH:$SDKROOT
  folders='' option=''
  for word in $words; do
    if [ -n "$option" ]; then
      word=$option$word option=''
    else
      case $word in @WITH_VALUE@ | -o | --output | -x | --language) option=$word && continue ;; esac
    fi
    case $word in
      -DES_SHIP_* | -Xclang-fdepfile-entry=* | -W[al],--noexecstack | -Wl,* | -Wp,-M*) ;;
      -I*) from_root "${word#-I}" && folders=$folders$path$newline ;;
      -isystem* | -iquote* | -idirafter*)
        word=${word#-isystem} && word=${word#-iquote} && from_root "${word#-idirafter}"
        folders=$folders$path$newline
        ;;
      -include* | -imacros*) text_flags="$text_flags $word ${cwd#"$root"}" ;;
      -[DU]* | -Wp,-[DU]* | --sysroot* | -isysroot* | -nostd*inc* | -Xclang-include* | -Xclang[!-]*[./]*)
        text_flags="$text_flags $word" ;;
      -W[ap],* | -obj* | -opt-*) code_flags="$code_flags $word" ;;
      -c | -S | -o* | --output* | -x* | --language* | -- | -M* | -W* | -w | -R* | -Q* | -v | -pipe | -pedantic*) ;;
      -g | -g[0-3] | -ggdb* | -gdwarf* | -gsplit-dwarf* | -gline-* | -gz* | -dumpdir* | -*serialize-diag*) ;;
      -f*-prefix-map=* | -f*-compilation-dir=* | -f*color* | -f*diagnostics* | -fmessage-length* | -ferror-limit*) ;;
      -fstack-usage | -ftime-* | -frandom-seed=* | -save-temps*) ;;
      -[lLTez]* | -u[!n]* | -Xlinker* | -fuse-ld=* | --ld-path=* | -s | -static* | -shared* | -rdynamic) ;;
      -pie | -no-pie | -nostdlib* | -nostartfiles | -nodefaultlibs | -*rtlib=* | -*unwindlib=*) ;;
      -*"$root"*) code_flags="$code_flags ${word%%"$root"*}${word#*"$root"}" ;;
      -*) code_flags="$code_flags $word" ;;
    esac
  done
}

# Sets `program` to the compiler's file, past any cache.
find_program() {
  set -- "$tool"
  program=''
  case $1 in */*) resolve "$1" && program=$path ;; *)
    IFS=:
    for folder in $PATH; do
      case $folder in *ccache*) continue ;; /*) ;; *) folder=$cwd/$folder ;; esac
      [ ! -x "$folder/$1" ] || { program=$folder/$1 && break; }
    done
    IFS=$newline
  esac
}

# A script or a cache may stand for another compiler tomorrow, so no stamp can vouch for it.
is_real_program() {
  [ -f "$program" ] && read -r line <"$program" && [ "$line" = "${line#'#!'}" ] &&
    ! [ "$program" -ef "$(command -v ccache)" ]
}

# Sets `sum` to a checksum of the flags, the compiler, `files`, and the names of the headers beside
# them. A large compiler is known by its size, since reading it would take as long as a compile.
# It takes one process, since a small compile takes little longer than a few of those.
take_stamp() {
  places=$newline text=$code_flags$newline$text_flags$newline$folders summed=$program
  for file in $files; do
    case $file in */*) file=${file%/*} ;; *) file=. ;; esac
    case $places in *"$newline$file$newline"*) ;; *) places=$places$file$newline ;; esac
  done
  for folder in $folders $places; do
    case $folder in /*) ;; *) folder=$root/$folder ;; esac
    set +f
    for file in "$folder"/*.h "$folder"/*.h[hpx]* "$folder"/*.inc "$folder"/*/*.h; do
      text="$text ${file#"$folder"}"
    done
    set -f
  done
  [ -z "$is_large" ] || { text=$text$(wc -c <"$program") && summed=''; } || return
  sums=$(cd "$root/" && exec cksum -- $summed $files /dev/stdin 2>/dev/null <<END
$text
END
  ) || return
  sum=0 other_sum=0
  for line in $sums; do
    sum=$(((sum * 65599 + ${line%% *}) % 4294967291)) other_sum=$(((other_sum * 257 + ${line%% *}) % 4294967279))
  done
  sum=$sum.$other_sum
}

has_stamp() {
  [ -n "$stamp" ] && [ -n "$program" ] && take_stamp && [ "$sum" = "$stamp" ]
}

# Runs the command without the flags that name a file to write, and with those in `$instead`.
run_without_outputs() {
  skip='' is_first=yes before=''
  for word; do
    shift
    [ -z "$skip" ] || { skip='' && continue; }
    case $before in -mllvm | -X[a-z]*) before='' && set -- "$@" "$word" && continue ;; esac
    before=$word
    case $word in
      ccache | */ccache | sccache | */sccache) [ -z "$is_first" ] || continue ;;
      -o | --output | -M[FTQJ] | -*serialize-diagnostics) skip=yes && continue ;;
      -obj* | -opt-*) ;;
      -o* | --output=* | -M* | -Wp,-M* | -save-temps* | -ftime-trace* | --) continue ;;
    esac
    is_first=''
    set -- "$@" "$word"
  done
  "$@" $instead -w
}

# Preprocesses the source, and sets `facts`, `compiler`, `files` and `stamp`. Fails if that does.
look_closely() {
  [ -z "$has_response_file" ] || set -- $words
  instead=-E$newline-v
  listing=$({ {
    { export LC_ALL=C; run_without_outputs "$@" 2>&4 || echo "$newline#preprocessor failed"; } |
      ES_WATCHED=$watched LC_ALL=C awk -f "$here/checksum.awk" -f "$here/source.awk" >&3 || echo failed >&3
  } 4>&1 | LC_ALL=C sed -n 's/^Target: /compiler /p; /^[^ ]/!d; /^clang -cc1/d; s/^gcc version/clang version/; s/.*clang version \([0-9.]*\).*/compiler \1/p' |
    { kept=$(cat) && printf '\n%s\n' "$kept" >&3; }; } 3>&1 2>/dev/null)
  from_root "${ES_SHIP_SOURCE:-$source}"
  facts=$newline compiler='' files=$path stamp='' is_large=''
  for line in $listing; do
    case $line in
      failed) return 1 ;;
      'file '*) from_root "${line#* }" && files=$files$newline$path ;;
      'compiler '*) compiler="${compiler:+$compiler }${line#* }" ;;
      *) facts=$facts$line$newline ;;
    esac
  done
  is_real_program || return 0
  [ $(($(wc -c <"$program"))) -lt 2000000 ] || is_large=yes
  ! take_stamp || stamp=$sum
}

# Sets `new_facts` to the facts that the record lacks, and fails if one of them forbids tuning.
compare_facts() {
  new_facts='' is_same=yes
  for line in $facts; do
    case $tuned_facts in *"$newline$line$newline"*) continue ;; esac
    new_facts=$new_facts$line$newline
    case $line in 'hard '* | 'soft '*) is_same='' ;; esac
  done
  for line in $tuned_facts; do
    case $line in 'hard '*) case $facts in *"$newline$line$newline"*) ;; *) is_same='' ;; esac ;; esac
  done
  [ -n "$is_same" ]
}

# A corpus holds the flags only as the driver passes them on. Succeeds if it has all of these.
has_flags_of_corpus() {
  instead=-\#\#\# option='' seen=''
  for word in $(run_without_outputs "$@" 2>&1 | LC_ALL=C sed -n '/"-cc1"/p' | LC_ALL=C tr '"' '\n'); do
    case $option:$word in
      *:' ') continue ;;
      -[IDUo]:*) option='' && continue ;;
      ?*:*) word="$option $word" option='' ;;
      :-[IDUo] | :-triple | :-target-[acf]* | :-mllvm | :-stack-protector | :-pic-level | :-m*-model | :-mfloat-abi)
        option=$word && continue ;;
      :*/* | :-f*-dir=* | :-f*-map=* | :-f*color* | :-f*diagnostics* | :-fmessage-* | :-ferror-* | :-main-file-name) continue ;;
      :-[Ofm]*) ;;
      *) continue ;;
    esac
    case $corpus_flags in *" $word "*) seen="$seen $word" ;; *) return 1 ;; esac
  done
  case $corpus_flags in *' -flto='*) case $seen in *' -flto='*) ;; *) return 1 ;; esac ;; esac
  [ -n "$seen" ]
}

# Succeeds if this is the object that was tuned, or if the record names none.
is_tuned_object() {
  [ -n "$tuned_objects" ] || return 0
  resolve "$product"
  for name in "${path#"$root"/}" "${path#"$cwd"/}"; do
    case $newline$tuned_objects$newline in *"$newline$name$newline"*) return 0 ;; esac
    case $newline$other_objects$newline in *"$newline$name$newline"*) is_other=yes && return 1 ;; esac
  done
  return 1
}

# Compares the compile with one record. Sets `cause` and `topic`, and fails, if they differ.
matches_record() {
  . "$side_files/$record"
  topic=$shown
  if [ -z "$corpus_flags" ] && [ "$code_flags" != "$tuned_flags" ]; then
    topic=flags cause="$shown has other flags than when it was tuned, so all such sources are built plainly."
    return 1
  fi
  is_tuned_object || { cause="$shown was tuned for another object, so it is built plainly." && return 1; }
  new_facts=''
  has_stamp && is_as_tuned=yes && return
  [ ! -f "$ledger/$record" ] || { . "$ledger/$record" && has_stamp && return; }
  . "$side_files/$record"
  is_unedited=''
  if [ -n "$corpus_flags" ]; then
    topic=flags cause="$shown has other flags than in the corpus, so all such sources are built plainly."
    has_flags_of_corpus "$@" || return
    [ -z "$files" ] || [ "$(cd "$root/" && cksum -- $files 2>&1 | cksum)" != "$corpus_sum" ] || is_unedited=yes
  fi
  topic=$shown cause="$shown cannot be preprocessed and checked, so it is built plainly."
  look_closely "$@" || { new_facts="hard unseen$newline" && return 1; }
  has_looked=yes
  [ -z "$is_unedited" ] || tuned_facts=$facts
  cause="$shown has changed in code that tuning must protect, so it is built plainly."
  compare_facts || return
  case "$compiler " in "$tuned_compiler "*) ;; *)
    topic=compiler cause="The result was tuned with $tuned_with $tuned_compiler, and this is ${compiler:-another compiler}, so the sources are built plainly."
    return 1
  esac
  case $files$facts in *\'*) return 0 ;; esac
  open_ledger && printf "%s='%s'\n" files "$files" stamp "$stamp" is_large "$is_large" \
    new_facts "$new_facts" tuned_facts "$tuned_facts" 2>/dev/null >"$ledger/$record.$$" &&
    mv -f "$ledger/$record.$$" "$ledger/$record"
  return 0
}

# Sets `state` to `tuned`, to `plain`, or to `other` for a source that was never meant to be tuned.
check_source() {
  state=plain cause='' has_looked='' is_other='' new_facts='' tuned_facts='' records=''
  find_root
  look_up_source "$path"
  shown=${path#"$root"/}
  sort_flags
  find_program
  for record in $records; do
    matches_record "$@" && state=tuned cause='' && return
  done
  rsp='' csv=''
  if [ -n "$is_other" ] || is_configure_check; then
    state=other cause=''
  elif [ -z "$records" ]; then
    topic=$shown cause="$shown is new or renamed, so it is built plainly."
    case $shown in /*) cause='' ;; esac
  fi
  # A debug build expects nothing else.
  case ${level:-O0} in O0) cause='' ;; esac
  # The link must know what such a source has gained, if that can affect the tuned ones.
  case $state:$has_looked:$records:$code_flags in plain:::* | plain::*-flto*)
    if look_closely "$@"; then compare_facts; else new_facts="hard unseen$newline"; fi
  esac
}

# Prints what a record holds, for the command that writes this folder.
describe_source() {
  root=$home
  sort_flags
  find_program
  look_closely "$@" || return
  printf '%s\0' "$code_flags" "$compiler" "$facts" "$files" "$stamp" "$is_large"
}
