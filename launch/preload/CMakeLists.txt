# `apex-hooks run` starts the job with the scout, and each part brings in the next only where that is safe:
#
#   scout    in every process. Defines no symbol. Starts a fitting LibTorch program again, with these two:
#   optim    stands in front of torch::optim, and loads the watcher
#   mpi      stands in front of MPI, in a program that uses the MPI of this build
#   watcher  counts and logs
add_executable(apex_hooks_run main.cpp)
set_target_properties(apex_hooks_run PROPERTIES OUTPUT_NAME apex-hooks-run)
target_link_libraries(apex_hooks_run PRIVATE apex_hooks_checks)
target_link_options(apex_hooks_run PRIVATE LINKER:--as-needed) # it calls no MPI
add_dependencies(apex_hooks_products apex_hooks_run)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(apex_hooks_run PRIVATE APEX_HOOKS_BIN_TO_LIB="${bin_to_lib}")
install(TARGETS apex_hooks_run)

function(apex_hooks_preload_part name)
  add_library(apex_hooks_run_${name} MODULE ${ARGN})
  target_link_options(apex_hooks_run_${name} PRIVATE LINKER:--as-needed)
  add_dependencies(apex_hooks_products apex_hooks_run_${name})
  install(TARGETS apex_hooks_run_${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

apex_hooks_preload_part(watcher desk.cpp optimizers.cpp watcher.cpp)
target_link_libraries(apex_hooks_run_watcher PRIVATE apex_hooks Boost::serialization fmt::fmt)

# These must not choose the job's libraries for it, so they name no folder to search.
apex_hooks_preload_part(scout scout.cpp)
apex_hooks_preload_part(optim optim.cpp)
set(preloaded apex_hooks_run_scout apex_hooks_run_optim)
target_link_libraries(apex_hooks_run_optim PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(apex_hooks_run_scout PRIVATE -fno-exceptions -fvisibility=hidden -fno-sanitize=all) # it runs first
target_link_options(apex_hooks_run_scout PRIVATE LINKER:-z,initfirst -fno-sanitize=all)

set(mpi_library "no MPI")
if(APEX_HOOKS_WITH_MPI)
  apex_hooks_preload_part(mpi mpi.cpp ${PROJECT_SOURCE_DIR}/distributed/pmpi/wrappers.cpp)
  list(APPEND preloaded apex_hooks_run_mpi)
  target_include_directories(apex_hooks_run_mpi SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  target_compile_definitions(apex_hooks_run_mpi PRIVATE ${MPI_CXX_COMPILE_DEFINITIONS})
  foreach(library IN LISTS MPI_CXX_LIBRARIES)
    file(REAL_PATH ${library} library)
    if(library MATCHES "/(libmpi(ch)?\\.so\\.[0-9]+)")
      set(mpi_library ${CMAKE_MATCH_1})
    endif()
  endforeach()
endif()
set_target_properties(${preloaded} PROPERTIES INSTALL_RPATH "" INSTALL_RPATH_USE_LINK_PATH OFF)
target_compile_definitions(apex_hooks_run_scout PRIVATE
  APEX_HOOKS_LIBTORCH="${LibTorch_VERSION}" APEX_HOOKS_MPI_LIBRARY="${mpi_library}")
