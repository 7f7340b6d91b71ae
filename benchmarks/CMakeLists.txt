find_package(OpenSSL QUIET COMPONENTS Crypto)
if(TARGET OpenSSL::Crypto)
  apex_hooks_benchmark(fingerprint SOURCES fingerprint.cpp
    LIBRARIES apex_hooks_hooks OpenSSL::Crypto benchmark::benchmark_main)
endif()
add_subdirectory(records)
apex_hooks_benchmark(tap_benchmark SOURCES tap.cpp LIBRARIES apex_hooks_hooks LibTorch::LibTorch benchmark::benchmark)

add_library(workloads STATIC workloads.cpp)
target_link_libraries(workloads PUBLIC LibTorch::LibTorch)
apex_hooks_benchmark(worker SOURCES worker.cpp LIBRARIES workloads apex_hooks)
apex_hooks_benchmark(unedited SOURCES unedited.cpp LIBRARIES workloads)
if(APEX_HOOKS_WITH_MPI)
  apex_hooks_benchmark(across_ranks SOURCES across_ranks.cpp LIBRARIES workloads apex_hooks)
endif()

# So that `launch/test --gpu` prints its figures. It fails only if it cannot run.
apex_hooks_benchmark(gpu_overhead SOURCES gpu_overhead.cpp LIBRARIES workloads apex_hooks)
apex_hooks_register_test(gpu_overhead LABEL gpu COMMAND gpu_overhead cuda decoder 30 large 20)
