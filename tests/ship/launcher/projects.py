"""Build files for a copy of tests/sources in the current folder."""

from pathlib import Path

OUTPUT = "624 624 645 645 645 7724 1141.16\n"


def write_make_project(*more):
    lines = [
        "CFLAGS = -Oz -Werror -MMD",
        "CXXFLAGS = $(CFLAGS)",
        "app: main.o median.o scramble.o spans.o squares.o",
        "\t$(CXX) $(LDFLAGS) $^ -o $@",
        "-include $(wildcard *.d)",
    ]
    Path("Makefile").write_text("\n".join([*lines, *more, ""]))


def write_cmake_project(*more):
    lines = [
        "cmake_minimum_required(VERSION 3.21)",
        "project(app C CXX)",
        "add_compile_options(-Oz -Werror)",
        "add_executable(app main.cpp median.cpp scramble.c spans.cpp squares.cpp)",
    ]
    Path("CMakeLists.txt").write_text("\n".join([*lines, *more, ""]))
