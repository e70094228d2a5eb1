# The run-time of the SYCL CPU device, of the same release as the compiler in environment.yml.
name: sickle-cpu
channels:
  - conda-forge
dependencies:
  - intel-opencl-rt=2025.3.2
