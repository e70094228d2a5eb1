"""What the SPIR-V in the core asks of a device."""

import os
import struct
import unittest
from pathlib import Path

MAGIC = struct.pack("<I", 0x07230203)
HEADER_BYTES = 20
OP_CAPABILITY = 2 << 16 | 17  # two words long
KERNEL, FLOAT64 = 6, 10


def capabilities(library: bytes) -> set[int]:
    """A module's capabilities are its first instructions."""
    found = set()
    for module in library.split(MAGIC)[1:]:
        for at in range(HEADER_BYTES - len(MAGIC), len(module) - 8, 8):
            instruction, capability = struct.unpack_from("<II", module, at)
            if instruction != OP_CAPABILITY:
                break
            found.add(capability)
    return found


class SpirvTest(unittest.TestCase):
    def test_no_kernel_needs_doubles(self) -> None:
        found = capabilities(Path(os.environ["SICKLE_TEST_PLUGIN"]).with_name("libsickle.so").read_bytes())
        if KERNEL not in found:
            self.skipTest("this build has no SPIR-V")
        self.assertNotIn(FLOAT64, found, "Alchemist and most of Intel's integrated GPUs have no 64-bit floats")
