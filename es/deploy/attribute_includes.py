"""The CMake and Make files that give each source its attributes.

A table maps a source's shortest unique path suffix to its side file, or to "" for no decisions.
"""

import re
from collections.abc import Mapping, Sequence

from es.compiler.attributes import FULL_COST, THRESHOLD_ATTRIBUTE, attribute_file

SIDE_FOLDER = "attributes"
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
      if("${${key}}" MATCHES "csv$")
        foreach(flag -mllvm "-forceattrs-csv-path=${folder}/${${key}}" -mllvm @FULL_COST@)
          set_property(SOURCE "${source}" TARGET_DIRECTORY ${target} APPEND PROPERTY
            COMPILE_OPTIONS "$<$<STREQUAL:$<TARGET_PROPERTY:NAME>,${target}>:${flag}>")
        endforeach()
      endif()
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
ES_INLINER_LINK_FLAGS := @LINK_FLAGS@

es_inliner_too_early = $$(ES_INLINER_FLAGS) depends on the source, so put it in the compile recipe
es_inliner_folder := $(dir $(ES_INLINER_DEPENDENCY))@FOLDER@
es_inliner_space := $(subst x, ,x)
es_inliner_hash := \\#
es_inliner_words = $(subst /, ,$(subst $$,_,$(subst :,_,$(subst =,_,\\
  $(subst $(es_inliner_hash),_,$(abspath $(subst $(es_inliner_space),/,$1)))))))
es_inliner_flags = $(strip $(foreach csv,\\
  $(filter %.csv,$(call es_inliner_find,$(call es_inliner_words,$1))),\\
  $(call es_inliner_check,$(if $(filter %.c,$1),CC,CXX))\\
  -mllvm -forceattrs-csv-path=$(es_inliner_folder)/$(csv) -mllvm @FULL_COST@))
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


def cmake_include(table: Mapping[str, str], link_flags: Sequence[str]) -> str:
    rows = [
        f'  set("source:{_for_cmake(suffix)}" {csv or "none"})' for suffix, csv in table.items()
    ]
    return _filled(_CMAKE, rows, link_flags)


def make_include(table: Mapping[str, str], link_flags: Sequence[str]) -> str:
    rows = [f"es_inliner/{_for_make(suffix)} := {csv or 'none'}" for suffix, csv in table.items()]
    return _filled(_MAKE, rows, link_flags)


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
    return "/".join(re.sub("[$#:=]", "_", suffix).replace("/", " ").split())
