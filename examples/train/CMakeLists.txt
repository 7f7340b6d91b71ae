# The default text is compiled in, so that train runs from any folder.
file(READ text.txt TEXT)
file(CONFIGURE OUTPUT built_in_text.inc CONTENT "R\"text(@TEXT@)text\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS text.txt)

add_executable(train
  hooks.cpp main.cpp optimizer.cpp progress.cpp settings.cpp text.cpp
  model/apex1.cpp model/attention.cpp model/ffn.cpp
  parallel/group.cpp parallel/launch.cpp parallel/matrix.cpp parallel/mesh.cpp parallel/operators.cpp
  parallel/pipeline.cpp)
target_include_directories(train PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(train PRIVATE <ATen/ATen.h> <torch/nn/module.h> <fmt/format.h>)

# ApexHooks::pmpi goes before MPI, whose calls it times.
target_link_libraries(train PRIVATE ApexHooks::apex_hooks ApexHooks::estimators ApexHooks::nccl ApexHooks::pmpi
                                    MPI::MPI_CXX Boost::program_options fmt::fmt)
if(APEX_HOOKS_WITH_NCCL)
  target_sources(train PRIVATE parallel/nccl.cpp)
  target_link_libraries(train PRIVATE NCCL::NCCL)
else()
  target_sources(train PRIVATE parallel/nccl_absent.cpp)
endif()

add_dependencies(apex_hooks_products train)
