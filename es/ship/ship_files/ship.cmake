# Written by es-inliner; format 2. Needs CMake 3.21, and a Ninja or Makefile generator.
#   include(<this file>)
# Every compile and link then goes through `cc` in this folder, which adds the tuned flags to the
# artifact's own sources and link, and leaves all others as they are.

include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.21 OR NOT CMAKE_HOST_UNIX
   OR NOT CMAKE_GENERATOR MATCHES "Ninja|Makefiles")
  message(WARNING "${CMAKE_CURRENT_LIST_FILE} is ignored. It needs CMake 3.21, /bin/sh, and a "
                  "Ninja or Makefile generator.")
  return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

# Puts shell words before a target's rule of this kind, and before a launcher that it inherits.
# Sets `result` to whether it did. With `only_if_set`, it leaves a rule that has no launcher.
function(_es_ship_before_rule result folder target kind only_if_set)
  get_property(earlier TARGET ${target} PROPERTY RULE_LAUNCH_${kind})
  if(NOT earlier)
    get_property(earlier DIRECTORY "${folder}" PROPERTY RULE_LAUNCH_${kind})
  endif()
  if(NOT earlier)
    get_property(earlier GLOBAL PROPERTY RULE_LAUNCH_${kind})
  endif()
  set(${result} FALSE PARENT_SCOPE)
  if(earlier OR NOT only_if_set)
    set_property(TARGET ${target} PROPERTY RULE_LAUNCH_${kind} "${ARGV5} ${earlier}")
    set(${result} TRUE PARENT_SCOPE)
  endif()
endfunction()

function(_es_ship_folder folder launcher digest)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  string(REPLACE "'" "'\\''" quoted "${launcher}")
  foreach(target IN LISTS targets)
    # ExternalProject configures a build of its own, which takes launchers from the environment.
    get_property(is_external TARGET ${target} PROPERTY _EP_IS_EXTERNAL_PROJECT)
    if(is_external)
      set(words env)
      foreach(tool C_COMPILER CXX_COMPILER C_LINKER CXX_LINKER)
        string(APPEND words " 'CMAKE_${tool}_LAUNCHER=/bin/sh;${quoted}'")
      endforeach()
      _es_ship_before_rule(is_set "${folder}" ${target} CUSTOM FALSE "${words}")
    endif()
    get_property(type TARGET ${target} PROPERTY TYPE)
    if(type MATCHES "^(UTILITY|INTERFACE_LIBRARY)$")
      continue()
    endif()
    # Build tools notice a new flag, but not always a new launcher.
    set_property(TARGET ${target} APPEND PROPERTY COMPILE_DEFINITIONS ES_SHIP_${digest})
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${launcher}")
    set(tools C_LINKER CXX_LINKER OBJC_LINKER OBJCXX_LINKER)
    # A rule's launcher, such as ccache, comes first, and must see the compiler itself.
    _es_ship_before_rule(is_set "${folder}" ${target} COMPILE TRUE "/bin/sh '${quoted}'")
    if(NOT is_set)
      list(APPEND tools C_COMPILER CXX_COMPILER OBJC_COMPILER OBJCXX_COMPILER)
    endif()
    foreach(tool IN LISTS tools)
      get_property(earlier TARGET ${target} PROPERTY ${tool}_LAUNCHER)
      set_property(TARGET ${target} PROPERTY ${tool}_LAUNCHER /bin/sh "${launcher}" ${earlier})
    endforeach()
  endforeach()
  get_property(inner_folders DIRECTORY "${folder}" PROPERTY SUBDIRECTORIES)
  foreach(inner IN LISTS inner_folders)
    _es_ship_folder("${inner}" "${launcher}" ${digest})
  endforeach()
endfunction()

function(_es_ship)
  get_property(launchers GLOBAL PROPERTY ES_SHIP_LAUNCHERS)
  set_property(GLOBAL PROPERTY ES_SHIP_LAUNCHERS "")
  foreach(launcher IN LISTS launchers)
    file(MD5 "${launcher}" digest)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${launcher}")
    _es_ship_folder("${CMAKE_SOURCE_DIR}" "${launcher}" ${digest})
  endforeach()
endfunction()

# The call waits until the whole project has been read, so the include can stand anywhere.
set_property(GLOBAL APPEND PROPERTY ES_SHIP_LAUNCHERS "${CMAKE_CURRENT_LIST_DIR}/cc")
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _es_ship)

cmake_policy(POP)
