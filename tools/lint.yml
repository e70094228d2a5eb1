# The compiler's own clang-tidy examines the system's headers too, which takes it three times as long.
name: sickle-lint
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - clang-22=22.1
