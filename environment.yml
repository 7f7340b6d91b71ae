name: apex-hooks
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx=14
  - cmake>=3.25
  - ninja
  - ccache
  - mold
  - pkg-config
  # Libraries
  - pytorch=2.14.*=cpu*
  - libtorch=2.14.*=cpu*
  - openmpi=5
  - libboost-devel
  - nlohmann_json
  - yaml-cpp
  - fmt
  - xxhash
  - simdjson
  # Tests and benchmarks
  - gtest
  - gmock
  - rapidcheck
  - benchmark
  - openssl
  - python=3.13
  - pytest
  - transformers>=5.9
  - pybind11
  - scikit-build-core
  - pip
  # Linters
  - clang-format=22
  - clang-tools=22
  - clang-22 # for clang-tidy's built-in headers
  - shellcheck
  - ruff
  - mypy
