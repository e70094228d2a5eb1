"""The backends that CTest's environment names. Sickle takes a GPU if there is one, and else the SYCL CPU device."""

import os
from pathlib import Path

from bench.hosts import Backend

os.environ.setdefault("ONEAPI_DEVICE_SELECTOR", "*:gpu;*:cpu")
CPU = Backend(Path(os.environ["SICKLE_TEST_HOSTS"]), timeout=600)
SICKLE = CPU.select(os.environ["SICKLE_TEST_PLUGIN"])
