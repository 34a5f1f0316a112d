#!/bin/sh
# Shrinks two bundled programs with es_shrink, and ships each result by adding one line to its Makefile.
# Needs the es_* commands on PATH, and a clang: $CLANG, or the one that es_toolchain finds.
set -eu
unset MAKEFLAGS MAKELEVEL # The builds below are not part of a make that started this script.

demo=$(cd "$(dirname "$0")" && pwd)
out=${DEMO_OUTPUT:-$demo/../build/demo}
clang=$(es_toolchain ${CLANG:+--clang_path "$CLANG"})
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
# The Makefiles name clang and clang++, which lie beside the file that $clang leads to.
PATH=$(dirname "$(readlink -f "$(command -v "$clang")")"):$PATH
summary=''

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# shrink PROGRAM DESCRIPTION
shrink() {
  printf '\n== %s: %s\n' "$1" "$2"
  rm -rf "${out:?}/$1"
  cp -R "$demo/$1" "$out/$1"
  cd "$out/$1"
  show es_shrink --output_path small --max_builds "${DEMO_BUILDS:-30}" \
    --check_command '{output}' -- make -s -j "$jobs"
  before=$(bytes "$1")
  show sh -c 'echo "include small/ship/ship.mk" >>Makefile'
  show make -s -j "$jobs"
  show "./$1"
  after=$(bytes "$1")
  tenths=$(((1000 * (before - after) + before / 2) / before))
  summary=$summary$(printf '\n%-7s %6d -> %6d bytes, %2d.%d%% saved  (%s)' \
    "$1" "$before" "$after" "$((tenths / 10))" "$((tenths % 10))" "$2")
  cd "$out"
}

bytes() {
  size=$(command -v llvm-size || echo size)
  if [ "$(uname)" = Darwin ]; then # Mach-O's columns are whole pages, so add up its sections.
    "$size" -m "$1" | awk '$1 == "Section" && !/zerofill|__bss|__common/ { n += $3 } END { print n }'
  else
    "$size" "$1" | awk 'NR == 2 { print $1 + $2 }'
  fi
}

mkdir -p "$out"
out=$(cd "$out" && pwd)
shrink logger 'C, clang -Oz with full LTO'
shrink sheet 'C++, clang -Oz without LTO'

printf '\n== Code and data of each executable, as make built it before and after%s\n' "$summary"
echo "All files are in $out."
