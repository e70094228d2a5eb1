"""An HTTP client for a host's server."""

import contextlib
from collections.abc import Iterator

import httpx

from bench.hosts import Backend, HostError, last_lines
from bench.servers import Server, serve_http


@contextlib.contextmanager
def connect(backend: Backend, program: str, *arguments: object) -> Iterator[tuple[Server, httpx.Client]]:
    with (
        serve_http(backend, program, *arguments) as server,
        httpx.Client(base_url=server.url, timeout=backend.timeout, trust_env=False) as client,
    ):
        try:
            yield server, client
        except httpx.HTTPError as error:
            raise HostError(f"{program}: {error}\n{last_lines(server.log)}") from error
