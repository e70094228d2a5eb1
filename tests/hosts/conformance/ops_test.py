"""ggml's own tests of ops and of their gradients."""

import os
import re
import subprocess
import unittest

from bench.hosts import HostError, last_lines
from tests.model.backends import SICKLE

# The grad mode runs a graph at least twice for each input value, so the ops with large cases get their smaller ones.
# The other cases left out abort or fail on ggml's CPU backend too: see docs/hosts.md.
GRADIENTS = {
    "ABS,SGN,NEG,STEP,RELU,SILU,SOFTPLUS,SWIGLU": r"ne_a=\[128,2,2,2\]",
    "ADD,SQR,SQRT,LOG,SIN,COS": "",
    "GET_ROWS,REPEAT,DUP,CONT,ACC,DIAG_MASK_INF": "",
    "CPY": r"ne_src=\[1,2,3,4\]",
    "SET": "inplace=0",
    "SCALE": "bias=0.*inplace=0",
    "SUM,SUM_ROWS,MEAN,CROSS_ENTROPY_LOSS": r"ne=\[1[01],",
    "RMS_NORM": r"ne=\[33,.*eps=0.000001,inplace=0",
    "SOFT_MAX": r"ne=\[15,15,.*sinks=0.*inplace=0",
    "ROPE": r"ne_a=\[64,1,2,1\].*inplace=0",
    "MUL_MAT": r"type_a=f32,type_b=f32,m=16,n=(1|16),k=4,",
    "IM2COL": r"ne_input=\[20,2,2,1\]",
    "POOL_2D": "k0=3,k1=3,s0=2,s1=1",
}
WRONG_REFERENCE = "SUM(type=f32,ne=[33,256,1,1],permute=[1,0,2,3])"  # see docs/ops.md
PASSED = re.compile(r"\): .*OK")
# A case of the grad mode says OK as it starts, and again if it passes.
GRADIENT_PASSED = re.compile(r"(\(.*\)): .*OK.*\n +\w+\1: .*OK")


def run(*arguments: str, passed: re.Pattern[str]) -> tuple[int, set[str]]:
    """How many cases passed, and those that failed. The program's own count includes the cases that it did not run."""
    command = [str(SICKLE.programs / "test-backend-ops"), *arguments, "-b", SICKLE.device]
    result = subprocess.run(command, env=SICKLE.environment(), capture_output=True, text=True, check=False)
    if "tests passed" not in result.stdout:
        raise HostError(f"test-backend-ops stopped early:\n{last_lines(result.stdout + result.stderr)}")
    count, failed = len(passed.findall(result.stdout)), set(re.findall(r"(\w+\(\S*\)): .*FAIL", result.stdout))
    print(f"{' '.join(arguments)}: {count} passed, {len(failed)} failed")
    return count, failed


class Ops(unittest.TestCase):
    def test_results(self) -> None:
        count, failed = run("test", "-j", str(len(os.sched_getaffinity(0))), passed=PASSED)
        self.assertEqual(failed - {WRONG_REFERENCE}, set())
        self.assertGreater(count, 21000)

    def check_gradient(self, op: str, cases: str) -> None:
        """The inputs are unseeded and the error is relative, so on any backend a case fails now and then for a
        gradient that happens to be near zero. A wrong gradient fails in the next run too.
        """
        arguments = ("grad", "-o", op, "-p", cases)
        count, failed = run(*arguments, passed=GRADIENT_PASSED)
        if failed:
            count, failed_again = run(*arguments, passed=GRADIENT_PASSED)
            self.assertEqual(failed & failed_again, set())
        self.assertGreater(count, 0)

    def test_gradients(self) -> None:
        for ops, cases in GRADIENTS.items():
            for op in ops.split(","):
                with self.subTest(op):
                    self.check_gradient(op, cases)
