# Written by es-inliner; format 2. Part of `cc`: whether a link may take the tuned objects.
# The ledger has one entry for each object that was compiled here, which says how it was built.
# An object that has none counts as tuned if it has the name of a tuned one.

open_ledger() {
  [ -d "$ledger" ] || { mkdir -p "$ledger" && echo '*' >"$ledger/.gitignore"; } 2>/dev/null
}

# Sets `entry` to the ledger's file for an object: its name, and then its folder with % for /.
find_entry() {
  resolve "$1"
  [ -z "$scratch" ] || case $1 in "$scratch"/*) entry=$1.entry && return ;; esac
  rest=${path%/*}/ && rest=${rest#"$home"/} place=''
  while [ -n "$rest" ]; do place=$place${rest%%/*}% rest=${rest#*/}; done
  name=${path##*/}
  while [ $((${#place} + ${#name})) -gt 240 ] && [ -n "$place" ]; do place=${place#*%}; done
  entry=$ledger/$name%$place
}

note_object() {
  [ "$1" != - ] && [ "$1" != /dev/null ] && ! is_configure_check && open_ledger || return 0
  find_entry "$1"
  # Another configuration may have built an object of this path before.
  for other in $ES_SHIP_OTHER_LEDGERS; do [ ! -f "$other/${entry##*/}" ] || rm -f "$other/${entry##*/}"; done
  case $code_flags in *-flto*) form=bitcode ;; *) form=native ;; esac
  [ "$state" != tuned ] || [ -n "$rsp$csv$ES_SHIP_VIA" ] || state=unchanged
  {
    printf '%s\n' "$state $form $shown"
    for line in $new_facts; do printf 'new %s\n' "$line"; done
    printf '%s\n' "$tuned_facts"
  } 2>/dev/null >"$entry"
  return 0
}

# Counts an object by its entry. `$1` is the file that holds it, and `$2` is its name.
count_object() {
  if [ -f "$entry" ] && { IFS=' ' read -r state form shown && { read -r line || :; }; } <"$entry"; then
    [ -z "$line" ] || has_news=yes
    entries=$entries$entry$newline
    # Whatever wrote the object since, such as a cache before this script, may have put tuned code there.
    if [ -n "$1" ] && [ "$1" -nt "$entry" ]; then
      is_unchecked=yes
      case $state:$object_names in plain:*"$newline$2$newline"*) state=tuned ;; esac
    fi
    case $state:$form in
      tuned:*) tuned_input=${tuned_input:-$2} has_known=yes ;;
      unchanged:*) has_known=yes ;;
      *:bitcode) is_unchecked=yes ;;
    esac
    return
  fi
  case $object_names in *"$newline$2$newline"*)
    tuned_input=${tuned_input:-$2} has_known=yes is_unchecked=yes missed=${missed:-$2} && return
  esac
  case $prebuilt_names in *"$newline$2$newline"*) return ;; esac
  line=BC
  [ ! -f "$1" ] || read -r line <"$1"
  case $line in BC*) is_unchecked=yes ;; esac
}

# A member's entry is the one in or below the archive's folder, or else any of its name.
count_archive() {
  find_entry "$1"
  near=$place
  members=$(ar t "$1" 2>/dev/null || llvm-ar t "$1" 2>/dev/null) || members=$object_names
  for member in $members; do count_by_name "${member##*/}" "$near"; done
}

# The build may have given the object another name since its compile.
count_by_name() {
  name=$1
  case $renamed in *"$newline$1/"*) name=${renamed#*"$newline$1/"} && name=${name%%"$newline"*} ;; esac
  set +f
  set -- "$ledger/$name%$2"*
  [ -f "$1" ] || set -- "$ledger/$name%"*
  set -f
  for entry; do count_object '' "$name"; done
  return 0
}

# Sets `layout`, `link_flags` and `inputs`, as link.awk prints them.
read_link() {
  listing=$(print_link_words | LC_ALL=C awk -f "$here/checksum.awk" -f "$here/link.awk") || listing='layout unread'
  inputs='' first_wins='' is_partial='' link_flags=''
  for line in $listing; do
    case $line in
      'layout '*) layout=${line#* } ;;
      'flags '*) link_flags=${line#* } ;;
      'input '*) inputs=$inputs${line#* }$newline ;;
      first_wins) first_wins=yes ;;
      partial) is_partial=yes ;;
    esac
  done
}

print_link_words() {
  set -- $words
  shift $((wrappers + 1))
  previous=''
  for word; do
    case $step:$previous:$word in
      linker:* | *:-Xlinker:*) print_for_linker "$word" ;;
      *:-Xlinker) ;;
      *:*:-Wl,*)
        IFS=,
        for part in ${word#-Wl,}; do print_for_linker "$part"; done
        ;;
      *) printf '%s\n' "$word" ;;
    esac
    previous=$word IFS=$newline
  done
}

print_for_linker() {
  case $1 in
    @*) [ ! -f "${1#@}" ] || { IFS=$newline && printf ' %s\n' $(words_in "${1#@}") && return; } ;;
  esac
  printf ' %s\n' "$1"
}

stop_link() {
  printf '%s\n' "$speaker: error: $1 $retune" >&2
  exit 1
}

# Prints why a source that changed cannot go into one link with the tuned ones, if it cannot.
print_clash() {
  LC_ALL=C awk -v first_wins="$first_wins" -v has_decisions="$1" '
    FNR == 1 { state = $1; is_bitcode = $2 == "bitcode"; source = $0; sub(/^[^ ]* [^ ]* /, "", source); next }
    $1 == "new" { facts[++count] = $2; names[count] = $3; sources[count] = source; shares[count] = is_bitcode; next }
    state == "tuned" && ($1 == "defines" || $1 == "inline") { tuned[$2] = $1; home[$2] = source }
    { known[$0] }
    END {
      for (i = 1; i <= count; i++) {
        fact = facts[i]; name = names[i]; is_tuned = name in tuned && home[name] != sources[i]
        if (is_tuned && fact == "copies") clash = "may copy the tuned function " name
        else if (is_tuned && fact == "defines" && (first_wins || tuned[name] == "inline")) clash = "overrides the tuned function " name
        else if (shares[i] && !((fact " " name) in known) && (fact == "hard" || (fact == "soft" && has_decisions)))
          clash = "has new code that tuning must protect, and LTO would mix it with tuned code"
        else continue
        print sources[i] " " clash "."
        exit
      }
    }' $entries
}

# The artifact's own layout suits any name. Of a link that gcc ran, only the first half is known.
is_known_layout() {
  for line in $layouts none; do
    case $line in "$layout" | "$layout $linked" | "${layout%.*}" | "${layout%.*} $linked") return 0 ;; esac
  done
  return 1
}

# Stops if the link would make the tuned objects wrong. It may also empty `takes_options`.
check_link() {
  ! is_configure_check || { takes_options='' && return; }
  read_link
  entries='' tuned_input='' has_known='' has_news='' is_unchecked='' missed=''
  for input in $inputs; do
    case $input in
      *.a) case $prebuilt_names in *"$newline${input##*/}$newline"*) ;; *) count_archive "$input" ;; esac ;;
      *)
        case $renamed in *"$newline${input##*/}/"*) count_by_name "${input##*/}" '' && continue ;; esac
        find_entry "$input"
        count_object "$input" "${input##*/}"
        ;;
    esac
  done
  [ -z "$output" ] && linked=a.out || linked=${output##*/}
  if [ -n "$tuned_input" ]; then
    is_known_layout ||
      stop_link "The link of $linked takes the tuned $tuned_input, but has scripts, redirections or linker flags that it was not tuned with."
    clash=''
    [ -z "$has_news" ] || clash=$(print_clash "${takes_options:+$has_decisions$ES_SHIP_VIA}")
    [ -z "$clash" ] || stop_link "$clash"
    required=$required_settings
  fi
  [ -z "$missed" ] || [ -z "$takes_options" ] || [ -z "$tuned_link" ] ||
    warn_once missed "$missed was not compiled through this folder, so $linked may be larger than was reported. Build from clean. If this message stays, put $here/cc before that compiler."
  if [ -z "$has_known" ] || [ -z "$takes_options" ]; then
    takes_options=''
    return
  elif [ -n "$tuned_link" ] && [ "$layout $link_flags" != "$tuned_link" ]; then
    cause="The link of $linked has other flags than when it was tuned, so it gets no tuned options."
  elif [ -n "$uses_lto" ] && [ -n "$is_unchecked" ]; then
    cause="LTO would apply the options of $linked to objects that were not tuned, so its link gets none."
  else
    # A source that was not checked, or is built plainly, may now rely on the order of functions.
    [ -z "$order" ] || { [ -z "$missed" ] && ! grep -q '^plain ' $entries /dev/null; } || order=''
    return 0
  fi
  takes_options=''
  [ -z "$rsp$order$ES_SHIP_VIA" ] || warn_once link "$cause $again"
}

# Sets `in_order` to the words that go before a link to give it the stored order.
prepare_order() {
  if [ -z "$scratch" ]; then
    scratch=$(mktemp -d) || exit 1
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 130' HUP INT TERM
  fi
  in_order=/bin/sh$newline$here/order.sh$newline$step$newline$side_files/$order$newline$scratch
}

warn_of_refused_order() {
  [ -f "$scratch/refusal" ] && read -r line <"$scratch/refusal" || return 0
  warn_once order "${output:-a.out} is linked in its plain order, since $line. $again"
}

# The object that a partial link makes stands for all that went into it.
note_partial_link() {
  [ -n "$is_partial" ] && [ -n "$has_known" ] && open_ledger || return 0
  find_entry "$output"
  [ -n "$tuned_input" ] && state=tuned || state=unchanged
  { printf '%s\n' "$state native $output" && cat $entries /dev/null; } >"$entry"
}

# Prints what the folder stores of a link, for the command that writes it.
describe_link() {
  read_link
  printf '%s\0' "$layout" "$link_flags"
}
