find_package(LibTorch REQUIRED)
find_package(Threads REQUIRED)

# Those that are missing are named together, with the commands that install them.
macro(need found debian conda)
  if(NOT ${found})
    string(APPEND missing_debian " ${debian}")
    string(APPEND missing_conda " ${conda}")
  endif()
endmacro()
set(missing_debian "")
set(missing_conda "")
find_package(Boost 1.74 CONFIG QUIET GLOBAL COMPONENTS program_options serialization)
need(Boost_FOUND "libboost-program-options-dev libboost-serialization-dev" libboost-devel)
find_package(fmt 9 QUIET)
need(fmt_FOUND libfmt-dev fmt)
find_package(nlohmann_json 3.11 QUIET)
need(nlohmann_json_FOUND nlohmann-json3-dev nlohmann_json)
find_package(simdjson QUIET) # only the command links it
need(simdjson_FOUND libsimdjson-dev simdjson)
find_package(yaml-cpp QUIET)
need(yaml-cpp_FOUND libyaml-cpp-dev yaml-cpp)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
need(XXHASH_INCLUDE_DIR libxxhash-dev xxhash)
if(missing_debian)
  message(FATAL_ERROR "apex-hooks needs C++ libraries that are missing or too old. Install them with one of\n"
                      "  apt-get install${missing_debian}\n  conda install -c conda-forge${missing_conda}\n"
                      "or add their folder to CMAKE_PREFIX_PATH.")
endif()

if(NOT TARGET yaml-cpp::yaml-cpp) # 0.7 exports it without a namespace
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# Used inline, so that the hash can be compiled for the vector width of the CPU it runs on.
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
