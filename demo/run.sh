#!/bin/sh
# Builds a small spreadsheet with plain -Oz, then with a trained policy, then with a tuned one.
# Needs the es_* commands on PATH, and a clang: $CLANG, or the one that es_toolchain finds.
set -eu
unset MAKEFLAGS MAKELEVEL # The builds below are not part of a make that started this script.

demo=$(cd "$(dirname "$0")" && pwd)
out=${DEMO_OUTPUT:-$demo/../build/demo}
clang=$(es_toolchain ${CLANG:+--clang_path "$CLANG"})
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
link_flags='-fuse-ld=lld -Wl,--gc-sections'

mkdir -p "$out"
cd "$out"
rm -rf commands corpus plain trained tuned training tuning
rm -f src
# Make cannot take spaces in a path, so from here on every path is relative.
ln -s "$demo/src" src
PATH=$(dirname "$clang"):$PATH
cxx="$(basename "$clang") --driver-mode=g++"
link="$cxx $link_flags {objects} -o {output}"

step() {
  printf '\n== %s\n' "$1"
}

# build FOLDER FLAGS_OF_ES_CC
build() {
  echo "make CXX='es_cc $2 $cxx'"
  make --silent -j "$jobs" -f "$demo/Makefile" \
    OUT="$1" CXX="es_cc $2 $cxx" LDFLAGS="$link_flags -s"
}

# row LABEL FOLDER
row() {
  checks=$("$2/sheet") || { echo "$checks"; exit 1; }
  before=$(wc -c <plain/sheet) after=$(wc -c <"$2/sheet")
  tenths=$(((1000 * (before - after) + before / 2) / before))
  printf '%-16s %6d bytes %4d.%d%% saved   %s\n' "$1" "$after" "$((tenths / 10))" \
    "$((${tenths#-} % 10))" "$(echo "$checks" | tail -n 1)"
}

step "Build with plain -Oz, and record the commands"
build plain "--record commands"
plain/sheet

step "Make a corpus"
es_corpus --compile_commands commands --output_path corpus

step "Train a policy, and build with it"
es_trainer --train_corpora corpus --output_path training --clang_path "$clang" \
  --link_command "$link" --max_compiles "${DEMO_TRAINING_COMPILES:-150}"
build trained "--policy training/policy.json"

step "Tune this program's own calls, and build with the result"
es_tune --corpus corpus --output_path tuning --clang_path "$clang" \
  --link_command "$link" --max_compiles "${DEMO_TUNING_COMPILES:-200}"
build tuned "--policy tuning/policy.json"

step "The stripped executable, linked with --gc-sections and without LTO"
row "clang -Oz" plain
row "trained policy" trained
row "tuned by name" tuned
echo "Both policies were made on this very program. All files are in $(pwd)."
