# The tools that build, lint and test Sickle. `make` installs them in the user's cache folder.
name: sickle
channels:
  - conda-forge
dependencies:
  - dpcpp_linux-64=2025.3.2
  - gxx_linux-64=16.2
  - sysroot_linux-64=2.34
  - llama.cpp=9222=cpu*
  - rocm-device-libs=6.4
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - xz=5
  - patchelf=0.19
  - gtest=1.18
  - cli11=2.7
  - nlohmann_json=3.12
  - python=3.12
  - numpy=2.5
  - matplotlib-base=3
  - gguf=0.17
  - huggingface_hub=1.32
  - safetensors=0.8
  - openai=2.29
  - flite=2.3
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
  # A bundle carries these, and cmake/Bundle.cmake names their libraries.
  - icu=78
  - libxml2-16=2.15
  - libhwloc=2.12
