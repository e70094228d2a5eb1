"""A context that llama.cpp has fitted tightly to a device can be filled, though it cannot see Sickle's scratch."""

import os
import random
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import httpx

from bench import generate
from bench.models import Model
from bench.servers import serve_http
from tests.model.backends import SICKLE

MODEL = Model("llama2-7b", "q4_0").resized({"layers": 8})
TRAINED_CONTEXT = 131072  # 16 GiB of cache
ANSWER = 32


class Fit(unittest.TestCase):
    def test_the_whole_context_can_be_used(self) -> None:
        model = generate.provide([MODEL], Path(self.enterContext(tempfile.TemporaryDirectory())))[MODEL]
        # An eighth of a card fills in seconds.
        self.enterContext(mock.patch.dict(os.environ, {"SICKLE_VIRTUAL_DEVICES": "8"} | dict(os.environ)))
        with (
            serve_http(
                SICKLE,
                "llama-server",
                *("-m", model, "--device", SICKLE.device),
                *("--fit-target", 128, "-ub", 2048, "-np", 1, "-t", 1, "--cache-ram", 0),
            ) as server,
            httpx.Client(base_url=server.url, timeout=server.timeout, trust_env=False) as http,
        ):
            context = http.get("/props").json()["default_generation_settings"]["n_ctx"]
            self.assertLess(context, TRAINED_CONTEXT)
            prompt = random.Random(1).choices(range(300, 30000), k=context - ANSWER - 1)
            request = {"prompt": prompt, "n_predict": ANSWER, "ignore_eos": True, "temperature": 0}
            reply = http.post("/completion", json=request).raise_for_status().json()
            print(f"a context of {context} took {reply['tokens_evaluated']} + {reply['tokens_predicted']} tokens")
            self.assertEqual(reply["tokens_predicted"], ANSWER)
