"""The programs and the plugin that CTest names. Sickle takes a GPU if there is one, and else the SYCL CPU device."""

import os
from pathlib import Path

from bench.hosts import Backend

os.environ.setdefault("ONEAPI_DEVICE_SELECTOR", "*:gpu;*:cpu")
CPU = Backend(Path(os.environ["SICKLE_TEST_HOSTS"]), timeout=600)
PLUGIN = Path(os.environ["SICKLE_TEST_PLUGIN"])
