"""Two of ggml's RPC servers, each on Sickle, serve one model as Sickle does alone."""

from dataclasses import replace

from bench.servers import serve
from tests.hosts.llama_server import Answer, AnswerTest, LlamaServer, llama_server
from tests.model.backends import CPU, SICKLE

PROMPTS = ["The days of the week are Monday, Tuesday,", "One, two, three,"]


def answers(server: LlamaServer) -> list[Answer]:
    return [server.complete(prompt) for prompt in PROMPTS]


class Rpc(AnswerTest):
    def test_two_servers_share_a_model(self) -> None:
        workers = [self.enterContext(serve(SICKLE, "ggml-rpc-server", "--device", SICKLE.device)) for _ in range(2)]
        # The client loads no plugin, and must learn of the servers before it is given their devices.
        addresses = ("--rpc", ",".join(worker.address for worker in workers))
        with llama_server(replace(CPU, device="RPC0,RPC1"), "-ts", "1,1", before_devices=addresses) as client:
            shared = answers(client)
            for worker in workers:
                self.assertRegex(client.server.log, rf"\[{worker.address}\] model buffer size = +[1-9]")
        for backend in SICKLE, CPU:
            with llama_server(backend) as server:
                for answer, reference in zip(shared, answers(server), strict=True):
                    self.assertEqual(answer.text, reference.text)
                    self.assert_agrees(answer, reference)
