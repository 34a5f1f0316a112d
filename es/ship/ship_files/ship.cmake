# Written by es-inliner; format 1. Needs CMake 3.21, and a Ninja or Makefile generator.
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

function(_es_ship_folder folder launcher digest)
  get_property(targets DIRECTORY "${folder}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(type TARGET ${target} PROPERTY TYPE)
    if(type MATCHES "^(UTILITY|INTERFACE_LIBRARY)$")
      continue()
    endif()
    # Build tools notice a new flag, but not always a new launcher.
    set_property(TARGET ${target} APPEND PROPERTY COMPILE_DEFINITIONS ES_SHIP_${digest})
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${launcher}")
    foreach(tool C_COMPILER CXX_COMPILER OBJC_COMPILER OBJCXX_COMPILER
                 C_LINKER CXX_LINKER OBJC_LINKER OBJCXX_LINKER)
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
