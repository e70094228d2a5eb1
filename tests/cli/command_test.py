"""The sickle command of the build folder. tests/install has what needs a bundle or a compiler."""

import ctypes
import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

PLUGIN = Path(os.environ["SICKLE_TEST_PLUGIN"])
COMMAND = PLUGIN.parents[1] / "bin/sickle"
LLAMA = Path(os.environ["SICKLE_TEST_HOSTS"], "llama-completion")
NO_DEVICE = {"ONEAPI_DEVICE_SELECTOR": "opencl:fpga"}


def obey_file_modes() -> None:
    """Takes from root, for the programs that it starts, the right to ignore them. Anybody else has none to lose."""
    drop_capability, override_modes = 24, 1
    ctypes.CDLL(None).prctl(drop_capability, override_modes, 0, 0, 0)


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" with spaces")))

    def sickle(self, *words: str | Path, status: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
        environment = {"ONEAPI_DEVICE_SELECTOR": "*:gpu;*:cpu", **os.environ, **variables}
        result = subprocess.run(
            [COMMAND, *words],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            preexec_fn=obey_file_modes,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def report(self, *words: str | Path, status: int = 0, **variables: str) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self.sickle(*words, "--json", status=status, **variables).stdout)
        return document

    def write(self, name: str, text: str, mode: int = 0o755) -> Path:
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        return file


class Usage(CommandTest):
    def test_help_and_version(self) -> None:
        self.assertRegex(self.sickle("--help").stdout, "(?s)devices.*check.*exec")
        self.assertRegex(self.sickle("--version").stdout, r"^sickle \d+\.\d+\.\d+\n$")

    def test_misuse_has_its_own_status(self) -> None:
        for words in [], ["frobnicate"], ["devices", "--", "more"], ["exec", "--"], ["plugin"]:
            with self.subTest(words):
                self.assertIn("--help", self.sickle(*words, status=2).stderr)
        self.assertIn("put -- before the command", self.sickle("exec", "llama-server", status=2).stderr)

    def test_the_settings_page_is_current(self) -> None:
        page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
        table = "".join(line for line in page.splitlines(keepends=True) if line.startswith("|"))
        self.assertEqual(table, self.sickle("settings").stdout, "put the output of `sickle settings` in the page")


class Devices(CommandTest):
    def test_each_has_its_memory_driver_and_kernels(self) -> None:
        report = self.report("devices", SICKLE_VIRTUAL_DEVICES="2")
        self.assertEqual([device["name"] for device in report["devices"][:2]], ["SYCL0", "SYCL1"])
        self.assertEqual(report["settings"]["SICKLE_VIRTUAL_DEVICES"], "2")
        device = report["devices"][0]
        self.assertTrue(0 < device["free_bytes"] <= device["total_bytes"])
        text = self.sickle("devices").stdout
        self.assertRegex(device["driver"], r"\d")
        self.assertIn(f"Driver   {device['driver']}\n  Kernels  {device['kernels']}", text)

    def test_the_kernels_follow_the_settings(self) -> None:
        report = self.report("devices", SICKLE_GPU_SCHEDULE="on", SICKLE_MATRIX_UNITS="off", SICKLE_ONEMKL="off")
        self.assertEqual(report["devices"][0]["kernels"], "plain float32 products and attention")

    def test_having_none_is_a_failure_with_advice(self) -> None:
        self.assertIn("add-cpu", self.sickle("devices", "--root", self.folder, status=1, **NO_DEVICE).stdout)
        self.assertEqual(self.report("check", status=1, **NO_DEVICE)["devices"], [])
        self.assertIn("no device", self.sickle("exec", "--", LLAMA, status=125, **NO_DEVICE).stderr)

    def add_card(self, slot: int, vendor: str, driver: str | None, kind: str = "0x030000") -> None:
        card = f"sys/bus/pci/devices/ffff:0{slot}:00.0"
        self.write(f"{card}/class", f"{kind}\n")
        self.write(f"{card}/vendor", f"{vendor}\n")
        if driver:
            (self.folder / card / "driver").symlink_to(f"../../drivers/{driver}")
            (self.folder / card / f"drm/renderD{128 + slot}").mkdir(parents=True)

    def test_each_missing_card_has_its_cause(self) -> None:
        self.add_card(0, "0x8086", None)
        self.add_card(1, "0x10de", "nouveau")
        self.add_card(2, "0x8086", "xe")
        self.write("dev/dri/renderD130", "", mode=0)
        self.add_card(3, "0x10de", "nvidia", kind="0x030200")
        self.write("proc/driver/nvidia/gpus/ffff:03:00.0/information", "Model: A card\nDevice Minor: \t 5\n")
        self.add_card(4, "0x1002", "amdgpu")
        self.write("dev/dri/renderD132", "")
        self.add_card(5, "0x8086", "e1000e", kind="0x020000")  # a network card
        self.add_card(6, "0x1a03", "ast")  # a server's console
        report = self.report("devices", "--root", self.folder, status=1, **NO_DEVICE)
        causes = ["no kernel driver", "nouveau", "no permission.*renderD130", "no .*nvidia5", "built for"]
        if "gfx" in report["targets"]:
            causes[-1] = "hip|hide"
        for missing, cause in zip(report["missing"], causes, strict=True):
            self.assertRegex(missing["cause"], cause)


class Check(CommandTest):
    def test_every_family_passes_and_the_rates_are_measured(self) -> None:
        (device,) = self.report("check", "--device", "sycl0")["devices"]
        self.assertGreaterEqual(len(device["checks"]), 20)
        for check in device["checks"]:
            self.assertLessEqual(check["error"], check["tolerance"], check["name"])
        self.assertTrue(0.1 < device["bandwidth_gb_s"] < 50_000)
        self.assertTrue(1e-4 < device["matrix_tflop_s"] < 10_000)

    def test_an_unknown_device_is_named(self) -> None:
        self.assertIn("no device SYCL99", self.sickle("check", "--device", "SYCL99", status=1).stderr)


class Exec(CommandTest):
    def test_the_command_keeps_its_arguments_and_status(self) -> None:
        words = ["[a, b]", "", "--help", "--", "$HOME", "it's"]
        script = self.write("script", "#!/bin/sh\nprintf '%s\\n' \"$@\"\nexit 7\n")
        result = self.sickle("exec", "--ggml", LLAMA.parents[1], "--", script, *words, status=7)
        self.assertEqual(result.stdout.splitlines(), words)

    def test_what_cannot_run_has_a_shells_status(self) -> None:
        self.sickle("exec", "--", "no-such-program", status=127)
        self.sickle("exec", "--", self.write("text", "", mode=0o644), status=126)
        self.assertIn("--ggml", self.sickle("exec", "--", "true", status=125).stderr)

    def test_it_finds_the_ggml_behind_a_prefix_or_a_script(self) -> None:
        script = self.write("bin/wrapper", f'#!/bin/sh\nexec "{LLAMA}" "$@"\n')
        (self.folder / "lib").symlink_to(LLAMA.parents[1] / "lib")
        commands: list[list[str | Path]] = [["nice", "-n", "1", LLAMA], [script]]
        for command in commands:
            self.assertIn("SYCL0:", self.sickle("exec", "--", *command, "--list-devices").stdout)

    def test_a_host_with_linked_backends_is_asked_for_the_devices(self) -> None:
        command: list[str | Path] = ["exec", "--ggml", LLAMA.parents[1], "--", "printenv", "LLAMA_ARG_DEVICE"]
        self.assertRegex(self.sickle(*command, SICKLE_VIRTUAL_DEVICES="2").stdout, "^SYCL0,SYCL1")
        self.assertEqual(self.sickle(*command, LLAMA_ARG_DEVICE="SYCL1").stdout, "SYCL1\n")

    def test_another_backend_for_the_same_card_is_hidden(self) -> None:
        shutil.copy(PLUGIN, self.folder / "libggml-cuda.so")  # hosts load what lies in the current folder
        for exclusive, count in ({}, 1), ({"SICKLE_EXCLUSIVE": "off"}, 2):
            variables = {"LD_LIBRARY_PATH": str(PLUGIN.parent), "LLAMA_ARG_DEVICE": "none", **exclusive}
            listing = self.sickle("exec", "--", LLAMA, "--list-devices", status=0, **variables).stdout
            self.assertEqual(listing.count("SYCL0:"), count, listing)

    def test_other_headers_of_the_same_release_get_their_own_plugin(self) -> None:
        self.write("lib/libggml-base.so", f"\0{PLUGIN.with_suffix('.release').read_text()}\0")
        command: list[str | Path] = ["exec", "--ggml", self.folder, "--", "printenv", "GGML_BACKEND_PATH"]
        self.assertEqual(self.sickle(*command).stdout, f"{PLUGIN.resolve()}\n")
        self.write("include/ggml-backend.h", "// A week later.")
        self.assertIn("no compiler", self.sickle(*command, status=125, CXX="absent++").stderr)

    @unittest.skipUnless(os.geteuid() == 0, "only root can give a folder away")
    def test_a_strangers_source_tree_is_used_only_if_it_is_named(self) -> None:
        self.write("host/libggml-base.so", "\0".join(["", "7.7.7", ""]))
        self.write("ggml/src/ggml-backend-impl.h", "")
        self.write("ggml/CMakeLists.txt", "".join(f"set(GGML_VERSION_{n} 7)\n" for n in ("MAJOR", "MINOR", "PATCH")))
        command: list[str | Path] = ["plugin", "--ggml", self.folder / "host"]
        self.assertIn("no compiler", self.sickle(*command, status=1, CXX="absent++").stderr)
        os.chown(self.folder / "ggml", 12345, -1)
        self.assertIn("no headers", self.sickle(*command, status=1, CXX="absent++").stderr)
        self.assertIn("no compiler", self.sickle(*command, "--source", self.folder, status=1, CXX="absent++").stderr)

    def test_what_keeps_a_plugin_from_being_built_is_named(self) -> None:
        def complaint(*options: str | Path, **variables: str) -> str:
            variables["XDG_CACHE_HOME"] = str(self.folder / "cache")
            return self.sickle("plugin", "--ggml", self.folder, *options, status=1, **variables).stderr

        self.assertIn("there is no libggml-base.so", complaint())
        self.write("lib/libggml-base.so.7", "\0".join(["...", "7.8.9", ""]))
        self.assertIn("ggml 7.8.9, and no headers", complaint())
        self.assertIn("no source tree", complaint("--source", self.folder))
        self.write("tree/ggml/src/ggml-backend-impl.h", "")
        self.write(
            "tree/ggml/CMakeLists.txt", "".join(f"set(GGML_VERSION_{n} 1)\n" for n in ("MAJOR", "MINOR", "PATCH"))
        )
        self.assertIn("holds ggml 1.1.1, but the host has ggml 7.8.9", complaint("--source", self.folder / "tree"))
        self.write("include/ggml-backend.h", "")
        self.assertIn("no compiler absent++", complaint(CXX="absent++"))
        self.assertIn("out of luck", complaint(CXX=str(self.write("c++", "#!/bin/sh\necho out of luck\nexit 1\n"))))
        self.assertEqual(list((self.folder / "cache/sickle/plugins").iterdir()), [])
