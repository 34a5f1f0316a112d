"""The CMake and Make files that give each source its attributes.

A table maps the end of a source's path to a few words: the names of its side files, and
FULL_COST_WORD if it takes that option.
"""

import re
from collections.abc import Mapping, Sequence

from es.compilers.clang.attributes import FULL_COST, THRESHOLD_ATTRIBUTE, attribute_file

SIDE_FOLDER = "attributes"
FULL_COST_WORD = "full-cost"
PROBE_FILES = {
    "probe.c": b"int probe(int x) { return x; }\n",
    "probe.csv": attribute_file([("probe", THRESHOLD_ATTRIBUTE[True])]),
}

_CMAKE = """\
# Written by es_export --format attributes; format 1. Needs CMake 3.18.
#   include(<this file>)
#   es_inliner_attributes(<target>...)

function(es_inliner_attributes)
  set(folder "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/@FOLDER@")
@TABLE@
  foreach(language C CXX)
    if(CMAKE_${language}_COMPILER)
      execute_process(
        COMMAND "${CMAKE_${language}_COMPILER}" -O1 -S -emit-llvm -x c "${folder}/probe.c" -o -
                -mllvm "-forceattrs-csv-path=${folder}/probe.csv"
        OUTPUT_VARIABLE said ERROR_QUIET)
      if(NOT said MATCHES "function-inline-threshold")
        message(FATAL_ERROR
          "${CMAKE_${language}_COMPILER} ignores es-inliner's attributes. Use clang 19 or later.")
      endif()
    endif()
  endforeach()

  set(known FALSE)
  foreach(target IN LISTS ARGN)
    get_target_property(base ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      get_filename_component(source "${source}" ABSOLUTE BASE_DIR "${base}")
      set(suffix "${source}")
      set(key "source:${suffix}")
      while(NOT DEFINED "${key}" AND suffix MATCHES "^[^/]*/(.*)$")
        set(suffix "${CMAKE_MATCH_1}")
        set(key "source:${suffix}")
      endwhile()
      if(DEFINED "${key}")
        set(known TRUE)
      endif()
      foreach(word IN LISTS "${key}")
        set(flags "")
        if(word MATCHES "csv$")
          set(flags -mllvm "-forceattrs-csv-path=${folder}/${word}")
        elseif(word MATCHES "rsp$")
          set(flags "@${folder}/${word}")
        elseif(word STREQUAL "full-cost")
          set(flags -mllvm @FULL_COST@)
        endif()
        foreach(flag IN LISTS flags)
          set_property(SOURCE "${source}" TARGET_DIRECTORY ${target} APPEND PROPERTY
            COMPILE_OPTIONS "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,${target}>:${flag}>")
        endforeach()
      endforeach()
    endforeach()
    set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS @LINK_FLAGS@)
  endforeach()
  if(NOT known)
    message(FATAL_ERROR "No source of '${ARGN}' was tuned. Name the targets of the tuned project.")
  endif()
endfunction()
"""

_MAKE = """\
# Written by es_export --format attributes; format 1. Needs GNU Make.
#   include <this file>
#   %.o: %.cpp $(ES_INLINER_DEPENDENCY)
#           $(CXX) $(CXXFLAGS) $(ES_INLINER_FLAGS) -c $< -o $@
# Where the source is not $<, write $(call es_inliner_flags,<source>).

ES_INLINER_DEPENDENCY := $(lastword $(MAKEFILE_LIST))
ES_INLINER_FLAGS = $(if $@,$(call es_inliner_flags,$<),$(error $(es_inliner_too_early)))

es_inliner_too_early = $$(ES_INLINER_FLAGS) depends on the source, so put it in the compile recipe
es_inliner_folder := $(dir $(ES_INLINER_DEPENDENCY))@FOLDER@
ES_INLINER_LINK_FLAGS := @LINK_FLAGS@
es_inliner_space := $(subst x, ,x)
es_inliner_hash := \\#
es_inliner_words = $(subst /, ,$(subst $$,_,$(subst :,_,$(subst =,_,\\
  $(subst $(es_inliner_hash),_,$(abspath $(call es_inliner_slashes,$1)))))))
es_inliner_slashes = $(subst \\,/,$(subst $(es_inliner_space),/,$(strip $1)))
es_inliner_flags = $(strip $(foreach side,\\
  $(filter-out none,$(call es_inliner_find,$(call es_inliner_words,$1))),\\
  $(call es_inliner_check,$(if $(filter %.c,$1),CC,CXX))\\
  $(addprefix -mllvm -forceattrs-csv-path=$(es_inliner_folder)/,$(filter %.csv,$(side)))\\
  $(addprefix @$(es_inliner_folder)/,$(filter %.rsp,$(side)))\\
  $(if $(filter full-cost,$(side)),-mllvm @FULL_COST@)))
es_inliner_find = $(if $1,$(or $(value es_inliner/$(subst $(es_inliner_space),/,$(strip $1))),\\
  $(call es_inliner_find,$(wordlist 2,$(words $1),$1))))

# Once for each of CC and CXX. A compiler that refuses the flags says so itself, when it compiles.
es_inliner_check = $(if $(es_inliner_checked_$1),,$(eval es_inliner_checked_$1 := yes)\\
  $(if $(shell said=`$($1) -O1 -S -emit-llvm -x c $(es_inliner_folder)/probe.c -o - \\
      -mllvm -forceattrs-csv-path=$(es_inliner_folder)/probe.csv 2>/dev/null` && \\
      { echo "$$said" | grep -q function-inline-threshold || echo ignored; }),\\
    $(error $($1) ignores es-inliner's attributes. Use clang 19 or later)))

@TABLE@
"""


def cmake_include(table: Mapping[str, str], link_words: Sequence[str]) -> str:
    rows = [
        f'  set("source:{_for_cmake(suffix)}" {words or "none"})' for suffix, words in table.items()
    ]
    return _filled(_CMAKE, rows, [f'"{_link_flag(word, "${folder}")}"' for word in link_words])


def make_include(table: Mapping[str, str], link_words: Sequence[str]) -> str:
    rows = [
        f"es_inliner/{_for_make(suffix)} := {words or 'none'}" for suffix, words in table.items()
    ]
    return _filled(_MAKE, rows, [_link_flag(word, "$(es_inliner_folder)") for word in link_words])


def _link_flag(word: str, folder: str) -> str:
    """A word is a flag for the driver, or the name of a side file for the linker."""
    return f"--for-linker=@{folder}/{word}" if word.endswith(".rsp") else word


def _filled(template: str, rows: Sequence[str], link_flags: Sequence[str]) -> str:
    values = {
        "TABLE": "\n".join(rows),
        "FOLDER": SIDE_FOLDER,
        "FULL_COST": FULL_COST,
        "LINK_FLAGS": " ".join(link_flags),
    }
    return re.sub(r"@([A-Z_]+)@", lambda name: values[name[1]], template)


def _for_cmake(suffix: str) -> str:
    return re.sub(r'["$@]', r"\\\g<0>", suffix)


def _for_make(suffix: str) -> str:
    """As es_inliner_words spells it, without what has a meaning in a variable's name."""
    return "/".join(re.findall(r"[^/\s]+", re.sub("[$#:=]", "_", suffix), re.ASCII))
