# NVIDIA's assembler and headers. Their packages refuse to share an environment with the GCC of environment.yml.
name: sickle-cuda
channels:
  - conda-forge
dependencies:
  - cuda-nvcc-tools=12.8
  - cuda-nvvm-impl=12.8
  - cuda-cuobjdump=12.8
  - cuda-nvdisasm=12.8
  - cuda-cudart-dev_linux-64=12.8
  - cuda-driver-dev_linux-64=12.8
