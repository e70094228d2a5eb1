"""whisper.cpp with a real model hears synthesized speech on Sickle as it does on ggml's CPU backend."""

import json
import re
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from bench.hosts import Backend
from tests.hosts import whisper_model
from tests.hosts.clients import connect
from tests.model.environment import CPU, PLUGIN

# These programs have no --device: they take the first GPU that a plugin offers, and say which.
SICKLE = replace(CPU, plugin=PLUGIN)
USES_SICKLE = "using SYCL0 backend"

SPEECH = "The farmer opens the door. The children carry water."  # the pause is in the middle
GREEDY = ("--beam-size", 1, "--best-of", 1)
# The package's CPU backend has no vector instructions, and is slow over the whole window of 1,500 frames.
SHORT_WINDOW = ("--audio-ctx", 300)
ROUNDING = 0.1  # in a token's probability


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


class Whisper(unittest.TestCase):
    folder: ClassVar[Path]
    audio: ClassVar[Path]

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.audio = cls.folder / "speech.wav"
        subprocess.run(["flite", "-voice", "rms", "-t", SPEECH, "-o", cls.audio], check=True)

    def quantized(self, kind: str) -> Path:
        model = self.folder / f"{kind}.bin"
        CPU.execute("whisper-quantize", whisper_model.provide(), model, kind)
        return model

    def transcribe(self, backend: Backend, model: Path, *options: object) -> tuple[str, list[float]]:
        """The text, and the probability of each token but the timestamps."""
        output = self.folder / "transcript.json"
        run = backend.execute(
            "whisper-cli",
            *("-m", model, "-f", self.audio, "-t", 1, "--no-fallback"),
            *("--output-json-full", "--output-file", output.with_suffix(""), *options),
        )
        self.assertEqual(USES_SICKLE in run.stderr, backend is SICKLE)
        segments = json.loads(output.read_bytes())["transcription"]
        spoken = [token for each in segments for token in each["tokens"] if not token["text"].startswith("[_")]
        return "".join(each["text"] for each in segments), [token["p"] for token in spoken]

    def check(self, model: Path, *options: object) -> None:
        text, probabilities = self.transcribe(SICKLE, model, *SHORT_WINDOW, *options)
        reference_text, reference_probabilities = self.transcribe(CPU, model, *SHORT_WINDOW, *options)
        self.assertEqual(text, reference_text)
        self.assertEqual(words(text), words(SPEECH))
        np.testing.assert_allclose(probabilities, reference_probabilities, atol=ROUNDING)

    def test_default_settings(self) -> None:
        text, _ = self.transcribe(SICKLE, whisper_model.provide())
        self.assertEqual(words(text), words(SPEECH))

    def test_beam_search_without_flash_attention(self) -> None:
        self.check(whisper_model.provide(), "--no-flash-attn", "--beam-size", 2)

    def test_two_processors_with_flash_attention(self) -> None:
        self.check(whisper_model.provide(), "--flash-attn", "--processors", 2, *GREEDY)

    def test_q5_0_with_flash_attention(self) -> None:
        self.check(self.quantized("q5_0"), "--flash-attn", *GREEDY)

    def test_q8_0_without_flash_attention(self) -> None:
        self.check(self.quantized("q8_0"), "--no-flash-attn", *GREEDY)

    def test_server(self) -> None:
        def transcribe(backend: Backend, requests: int) -> list[str]:
            options = ("-m", whisper_model.provide(), "-t", 1, "--no-fallback", *SHORT_WINDOW)
            with connect(backend, "whisper-server", *options) as (server, client):
                self.assertEqual(USES_SICKLE in server.log, backend is SICKLE)
                replies = [client.post("/inference", files={"file": self.audio.read_bytes()}) for _ in range(requests)]
                return [reply.raise_for_status().json()["text"] for reply in replies]

        (reference,) = transcribe(CPU, requests=1)
        self.assertEqual(transcribe(SICKLE, requests=2), [reference, reference])
        self.assertEqual(words(reference), words(SPEECH))
