# The loops that run at the CPU's limit, optimised in every build type.
add_library(apex_hooks_cpu OBJECT fingerprint.cpp peak.cpp)
target_link_libraries(apex_hooks_cpu PRIVATE apex_hooks_common xxHash::headers)
target_compile_options(apex_hooks_cpu PRIVATE -O2 -ffp-contract=fast)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(apex_hooks_cpu PRIVATE xxh3_avx2.cpp xxh3_avx512.cpp)
  set_source_files_properties(xxh3_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
  # GCC 12 warns about its own AVX-512 intrinsics.
  set_source_files_properties(xxh3_avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-w")
endif()
target_sources(apex_hooks_hooks PRIVATE $<TARGET_OBJECTS:apex_hooks_cpu>)
