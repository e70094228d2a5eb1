"""The two backends of llama.cpp's programs."""

from tests.model import environment

CPU = environment.CPU
SICKLE = CPU.select(str(environment.PLUGIN))
