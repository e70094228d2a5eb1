"""llama-server answers mixed requests from many clients for minutes, without an error and in memory that stays flat."""

import os
import random
import subprocess
import time
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from bench.servers import serve_http
from tests.model.backends import SICKLE
from tools import chat_model

SECONDS = float(os.environ.get("SICKLE_TEST_SECONDS", "300"))
CLIENTS = 16
SLOT_TOKENS = 2048
SAMPLES = 60
GROWTH = 64  # MiB; the server's cache of prompts swings by this much
NO_KEEP_ALIVE = httpx.Limits(max_keepalive_connections=0)  # the server may close a connection as it is taken again
WORDS = (Path(__file__).parent.parent / "model" / "passage.txt").read_text().split()


def some_text(dice: random.Random, most_words: int) -> str:
    return " ".join(dice.choices(WORDS, k=dice.randint(1, most_words)))


def known_answer(http: httpx.Client, _: random.Random) -> None:
    request = {"prompt": "One, two, three, four, five,", "n_predict": 4, "temperature": 0}
    text = http.post("/completion", json=request).raise_for_status().json()["content"]
    assert text.startswith(" six, seven"), text


def long_prompt(http: httpx.Client, dice: random.Random) -> None:
    count = dice.randint(1, 16)
    request = {"prompt": some_text(dice, 1200), "n_predict": count, "temperature": 0, "ignore_eos": True}
    assert http.post("/completion", json=request).raise_for_status().json()["tokens_predicted"] == count


def probabilities(http: httpx.Client, dice: random.Random) -> None:
    request = {"prompt": some_text(dice, 40), "n_predict": 3, "n_probs": 5, "ignore_eos": True}
    for step in http.post("/completion", json=request).raise_for_status().json()["completion_probabilities"]:
        assert -20 < step["top_logprobs"][0]["logprob"] <= 0, step


def chat(http: httpx.Client, dice: random.Random) -> None:
    request = {"messages": [{"role": "user", "content": some_text(dice, 200)}], "max_tokens": 96, "temperature": 0}
    assert http.post("/v1/chat/completions", json=request).raise_for_status().json()["usage"]["completion_tokens"] > 0


def abandoned_stream(http: httpx.Client, dice: random.Random) -> None:
    request = {"prompt": some_text(dice, 100), "n_predict": 200, "temperature": 0, "ignore_eos": True, "stream": True}
    with http.stream("POST", "/completion", json=request) as reply:
        for _, line in zip(range(dice.randint(1, 40)), reply.raise_for_status().iter_lines(), strict=False):
            assert not line or '"content"' in line, line


def client(http: httpx.Client, seed: int, deadline: float) -> tuple[Counter[str], list[str]]:
    dice = random.Random(seed)
    served: Counter[str] = Counter()
    errors: list[str] = []
    while time.monotonic() < deadline and len(errors) < 10:
        ask = dice.choice([known_answer, long_prompt, probabilities, chat, abandoned_stream])
        try:
            ask(http, dice)
            served[ask.__name__] += 1
        except (AssertionError, httpx.HTTPError) as error:
            errors.append(f"{ask.__name__}: {error!r}")
    return served, errors


def host_mebibytes(pid: int) -> int:
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return resident_pages * os.sysconf("SC_PAGE_SIZE") >> 20


def device_mebibytes(pid: int) -> int | None:
    """Of that process alone, since others may share the card. Only NVIDIA's driver is asked."""
    if "NVIDIA" not in SICKLE.label:
        return None
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    return next((int(used) for owner, used in rows if owner == str(pid) and used.isdigit()), None)


class Soak(unittest.TestCase):
    def assert_flat(self, name: str, mebibytes: list[int]) -> None:
        """The first third is for the caches to fill."""
        third = len(mebibytes) // 3
        print(f"{name} MiB: {mebibytes}")
        with self.subTest(name):
            self.assertLessEqual(max(mebibytes[-third:]), max(mebibytes[:-third]) + GROWTH)

    def test_mixed_requests(self) -> None:
        host: list[int] = []
        device: list[int] = []
        with (
            serve_http(
                SICKLE,
                "llama-server",
                *("-m", chat_model.provide("q8_0"), "--device", SICKLE.device, "-ngl", 999, "--fit", "off", "-t", 1),
                *("-np", CLIENTS, "-c", CLIENTS * SLOT_TOKENS, "--cache-ram", GROWTH),
            ) as server,
            httpx.Client(base_url=server.url, timeout=server.timeout, trust_env=False, limits=NO_KEEP_ALIVE) as http,
            ThreadPoolExecutor(CLIENTS) as pool,
        ):
            start = time.monotonic()
            clients = [pool.submit(client, http, seed, start + SECONDS) for seed in range(CLIENTS)]
            for sample in range(1, SAMPLES + 1):
                time.sleep(max(start + SECONDS * sample / SAMPLES - time.monotonic(), 0))
                self.assertIsNone(server.process.poll())
                host.append(host_mebibytes(server.process.pid))
                if (used := device_mebibytes(server.process.pid)) is not None:
                    device.append(used)
            results = [each.result() for each in clients]

        served = sum((counts for counts, _ in results), Counter[str]())
        errors = [error for _, own in results for error in own]
        print(f"{served.total()} requests in {SECONDS:g} s, {len(errors)} errors: {dict(served)}")
        self.assert_flat("host", host)
        if device:
            self.assert_flat("device", device)
        else:
            print("the driver does not tell the server's device memory")
        self.assertEqual(errors, [])
        self.assertGreaterEqual(served.total(), CLIENTS)
