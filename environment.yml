# The tools that build, lint and test Sickle. `make` installs them in the user's cache folder.
name: sickle
channels:
  - conda-forge
  - nodefaults
dependencies:
  - dpcpp_linux-64=2025.3.2
  - gxx_linux-64=14
  - llama.cpp=9222=cpu*
  - cuda-nvcc-tools=12.8
  - cuda-nvvm-impl=12.8
  - cuda-cudart-dev_linux-64=12.8
  - cuda-driver-dev_linux-64=12.8
  - cmake
  - ninja
  - ccache
  - gtest
  - nlohmann_json
  - python=3.12
  - numpy
  - gguf
  - huggingface_hub
  - safetensors
  - ruff
  - mypy
  - shellcheck
