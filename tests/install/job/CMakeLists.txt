# A user's project. test_install.py builds a copy of it outside the checkout.
cmake_minimum_required(VERSION 3.25)
project(job CXX)

if(OWN_TORCH)
  find_package(Torch REQUIRED)
endif()
if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(ApexHooks GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(ApexHooks)
else()
  find_package(ApexHooks 0.1 REQUIRED)
endif()

add_executable(quickstart quickstart.cpp)
target_link_libraries(quickstart PRIVATE ApexHooks::apex_hooks)

add_executable(ranks ranks.cpp)
target_link_libraries(ranks PRIVATE ApexHooks::pmpi ApexHooks::nccl ApexHooks::apex_hooks ${TORCH_LIBRARIES})
