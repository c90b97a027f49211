"""The hardware and the versions that a run had, and the machine's multiply-add peak."""

import contextlib
import ctypes
import io
import platform
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import cpuinfo
import joblib
from adapters import PEERS
from measure import best_time

import hmmfast

CORES = joblib.cpu_count()
PACKAGES = {"numpy", "scipy", "scikit-learn", "jax", "torch", *PEERS.values()}


def multiply_add_peak() -> float:
    """Multiply-adds per second on all cores, with the widest vectors that this CPU has."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("peak.c"), Path(folder, "peak.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        loop = ctypes.CDLL(str(library)).multiply_adds
    loop.argtypes, loop.restype = [ctypes.c_long, ctypes.c_double, ctypes.c_double], ctypes.c_long
    with ThreadPoolExecutor(CORES) as pool:  # ctypes lets go of the GIL

        def on_all_cores() -> int:
            return sum(pool.map(lambda _: loop(10_000_000, 0.5, 0.5), range(CORES)))

        return on_all_cores() / best_time(on_all_cores, 0.5)


def describe() -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()) as config:
        hmmfast.show_config()
    return {
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "cores": CORES,
        "system": platform.platform(),
        "python": platform.python_version(),
        "hmmfast": "; ".join(" ".join(line.split()) for line in config.getvalue().splitlines()),
        "versions": {d.name: d.version for d in distributions() if d.name in PACKAGES},
    }
