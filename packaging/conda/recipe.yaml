# rattler-build build --recipe packaging/conda --output-dir DIR
package:
  name: sickle
  version: 0.1.0

source:
  path: ../..

build:
  script:
    file: build.sh
    env:
      SICKLE_TARGETS: ${{ env.get("SICKLE_TARGETS", default="sm_80;sm_90a;spir64") }}
  dynamic_linking:
    # The host has loaded it already. Any llama.cpp will do, since `sickle exec` builds the plugin for another release.
    missing_dso_allowlist:
      - libggml-base.so*

requirements:
  build:
    - dpcpp_linux-64 2025.3.2.*
    - gxx_linux-64 16.2.*
    - sysroot_linux-64 2.34.*
    - cmake 4.4.*
    - ninja
    - ccache
    - patchelf
    - cli11 2.7.*
    - nlohmann_json 3.12.*
  host:
    - llama.cpp 9222.* cpu*
    # These refuse to share an environment with GCC 16.
    - cuda-nvcc-tools 12.8.*
    - cuda-nvvm-impl 12.8.*
    - cuda-cudart-dev_linux-64 12.8.*
    - cuda-driver-dev_linux-64 12.8.*
  run:
    # The CUDA adapter's tables are those of this release.
    - intel-sycl-rt 2025.3.2.*
  ignore_run_exports:
    from_package:
      - llama.cpp
      - dpcpp_linux-64
      - cuda-cudart-dev_linux-64

tests:
  - requirements:
      run:
        - llama.cpp 9222.* cpu*
        - intel-opencl-rt 2025.3.2.*
    script:
      - export ONEAPI_DEVICE_SELECTOR=opencl:cpu
      - sickle devices
      - sickle exec -- llama-completion --list-devices | grep SYCL0

about:
  summary: A SYCL backend for ggml, llama.cpp and whisper.cpp
  license: MIT
  license_file: LICENSE
