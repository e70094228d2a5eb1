# The front door and the benchmark, with stand-ins for whatever would download or take long.
sickle_add_python_tests()
