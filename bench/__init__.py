"""Speed and accuracy of Sickle beside another ggml backend, measured by stock llama.cpp programs."""
