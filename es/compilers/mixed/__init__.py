"""Clang and gcc as one compiler, for a build that compiles some sources with each."""
