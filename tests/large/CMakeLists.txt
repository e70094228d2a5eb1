sickle_add_python_tests(LABEL large)
