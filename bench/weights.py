"""Weight formats, and random blocks of each with zero mean and a chosen deviation."""

import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

DEVIATION = 0.02


class WeightType(NamedTuple):
    number: int  # in ggml's enumeration
    block_weights: int
    block_bytes: int
    spread: float = 1  # the root mean square of a block of random bytes whose scale is one
    scale_at: int = 0  # where a block keeps its fp16 scale
    offset: float = 0  # the fp16 after the scale, as a multiple of it, that centres the weights

    def size(self, weights: int) -> int:
        return weights // self.block_weights * self.block_bytes


TYPES = {
    "f32": WeightType(0, 1, 4),
    "f16": WeightType(1, 1, 2),
    "bf16": WeightType(30, 1, 2),
    "q8_0": WeightType(8, 32, 34, 74),
    "q5_1": WeightType(7, 32, 24, 9.2, offset=-15.5),
    "q5_0": WeightType(6, 32, 22, 9.2),
    "q4_1": WeightType(3, 32, 20, 4.6, offset=-7.5),
    "q4_0": WeightType(2, 32, 18, 4.6),
    "q2_0": WeightType(42, 64, 18, 1.22),
    "q1_0": WeightType(41, 128, 18),
    "q6_k": WeightType(14, 256, 210, 1369, scale_at=208),
    "q5_k": WeightType(13, 256, 176, 526, offset=15.5),
    "q4_k": WeightType(12, 256, 144, 258, offset=7.5),
    "q3_k": WeightType(11, 256, 110, 43, scale_at=108),
    "q2_k": WeightType(10, 256, 84, 13.9, scale_at=80, offset=1.5),
    "iq4_nl": WeightType(20, 32, 18, 68),
    "iq4_xs": WeightType(23, 256, 136, 1246),
    "iq3_s": WeightType(21, 256, 110, 140),
    "iq3_xxs": WeightType(18, 256, 98, 142),
    "iq2_s": WeightType(22, 256, 82, 56),
    "iq2_xs": WeightType(17, 256, 74, 56),
    "iq2_xxs": WeightType(16, 256, 66, 54),
    "iq1_m": WeightType(29, 256, 56, 7.2),
    "iq1_s": WeightType(19, 256, 50, 7.2),
    "tq2_0": WeightType(35, 256, 66, 1.22, scale_at=64),
    "tq1_0": WeightType(34, 256, 54, 0.82, scale_at=52),
    "mxfp4": WeightType(39, 32, 17, 2.9),
    "nvfp4": WeightType(40, 64, 36, 2.9),
}
F32, F16, Q8_0 = TYPES["f32"], TYPES["f16"], TYPES["q8_0"]


class Recipe(NamedTuple):
    most: WeightType
    sensitive: WeightType  # V and down, in every other layer
    output: WeightType


RECIPES = {name: Recipe(kind, kind, kind) for name, kind in TYPES.items()} | {
    "q4_0": Recipe(TYPES["q4_0"], TYPES["q4_0"], TYPES["q6_k"]),
    "q4_k_m": Recipe(TYPES["q4_k"], TYPES["q6_k"], TYPES["q6_k"]),
}


def random_blocks(kind: WeightType, weights: int, random: np.random.Generator) -> npt.NDArray[np.uint8]:
    count = weights // kind.block_weights
    if kind.block_weights == 1:
        values = DEVIATION * random.standard_normal((count, 1), np.float32)
        if kind == TYPES["bf16"]:
            return values.view(np.uint8)[:, 2:].copy()
        return values.astype(f"<f{kind.block_bytes}").view(np.uint8)

    blocks = random.integers(0, 256, (count, kind.block_bytes), np.uint8)
    scale = DEVIATION / kind.spread
    signed = random.choice([-scale, scale], (count, 1))
    if kind == TYPES["mxfp4"]:  # a biased exponent
        blocks[:, 0] = 127 + round(math.log2(scale))
    elif kind == TYPES["nvfp4"]:  # four 8-bit floats, which are subnormal at this size
        blocks[:, :4] = round(scale * 512)
    elif kind == TYPES["iq1_m"]:  # a nibble of the fp16 scale at the top of each of the last four words
        nibbles = signed.astype("<f2").view("<u2") >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        halves = (signed * ([1, kind.offset] if kind.offset else [1])).astype("<f2").view(np.uint8)
        blocks[:, kind.scale_at : kind.scale_at + halves.shape[1]] = halves
    return blocks
