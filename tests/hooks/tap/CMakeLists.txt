apex_hooks_gtest(tap_test TORCH SOURCES meter_test.cpp models_test.cpp operators_test.cpp LIBRARIES apex_hooks_hooks)

add_library(tap_python_bridge MODULE python_bridge.cpp)
target_link_libraries(tap_python_bridge PRIVATE apex_hooks_hooks)
apex_hooks_pytest(test_python_torch.py)

apex_hooks_gtest(tap_gpu_test TORCH LABEL gpu SOURCES gpu_test.cpp LIBRARIES apex_hooks_hooks)
if(TARGET LibTorch::cuda AND TARGET CUDA::cudart)
  apex_hooks_gtest(tap_cuda_graph_test LABEL gpu SOURCES cuda_graph_test.cpp
                   LIBRARIES apex_hooks_hooks LibTorch::cuda CUDA::cudart)
endif()
