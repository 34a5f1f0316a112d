#!/bin/sh
# Shrinks bundled programs with es_shrink, and ships each result by adding one line to its Makefile.
# Needs the es_* commands and their Python on PATH, and $CLANG or a clang that es_toolchain finds.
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
  printf '\n$ %s\n' "$1"
  sh -c "$1"
}

# shrink PROGRAM DESCRIPTION [MAKEFILE]
shrink() {
  printf '\n== %s: %s\n' "$1" "$2"
  copy=${out:?}/$1${3:+_$3}
  rm -rf "$copy"
  cp -R "$demo/$1" "$copy"
  cd "$copy"
  [ -z "${3-}" ] || mv "$3.mk" Makefile
  flags="--output_path small --max_builds ${DEMO_BUILDS:-12} --check_command '{output}'"
  show "es_shrink $flags -- make -s -j $jobs"
  cd "$out"
}

# Trains a first guess, such as the one that each search began with, on what es_shrink recorded.
train() {
  printf '\n== A few steps of training on two workers\n'
  rm -rf guess
  flags="--output_path guess --num_workers 2 --max_compiles ${DEMO_COMPILES:-300}"
  show "es_trainer --problem program --train_corpora logger/small,sheet/small $flags"
}

# ship PROGRAM DESCRIPTION [MAKEFILE]
ship() {
  printf '\n== Shipping %s: %s\n' "$1" "$2"
  cd "$out/$1${3:+_$3}"
  before=$(bytes "$1")
  show 'echo "include small/ship/ship.mk" >>Makefile'
  show "make -s -j $jobs && ./$1"
  after=$(bytes "$1")
  tenths=$(((1000 * (before - after) + before / 2) / before))
  summary=$summary$(printf '\n%-7s %6d -> %6d bytes, %2d.%d%% saved  (%s)' \
    "$1" "$before" "$after" "$((tenths / 10))" "$((tenths % 10))" "$2")
  cd "$out"
}

for_each_program() {
  $1 logger 'C, clang -Oz with full LTO'
  $1 sheet 'C++, clang -Oz without LTO'
  if command -v gcc >/dev/null; then $1 logger 'C, gcc -Os without LTO' with_gcc; fi
}

bytes() {
  python -c 'import sys; from es.binaries.image_size import image_bytes
print(image_bytes(sys.stdin.buffer.read(), with_data=True))' <"$1"
}

mkdir -p "$out"
out=$(cd "$out" && pwd)
for_each_program shrink
train
for_each_program ship

printf '\n== Code and data of each executable, as make built it before and after%s\n' "$summary"
echo "All files are in $out."
