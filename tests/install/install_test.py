"""A bundle and `make install`, as a user has them. tools/check_bundle.sh runs this, for the default GGML_ROOT."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import ClassVar

from tools.chat_model import models_folder, provide

HERE = Path(__file__).parent
TOOLCHAIN = Path(os.environ["CONDA_PREFIX"])
LLAMA = TOOLCHAIN / "bin/llama-completion"
CACHE = models_folder().parent


def run(*words: str | Path, environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != 0:
        raise AssertionError(f"{words} gave {result.returncode}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}")
    return result


class Install(unittest.TestCase):
    folder: ClassVar[Path]
    bundle: ClassVar[Path]
    bare: ClassVar[dict[str, str]]

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(suffix=" with spaces")))
        run("tar", "--extract", "--file", os.environ["SICKLE_TEST_BUNDLE"], "--directory", cls.folder)
        cls.bundle = cls.folder / "sickle"
        run(cls.bundle / "sickle", "add-cpu")
        # Plugins are built anew. The CPU device needs its add-on and the selector, and is spared its compiling.
        (cls.folder / "cache/sickle").mkdir(parents=True)
        (cls.folder / "cache/sickle/cpu").symlink_to(CACHE / "cpu")
        cls.bare = {
            "XDG_CACHE_HOME": str(cls.folder / "cache"),
            "ONEAPI_DEVICE_SELECTOR": "opencl:cpu",
            "SYCL_CACHE_PERSISTENT": "1",
            "SYCL_CACHE_DIR": str(CACHE / "kernels"),
        }

    def assert_answers(self, sickle: Path, llama: Path) -> str:
        options = ["--model", str(provide("q8_0")), "--ctx-size", "256", "--predict", "2", "--temp", "0", "-no-cnv"]
        prompt = ["--verbose", "--no-warmup", "--prompt", "The capital of France is"]
        result = run(sickle, "exec", "--", llama, *options, *prompt, environment=self.bare)
        self.assertIn("Paris", result.stdout)
        self.assertIn("SYCL0 model buffer size", result.stderr)
        return result.stderr

    def copy_of_host(self, program: Path, root: Path) -> Path:
        """With links to its libraries, and to nothing else of the toolchain's."""
        for name in "bin", "lib":
            (root / name).mkdir(parents=True)
        for library in re.findall(rf"=> ({re.escape(str(TOOLCHAIN))}/\S+)", run("ldd", program).stdout):
            (root / "lib" / Path(library).name).symlink_to(library)
        return Path(shutil.copy(program, root / "bin"))

    def assert_loads_beside_host(self, name: str, plugin: Path, *companions: Path) -> None:
        host = self.copy_of_host(TOOLCHAIN / "bin/llama-bench", self.folder / name)
        shutil.copy(plugin, host.parent)
        for companion in companions:
            (host.parent / companion.name).symlink_to(companion)
        self.assertIn("SYCL0:", run(host, "--list-devices", environment=self.bare).stdout)

    def test_the_bundle_is_small(self) -> None:
        self.assertLess(Path(os.environ["SICKLE_TEST_BUNDLE"]).stat().st_size, 35_000_000)

    def test_the_bundle_needs_only_what_every_system_has(self) -> None:
        elsewhere = r"libggml-base|libstdc\+\+|libgcc_s|libc|libm|libdl|librt|libpthread"
        for file in [self.bundle / "sickle", *self.bundle.glob("*.so*")]:
            with self.subTest(file.name):
                facts = run("x86_64-conda-linux-gnu-readelf", "--dynamic", file).stdout
                self.assertNotRegex(facts, r"PATH.*[\[:]/", "a fixed folder")
                for line in run("ldd", file).stdout.splitlines():
                    if "=>" in line and str(self.bundle) not in line:
                        self.assertRegex(line, rf"^\s({elsewhere})\.so")

    def test_the_bundle_has_licences(self) -> None:
        packages = {file.relative_to(self.bundle).parts[1] for file in self.bundle.glob("licenses/**/*.*")}
        packages |= {file.parent.name for file in self.bundle.glob("licenses/*/*") if file.is_file()}
        self.assertEqual(packages, {folder.name for folder in (self.bundle / "licenses").iterdir()})
        self.assertLessEqual({"sickle", "cli11", "nlohmann_json", "intel-sycl-rt"}, packages)

    def test_the_command_loads_nothing_of_the_toolchain(self) -> None:
        result = run(self.bundle / "sickle", "devices", environment={**self.bare, "LD_DEBUG": "libs"})
        self.assertIn("SYCL0: CPU", result.stdout)
        self.assertEqual([line for line in result.stderr.splitlines() if f"{TOOLCHAIN}/" in line], [])

    def test_the_bundle_runs_a_model_with_its_own_plugin(self) -> None:
        log = self.assert_answers(self.bundle / "sickle", self.copy_of_host(LLAMA, self.folder / "host"))
        self.assertNotIn("building the plugin", log)

    def test_the_bundle_works_beside_a_host(self) -> None:
        self.assert_loads_beside_host("beside", self.bundle / "libggml-sycl.so", self.bundle)

    def test_the_systems_compiler_builds_a_plugin_for_any_folder(self) -> None:
        built = run(self.bundle / "sickle", "plugin", "--", LLAMA, environment=self.bare).stdout
        self.assert_loads_beside_host("built", Path(built.strip()))

    def test_a_newer_release_is_built_for_once_from_its_source_tree(self) -> None:
        ggml = self.folder / "llama.cpp/ggml"
        llama = self.copy_of_host(LLAMA, ggml.parent / "build")
        base = ggml.parent / "build/lib/libggml-base.so.0"
        renumbered = base.read_bytes().replace(b"\x000.12.0\0", b"\x000.99.0\0")
        base.unlink()
        base.write_bytes(renumbered)
        shutil.copytree(HERE / "private_headers", ggml / "src")
        (ggml / "include").mkdir()
        for header in TOOLCHAIN.glob("include/gg*.h"):
            shutil.copy(header, ggml / "include")
        numbers = {"MAJOR": 0, "MINOR": 99, "PATCH": 0}
        (ggml / "CMakeLists.txt").write_text("".join(f"set(GGML_VERSION_{k} {v})\n" for k, v in numbers.items()))

        self.assertIn("building the plugin for ggml 0.99.0", self.assert_answers(self.bundle / "sickle", llama))
        shutil.rmtree(ggml)
        again = run(self.bundle / "sickle", "exec", "--", llama, "--list-devices", environment=self.bare)
        self.assertIn("SYCL0:", again.stdout)

    def test_a_program_links_the_plugin_through_cmake(self) -> None:
        build = self.folder / "program"
        # conda-forge's ggml needs a compiler as new as its own, for which CMake takes the toolchain for the system.
        options = ["-DCMAKE_CXX_COMPILER=icpx", f"-DCMAKE_BUILD_RPATH={TOOLCHAIN}/lib", "-G", "Ninja"]
        run("cmake", "-S", HERE / "program", "-B", build, f"-DCMAKE_PREFIX_PATH={self.bundle};{TOOLCHAIN}", *options)
        run("cmake", "--build", build)
        self.assertEqual(run(build / "program", environment=self.bare).stdout, "SYCL0\n")

    def test_an_install_outlives_its_clone(self) -> None:
        clone, prefix = self.folder / "clone", self.folder / "prefix"
        run("git", "clone", HERE.parents[1].resolve().as_uri(), clone)
        # The compiler's cache has these targets from `make test`.
        run("make", "-C", clone, "install", f"PREFIX={prefix}", "SICKLE_TARGETS=spir64")
        shutil.rmtree(clone)
        self.assert_answers(prefix / "bin/sickle", LLAMA)
        self.assert_loads_beside_host("installed", prefix / "lib/sickle/libggml-sycl.so")
