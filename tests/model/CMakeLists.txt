# Whole models through stock llama.cpp.
sickle_add_python_tests()
