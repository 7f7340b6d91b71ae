find_package(LibTorch REQUIRED)
find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED GLOBAL COMPONENTS program_options serialization)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(simdjson REQUIRED) # only the command links it

find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # 0.7 exports it without a namespace
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# Used inline, so that the hash can be compiled for the vector width of the CPU it runs on.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
add_library(xxHash::headers INTERFACE IMPORTED)
target_include_directories(xxHash::headers INTERFACE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(xxHash::headers INTERFACE XXH_INLINE_ALL)

if(APEX_HOOKS_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED GLOBAL COMPONENTS CXX)
  find_package(NCCL QUIET)
endif()
option(APEX_HOOKS_WITH_NCCL "Run start-up reductions on the job's NCCL communicator" ${NCCL_FOUND})
if(APEX_HOOKS_WITH_NCCL)
  find_package(NCCL REQUIRED)
endif()
