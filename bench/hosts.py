"""Runs stock llama.cpp and whisper.cpp programs on one device."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

ATTEMPTS = 5


class HostError(Exception):
    """A program failed, or did not print what was asked of it."""


@dataclass(frozen=True)
class Backend:
    programs: Path
    timeout: float
    plugin: Path | None = None
    device: str = "none"  # the hosts' name for ggml's CPU backend
    label: str = "ggml's CPU backend"
    variables: tuple[tuple[str, str], ...] = ()  # added to the hosts' environment

    @property
    def is_cpu(self) -> bool:
        return self.device == "none"

    @property
    def offload(self) -> list[str]:
        """Names the device, so that a host fails where it would otherwise fall back on the CPU."""
        return ["--device", self.device, "-ngl", "999"]

    def environment(self) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if key != "GGML_BACKEND_PATH"}
        return inherited | ({"GGML_BACKEND_PATH": str(self.plugin)} if self.plugin else {}) | dict(self.variables)

    def run(self, program: str, *arguments: object, expect: str = "") -> subprocess.CompletedProcess[str]:
        """Runs one of llama.cpp's programs.

        They print from a thread that they do not wait for, so on a busy machine they can exit without their
        last lines. A run that succeeds without a match for `expect` is therefore repeated.
        """
        for _ in range(ATTEMPTS):
            result = self.execute(program, *self.offload, *arguments)
            if re.search(expect, result.stdout):
                return result
        raise HostError(f"no figure from {shlex.join(result.args)}\n{last_lines(result.stderr)}")

    def devices(self) -> dict[str, str]:
        listing = self.execute("llama-bench", "--list-devices").stdout
        return dict(re.findall(r"^ +(\S+): (.*) \(\d+ MiB, \d+ MiB free\)$", listing, re.MULTILINE))

    def select(self, choice: str) -> "Backend":
        """`choice` is "cpu", a device that the hosts have built in, or a plugin, whose first device is taken."""
        if choice.lower() == "cpu":
            return self
        built_in = self.devices()
        for device, description in built_in.items():
            if device.lower() == choice.lower():
                return replace(self, device=device, label=f"{device} ({description})")
        if not Path(choice).is_file():
            raise HostError(f"{choice} is neither a plugin file nor one of {', '.join(['cpu', *built_in])}")
        loaded = replace(self, plugin=Path(choice).absolute())
        for device, description in loaded.devices().items():
            if device not in built_in:
                return replace(loaded, device=device, label=f"{device} ({description})")
        log = loaded.execute("llama-bench", "--list-devices").stderr
        raise HostError(f"{choice} adds no device to the programs in {self.programs}:\n{last_lines(log)}")

    def execute(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.programs / program), *map(str, arguments)]
        try:
            return subprocess.run(
                command,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=self.timeout,
                check=True,
            )
        except subprocess.TimeoutExpired as error:
            raise HostError(f"no result in {self.timeout:g} s: {shlex.join(command)}") from error
        except subprocess.CalledProcessError as error:
            raise HostError(f"status {error.returncode}: {shlex.join(command)}\n{last_lines(error.stderr)}") from error


def last_lines(log: str) -> str:
    return "\n".join(f"    {line}" for line in log.splitlines()[-12:])
