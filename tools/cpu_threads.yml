# The TBB that cpu.yml brings needs GCC 14's libstdc++, and a host has loaded the system's. This one runs on GCC 12's.
name: sickle-cpu-threads
channels:
  - conda-forge
dependencies:
  - tbb=2022.1.0
