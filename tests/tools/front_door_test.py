"""The Makefile and the set-up, in a copy of the checkout, with stand-ins for the installer and the build tools."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
INSTALLERS = ["micromamba", "mamba", "conda"]

# Called as: INSTALLER env create --prefix FOLDER --file FILE
INSTALLER = """
mkdir "$4" && echo "install ${6##*/}" >>"$CALLS" && touch "$HOME/record"
sleep 0.2
exit "${INSTALLER_STATUS:-0}"
"""
CMAKE = """
[ "$1" != -S ] || mkdir -p "$4"
printf '%s\\n' "$@" >>"$CALLS"
"""
LLAMA = """
if [ "$1" = --list-devices ]; then
  [ "$ONEAPI_DEVICE_SELECTOR$HAS_GPU" ] && echo "  SYCL0: Stand-in (1 MiB, 1 MiB free)"
  exit 0
fi
printf '%s\\0' "$@" >"$CALLS.llama"
echo "I common_perf_print: prompt eval time = 9 ms / 3 tokens ( 3 ms per token,   333.33 tokens per second)" >&2
echo "I common_perf_print:        eval time = 8 ms / 2 runs   ( 4 ms per token,   250.00 tokens per second)" >&2
"""


class FrontDoor(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.checkout, self.programs, self.home = self.root / "a checkout", self.root / "bin", self.root / "home"
        shutil.copytree(CHECKOUT / "tools", self.checkout / "tools")
        for name in "Makefile", "environment.yml":
            shutil.copy(CHECKOUT / name, self.checkout)
        self.programs.mkdir()
        self.home.mkdir()
        self.stand_in("micromamba", INSTALLER)
        self.stand_in("cmake", CMAKE)
        self.stand_in("llama-completion", LLAMA)
        self.stand_in("nvidia-smi", 'printf "$CAPABILITIES"')
        self.model = self.home / "it's a $model.gguf"
        self.model.touch()
        self.calls = self.root / "calls"

    def stand_in(self, name: str, script: str) -> None:
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def start(self, *settings: str, **variables: str) -> subprocess.Popen[str]:
        environment = {"PATH": f"{self.programs}:{os.defpath}", "HOME": str(self.home), "CALLS": str(self.calls)}
        return subprocess.Popen(
            ["make", "run", f"MODEL={self.model}", *settings],
            cwd=self.checkout,
            env={**environment, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def make_run(self, *settings: str, succeeds: bool = True, **variables: str) -> str:
        process = self.start(*settings, **variables)
        output, _ = process.communicate()
        self.assertEqual(process.returncode == 0, succeeds, output)
        return output

    def llama_option(self, name: str) -> str:
        arguments = self.calls.with_suffix(".llama").read_text().split("\0")
        return arguments[arguments.index(name) + 1]

    def installations(self) -> int:
        return self.calls.read_text().splitlines().count("install environment.yml")

    def test_settings_stay_text(self) -> None:
        prompt = """It's "$5", $(shell touch made) `touch made` ${HOME} \\n # 100%; é\nand more"""
        self.make_run(f"PROMPT={prompt}")
        self.assertEqual(self.llama_option("--prompt"), prompt)
        self.assertEqual(self.llama_option("--model"), str(self.model))
        self.assertFalse((self.checkout / "made").exists())

    def test_a_tilde_means_the_home_folder(self) -> None:
        self.make_run(f"MODEL=~/{self.model.name}")
        self.assertEqual(self.llama_option("--model"), str(self.model))

    def test_it_prints_the_device_and_the_rates(self) -> None:
        output = self.make_run(HAS_GPU="1")
        self.assertIn("SYCL0: Stand-in\nPrompt: 333.33 tokens a second\nAnswer: 250.00 tokens a second\n", output)
        self.assertNotIn("no GPU", output)

    def test_it_says_when_it_falls_back_on_the_cpu(self) -> None:
        self.assertIn("no GPU", self.make_run())

    def test_it_builds_for_the_cards_present(self) -> None:
        cases = {"9.0": "sm_90a", "8.6\n12.0": "sm_80", "9.0\n8.0": "sm_80;sm_90a", "7.5": "sm_75", "": "spir64"}
        for capabilities, targets in cases.items():
            with self.subTest(capabilities):
                self.calls.write_text("")
                self.make_run(CAPABILITIES=capabilities, HAS_GPU="1")
                # An Intel GPU in the machine that runs this test adds its own target.
                self.assertRegex(self.calls.read_text(), f"-DSICKLE_TARGETS={targets}(;spir64)?\n")

    def test_targets_take_any_case_and_separator(self) -> None:
        self.make_run("SICKLE_TARGETS=SPIR64, Sm_90A;sm_80 sm_80")
        self.assertIn("-DSICKLE_TARGETS=sm_80;sm_90a;spir64\n", self.calls.read_text())

    def test_bad_settings_are_named(self) -> None:
        self.assertIn("not 'gfx900'", self.make_run("SICKLE_TARGETS=gfx900", succeeds=False))
        self.assertIn("absent.gguf", self.make_run("MODEL=absent.gguf", succeeds=False))
        self.assertIn("XDG_CACHE_HOME", self.make_run(XDG_CACHE_HOME=str(self.checkout), succeeds=False))

    def test_an_interrupted_installation_starts_again(self) -> None:
        self.assertIn("could not install", self.make_run(INSTALLER_STATUS="1", succeeds=False))
        self.make_run()
        self.make_run()
        self.assertEqual(self.installations(), 2)

    def test_concurrent_runs_install_once(self) -> None:
        for process in [self.start() for _ in range(3)]:
            output, _ = process.communicate()
            self.assertEqual(process.returncode, 0, output)
        self.assertEqual(self.installations(), 1)

    @unittest.skipIf(any(shutil.which(name, path=os.defpath) for name in INSTALLERS), "the system has an installer")
    def test_without_an_installer_it_gets_micromamba(self) -> None:
        download = (self.programs / "micromamba").rename(self.root / "download")
        self.stand_in("curl", "exit 22")
        self.assertIn("could not download micromamba", self.make_run(succeeds=False))
        self.stand_in("curl", f'while [ "$1" != --output ]; do shift; done; install -D -m 644 "{download}" "$2"')
        self.make_run()
        self.assertEqual(self.installations(), 1)

    def test_the_home_folder_gains_only_the_cache(self) -> None:
        self.make_run()
        self.assertEqual(set(self.home.iterdir()), {self.model, self.home / ".cache"})
