"""Smaller C and C++ binaries than `clang -Oz`, by learning which calls to inline."""
