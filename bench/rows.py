"""What is timed, and the ratios to the peer that Sickle aims at."""

from collections.abc import Sequence

from bench.models import Model
from bench.weights import TYPES
from bench.workloads.ops import ListedOp, image_ops, listed_cases
from bench.workloads.row import Row
from bench.workloads.serving import Serving, Start
from bench.workloads.tokens import Splits, Tokens
from bench.workloads.training import Training
from bench.workloads.whisper import STAGES, Whisper

LLAMA3 = Model("llama3-8b", "q4_k_m")
SMALL = Model("qwen3-0.6b", "q8_0")
BERT = Model("bert-large", "f16")
PROMPTS = 0, 512  # generation and prefill

# A model, then the floor and target of generation, then those of prefill.
TUNED = [
    (Model("llama2-7b", "q4_0"), (1.7, 2.0), (1.7, 2.25)),
    (LLAMA3, (1.7, 2.0), (1.7, 2.25)),
    (Model("llama3-8b", "q8_0"), (1.3, 1.5), (1.7, 2.0)),
    (Model("llama2-7b", "f16"), (1.1, 1.2), (1.2, 1.5)),
    (SMALL, (2.0, 3.0), (1.5, 2.0)),
    (Model("qwen3-30b-a3b", "q4_k_m"), (2.0, 2.5), (1.5, 2.0)),
]
UNTUNED = [
    Model("qwen2.5-7b", "q4_k_m"),
    Model("llama3.2-3b", "q4_k_m"),
    Model("phi3-mini", "q4_0"),
    Model("smollm2-360m", "q4_0"),
]
DECODERS = [
    Model("gemma3-4b", "q4_k_m"),
    Model("gpt-oss-20b", "mxfp4"),
    Model("deepseek2-lite", "q4_k_m"),
    Model("qwen3.5-9b", "q4_k_m"),
]
NEWCOMERS = [SMALL, Model("smollm2-135m", "q8_0")]
IMAGES = {32: 1280, 64: 320, 256: 256, 512: 128}  # the channels at each size, in Stable Diffusion and its decoder

CORE = [
    *(Tokens(model, floor=floor, target=target) for model, (floor, target), _ in TUNED),
    *(Tokens(model, prompt=512, floor=floor, target=target) for model, _, (floor, target) in TUNED),
    Tokens(LLAMA3, depth=16384, floor=1.5, target=1.9),
    Tokens(LLAMA3, depth=16384, kv="q8_0", floor=1.7, target=2.25),
    *(Tokens(LLAMA3, prompt=512, depth=16384, kv=kv, floor=1.5, target=2.0) for kv in ("f16", "q8_0")),
    Tokens(LLAMA3, sequences=8, depth=128, floor=2.0, target=2.5),
    Tokens(LLAMA3, sequences=32, depth=128, floor=1.5, target=2.0),
    *(Tokens(model, prompt, untuned=True, floor=1.5) for model in UNTUNED for prompt in PROMPTS),
    *(Tokens(LLAMA3, prompt, untuned=True, floor=1.5) for prompt in (23, 77, 333)),
]

SETS: dict[str, Sequence[Row]] = {
    "core": CORE,
    "whisper": [
        Whisper(Model(f"whisper-{size}", "f16"), stage, floor=1.5, target=target)
        for size, target in (("large", 2.0), ("base", None), ("tiny", None))
        for stage in STAGES
    ],
    "formats": [Tokens(Model("llama2-7b", kind), prompt, floor=1.5) for kind in TYPES for prompt in PROMPTS],
    "architectures": [
        *(Tokens(model, prompt, floor=1.3) for model in DECODERS for prompt in PROMPTS),
        Tokens(BERT, prompt=512, floor=1.3),
        *(Splits(model, floor=1) for model in [*DECODERS, BERT]),
    ],
    "settings": [
        *(Tokens(LLAMA3, prompt, flash_attention="off", floor=1.3) for prompt in PROMPTS),
        Tokens(LLAMA3, prompt=2048, batch=2048, floor=1.3),
        *(Tokens(LLAMA3, prompt, depth=65536, floor=1.3) for prompt in PROMPTS),
    ],
    "ops": [ListedOp(case, floor=0.8, target=1.3) for case in listed_cases()],
    "images": [row for side, channels in IMAGES.items() for row in image_ops(side, channels, floor=1)],
    "training": [Training(Model(family, "f32"), floor=1.5) for family in ("smollm2-135m", "llama3.2-1b")],
    "server": [Serving(LLAMA3, clients, first, floor=1.5) for clients in (1, 16) for first in (True, False)],
    "start": [Start(model, floor=1) for model in (*NEWCOMERS, LLAMA3)],
    "cpu": [Tokens(model, prompt, floor=0.5) for model in NEWCOMERS for prompt in PROMPTS],
}
