apex_hooks_room(distributed
  grid.cpp
  group.cpp
  launcher.cpp
  layout.cpp
  rank_set.cpp
  startup/agreement.cpp
  startup/assembly.cpp
  startup/declared.cpp
  startup/hardware.cpp
  startup/links.cpp
  startup/parameter_count.cpp
  startup/placement.cpp
  startup/replicas.cpp
  steps/backlog.cpp
  steps/parcel.cpp
  steps/farewell.cpp
  steps/relay.cpp
  steps/sample.cpp)
target_link_libraries(apex_hooks_distributed
  PUBLIC apex_hooks_common Boost::serialization Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE xxHash::headers)

if(APEX_HOOKS_WITH_MPI)
  target_sources(apex_hooks_distributed PRIVATE
    mpi/duplicate.cpp mpi/hangup.cpp mpi/mailbox.cpp mpi/mpi_group.cpp mpi/roll_call.cpp mpi/runtime.cpp)
  target_link_libraries(apex_hooks_distributed PUBLIC MPI::MPI_CXX)

  add_library(apex_hooks_pmpi SHARED pmpi/wrappers.cpp)
  target_link_libraries(apex_hooks_pmpi PUBLIC MPI::MPI_CXX) # public, so that it is linked before MPI
  apex_hooks_export(apex_hooks_pmpi pmpi)
else()
  target_sources(apex_hooks_distributed PRIVATE mpi/absent.cpp)
endif()

if(APEX_HOOKS_WITH_NCCL)
  add_library(apex_hooks_nccl SHARED nccl/nccl_group.cpp)
  target_link_libraries(apex_hooks_nccl PRIVATE NCCL::NCCL)
else()
  add_library(apex_hooks_nccl SHARED nccl/absent.cpp)
endif()
target_link_libraries(apex_hooks_nccl PUBLIC apex_hooks PRIVATE fmt::fmt)
apex_hooks_export(apex_hooks_nccl nccl)
