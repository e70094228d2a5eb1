# whisper.cpp brings another ggml than llama.cpp does, so it cannot share the tools' environment.
name: sickle-whisper
channels:
  - conda-forge
dependencies:
  - whisper.cpp=1.8.3
