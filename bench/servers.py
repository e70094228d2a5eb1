"""Runs a host's server on loopback, for as long as a block lasts."""

import contextlib
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.hosts import Backend, HostError, last_lines

LOOPBACK = "127.0.0.1"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log_file: Path
    timeout: float

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def listens(self) -> bool:
        """Asks the process and not the port, which another program may have taken first."""
        process = Path(f"/proc/{self.process.pid}")
        listening = rf":{self.port:04X} \S+ 0A(?: +\S+){{5}} +(\d+)"  # the port, the state and the inode
        sockets = {f"socket:[{inode}]" for inode in re.findall(listening, (process / "net/tcp").read_text())}
        return any(file.readlink().name in sockets for file in (process / "fd").iterdir())

    def is_healthy(self) -> bool:
        with DIRECT.open(f"{self.url}/health", timeout=1):
            return True

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self.timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if ready():
                    return
            time.sleep(0.05)
        raise TimeoutError("it did not start")


@contextlib.contextmanager
def serve(backend: Backend, program: str, *arguments: object) -> Iterator[Server]:
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    command = list(map(str, [backend.programs / program, "--host", LOOPBACK, "--port", port, *arguments]))
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=backend.environment(), stdout=log, stderr=log) as process,
    ):
        server = Server(process, port, Path(log.name), backend.timeout)
        try:
            server.wait_until(server.listens)
            yield server
        except OSError as error:
            raise HostError(f"{program}: {error}\n{last_lines(server.log)}") from error
        finally:
            process.kill()


@contextlib.contextmanager
def serve_http(backend: Backend, program: str, *arguments: object) -> Iterator[Server]:
    """The server has loaded its model."""
    with serve(backend, program, *arguments) as server:
        server.wait_until(server.is_healthy)
        yield server
