find_package(OpenSSL QUIET COMPONENTS Crypto)
if(TARGET OpenSSL::Crypto)
  apex_hooks_benchmark(fingerprint SOURCES fingerprint.cpp
    LIBRARIES apex_hooks_hooks OpenSSL::Crypto benchmark::benchmark_main)
endif()
add_subdirectory(records)
apex_hooks_benchmark(tap_benchmark SOURCES tap.cpp LIBRARIES apex_hooks_hooks LibTorch::LibTorch benchmark::benchmark)
