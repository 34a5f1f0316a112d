# es_inliner(<target>... [POLICY <file>] [ROUTE launcher|plugin] [ALL_LEVELS])
#
# Builds the targets under an inlining policy, and rebuilds them when it changes.
# `es_cc --cmake_dir` prints this folder, for -DEsInliner_DIR. Needs CMake 3.21.

if(CMAKE_VERSION VERSION_LESS 3.21)
  set(EsInliner_FOUND FALSE)
  set(EsInliner_NOT_FOUND_MESSAGE "es_inliner() needs CMake 3.21. Set CMAKE_CXX_COMPILER_LAUNCHER.")
  return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

function(es_inliner)
  cmake_parse_arguments(PARSE_ARGV 0 given ALL_LEVELS "POLICY;ROUTE" "")
  set(targets ${given_UNPARSED_ARGUMENTS})
  if(NOT targets OR given_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "Write es_inliner(<target>... POLICY <file>).")
  endif()

  set(policy pretrained)
  if(given_POLICY MATCHES "^(compiler|pretrained)$")
    set(policy ${given_POLICY})
  elseif(DEFINED given_POLICY)
    get_filename_component(policy "${given_POLICY}" ABSOLUTE)
    if(NOT EXISTS "${policy}")
      message(FATAL_ERROR "es_inliner: ${policy} does not exist. Give a policy.json as POLICY.")
    elseif(EXISTS "${policy}/policy.json")
      string(APPEND policy /policy.json)
    endif()
  endif()
  set(flags "--policy=${policy}")
  if(given_ALL_LEVELS)
    list(APPEND flags --all_levels)
  endif()

  if(given_ROUTE STREQUAL plugin)
    _es_inliner_by_plugin("${targets}" "${policy}" "${flags}")
  elseif(NOT given_ROUTE OR given_ROUTE STREQUAL launcher)
    _es_inliner_by_launcher("${targets}" "${flags}")
  else()
    message(FATAL_ERROR "es_inliner: ROUTE is launcher or plugin, not ${given_ROUTE}.")
  endif()
endfunction()

function(_es_inliner_find variable name)
  # This file lies in PREFIX/share/cmake/EsInliner, or in PREFIX/lib/python/site-packages/es/...
  set(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  find_program(${variable} ${name} NO_CMAKE_FIND_ROOT_PATH REQUIRED
    HINTS "${here}/../../../bin" "${here}/../../../../../../bin")
endfunction()

function(_es_inliner_by_launcher targets flags)
  _es_inliner_find(ES_INLINER_CC es_cc)
  # Makefile generators rebuild for new flags, and not for a new launcher.
  string(REPLACE "${CMAKE_SOURCE_DIR}" "" portable "${flags}")
  string(MD5 mark "${portable}")
  foreach(target IN LISTS targets)
    set_property(TARGET ${target} APPEND PROPERTY COMPILE_DEFINITIONS ES_INLINER_${mark})
    foreach(property C_COMPILER CXX_COMPILER C_LINKER CXX_LINKER)
      get_property(earlier TARGET ${target} PROPERTY ${property}_LAUNCHER)
      if(earlier MATCHES "(^|/)es_cc(;|$)")
        message(FATAL_ERROR "es_inliner: ${target} is already built through es_cc.")
      endif()
      set_property(TARGET ${target} PROPERTY ${property}_LAUNCHER
        "${ES_INLINER_CC}" ${flags} ${earlier})
    endforeach()
  endforeach()
endfunction()

function(_es_inliner_by_plugin targets policy flags)
  _es_inliner_find(ES_INLINER_EXPORT es_export)
  set(compiler "${CMAKE_CXX_COMPILER}")
  if(NOT compiler)
    set(compiler "${CMAKE_C_COMPILER}")
  endif()
  set(folder "${CMAKE_BINARY_DIR}/es_inliner")
  execute_process(
    COMMAND "${ES_INLINER_EXPORT}" ${flags} --format=plugin "--clang_path=${compiler}"
            "--output_path=${folder}/export"
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE said)
  if(failed)
    message(FATAL_ERROR "${said}")
  endif()
  if(EXISTS "${policy}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${policy}")
  endif()

  # Named after its content, since ccache and build tools see the flag and not the file.
  file(MD5 "${folder}/export/plugin.so" digest)
  set(plugin "${folder}/plugin-${digest}.so")
  file(COPY_FILE "${folder}/export/plugin.so" "${plugin}" ONLY_IF_DIFFERENT)
  foreach(target IN LISTS targets)
    set_property(TARGET ${target} APPEND PROPERTY COMPILE_OPTIONS
      "$<$<COMPILE_LANGUAGE:C,CXX>:-fpass-plugin=${plugin}>")
    _es_inliner_has_lto(${target} lto)
    if(lto)
      set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS
        "SHELL:-Xlinker \"--load-pass-plugin=${plugin}\"")
    endif()
  endforeach()
endfunction()

function(_es_inliner_has_lto target result)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  get_property(always TARGET ${target} PROPERTY INTERPROCEDURAL_OPTIMIZATION)
  get_property(for_type TARGET ${target} PROPERTY INTERPROCEDURAL_OPTIMIZATION_${type})
  get_property(flags TARGET ${target} PROPERTY LINK_OPTIONS)
  foreach(kind C CXX EXE_LINKER SHARED_LINKER)
    string(APPEND flags " ${CMAKE_${kind}_FLAGS} ${CMAKE_${kind}_FLAGS_${type}}")
  endforeach()
  if(always OR for_type OR flags MATCHES "-flto")
    set(${result} TRUE PARENT_SCOPE)
  else()
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

cmake_policy(POP)
