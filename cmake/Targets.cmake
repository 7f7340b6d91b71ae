include(CheckLinkerFlag)
include(GNUInstallDirs)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)

# Private headers are included from the top of the tree, as "room/file.h".
include_directories(${PROJECT_SOURCE_DIR})

# What launch/env builds: everything but the tests and benchmarks.
add_custom_target(apex_hooks_products)

# apex_hooks_room(NAME SOURCES...) makes the current folder the static library apex_hooks_NAME, and installs its
# public headers, which are those under include/.
function(apex_hooks_room name)
  add_library(apex_hooks_${name} STATIC ${ARGN})
  target_include_directories(apex_hooks_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                       $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(apex_hooks_${name} PUBLIC cxx_std_20)
  target_compile_options(apex_hooks_${name} PRIVATE -fno-plt) # a stub for each call is one more line to fetch
  add_dependencies(apex_hooks_products apex_hooks_${name})
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()

# apex_hooks_export(TARGET NAME) makes a library that jobs link as ApexHooks::NAME, here and once installed.
function(apex_hooks_export target name)
  add_library(ApexHooks::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  add_dependencies(apex_hooks_products ${target})
  install(TARGETS ${target} EXPORT ApexHooksTargets)
endfunction()

# apex_hooks_bundle(TARGET ROOM...) makes one shared library of those rooms, with their public headers.
function(apex_hooks_bundle target)
  add_library(${target} SHARED)
  foreach(room IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:apex_hooks_${room}>)
    target_link_libraries(${target} PRIVATE apex_hooks_${room})
    get_target_property(folder apex_hooks_${room} SOURCE_DIR)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${folder}/include>)
  endforeach()
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  # Training leaves step() cold, and each page that it touches costs more than its work. So its functions are marked
  # [[gnu::hot]] and lie together. GNU ld sees to that by itself, and rejects the flag.
  check_linker_flag(CXX LINKER:-z,keep-text-section-prefix,--fatal-warnings APEX_HOOKS_GROUPS_HOT_CODE)
  if(APEX_HOOKS_GROUPS_HOT_CODE)
    target_link_options(${target} PRIVATE LINKER:-z,keep-text-section-prefix)
  endif()
endfunction()
