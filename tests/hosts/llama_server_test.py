"""llama-server's features give on Sickle what they give on ggml's CPU backend."""

import base64
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import numpy as np
import numpy.typing as npt

from bench.hosts import Backend
from tests.hosts import generated
from tests.hosts.llama_server import Answer, AnswerTest, LlamaServer, llama_server
from tests.model.backends import CPU, SICKLE
from tools import chat_model

PROMPT = "The days of the week are Monday, Tuesday,"
CAPITALS = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo"}
CAPITALS |= {"Germany": "Berlin", "Egypt": "Cairo", "Greece": "Athens", "Russia": "Moscow"}


class SharedServers(AnswerTest):
    sickle: ClassVar[LlamaServer]
    cpu: ClassVar[LlamaServer]

    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        generated.write_lora(folder / "lora.gguf")
        options = ("-np", len(CAPITALS), "--slot-save-path", folder, "--lora-scaled", f"{folder / 'lora.gguf'}:0")
        cls.sickle, cls.cpu = (cls.enterClassContext(llama_server(each, *options)) for each in (SICKLE, CPU))

    def stream_chats(self, server: LlamaServer) -> list[str]:
        def chat(country: str) -> str:
            stream = server.openai.chat.completions.create(
                model="any",
                messages=[
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": f"What is the capital of {country}?"},
                ],
                temperature=0,
                max_tokens=64,
                stream=True,
            )
            choices = [choice for chunk in stream for choice in chunk.choices]
            self.assertEqual(choices[-1].finish_reason, "stop")
            return "".join(choice.delta.content or "" for choice in choices)

        with ThreadPoolExecutor(len(CAPITALS)) as pool:
            return list(pool.map(chat, CAPITALS))

    def test_eight_chats_stream_at_once(self) -> None:
        answers = self.stream_chats(self.sickle)
        self.assertEqual(answers, self.stream_chats(self.cpu))
        for capital, answer in zip(CAPITALS.values(), answers, strict=True):
            self.assertIn(capital, answer)

    def test_lora_comes_and_goes(self) -> None:
        def complete(server: LlamaServer, scale: float) -> Answer:
            return server.complete(PROMPT, lora=[{"id": 0, "scale": scale}], id_slot=0)

        before, adapted, after = (complete(self.sickle, scale) for scale in (0, 1, 0))
        self.assert_agrees(before, complete(self.cpu, 0))
        self.assert_agrees(adapted, complete(self.cpu, 1))
        self.assert_differs(adapted, before)
        self.assertEqual(after.predictions, before.predictions)

    def test_saved_state_is_restored_on_either_backend(self) -> None:
        start = "The password is violet. Remember it well. The password"
        reference = self.cpu.complete(f"{start} is")
        self.assertIn("violet", reference.text)
        for source, target in (self.sickle, self.sickle), (self.sickle, self.cpu), (self.cpu, self.sickle):
            source.complete(start, n_predict=1, id_slot=1)
            source.post("/slots/1?action=save", filename="state")
            target.complete(PROMPT, n_predict=1, id_slot=5)  # overwrites what the last turn left there
            target.post("/slots/5?action=restore", filename="state")
            answer = target.complete(f"{start} is", cache_prompt=True, id_slot=5)
            self.assertEqual(answer.timings["prompt_n"], 1)
            self.assert_agrees(answer, reference)

    def test_speculative_decoding(self) -> None:
        draft = ("-md", chat_model.provide("q4_k_m"), "--spec-type", "draft-simple", "-devd", SICKLE.device)
        with llama_server(SICKLE, "-np", 1, *draft, "-ngld", 999, "--spec-draft-n-max", 4) as server:
            answer = server.complete(PROMPT, n_probs=0)
        self.assertEqual(answer.text, self.cpu.complete(PROMPT).text)
        self.assertGreater(answer.timings["draft_n_accepted"], 2)


class OwnServers(AnswerTest):
    def test_embeddings(self) -> None:
        def embed(backend: Backend) -> npt.NDArray[np.float64]:
            with llama_server(backend, "--embeddings", "--pooling", "mean") as server:
                reply = server.openai.embeddings.create(
                    model="any", input=[PROMPT, "A sickle cuts wheat.", "Hello there"]
                )
            return np.array([each.embedding for each in reply.data])

        distances = np.linalg.norm(embed(SICKLE)[:, None] - embed(CPU), axis=-1)
        self.assertLess(distances.diagonal().max(), 0.05)
        self.assertGreater(distances[~np.eye(len(distances), dtype=bool)].min(), 0.25)

    def test_quantized_cache(self) -> None:
        def complete(backend: Backend) -> Answer:
            with llama_server(backend, "-fa", "on", "-ctk", "q8_0", "-ctv", "q4_0") as server:
                answer = server.complete(PROMPT)
                self.assertRegex(server.server.log, r"K \(q8_0\).* V \(q4_0\)")
                if backend is SICKLE:
                    self.assertEqual(set(re.findall(r"splits = ([^,\n]*)", server.server.log)), {"2"})
                return answer

        self.assert_agrees(complete(SICKLE), complete(CPU))

    def test_vision_projector(self) -> None:
        projector = Path(self.enterContext(tempfile.TemporaryDirectory()), "projector.gguf")
        generated.write_projector(projector)

        def describe(backend: Backend, device: str) -> list[Answer]:
            with llama_server(backend, "--mmproj", projector) as server:
                text = server.http.get("/props").json()["media_marker"] + " a"
                images = [base64.b64encode(generated.image(seed)).decode() for seed in (1, 2)]
                answers = [server.complete({"prompt_string": text, "multimodal_data": [each]}) for each in images]
                self.assertIn(f"CLIP using {device} backend", server.server.log)
                self.assertNotIn("unsupported operators", server.server.log)
                return answers

        answers = describe(SICKLE, SICKLE.device)
        for answer, reference in zip(answers, describe(CPU, "CPU"), strict=True):
            self.assert_agrees(answer, reference)
        self.assert_differs(*answers)
