"""The kernels for this CPU, and the number of threads that they may use."""

import importlib.util
import math
import operator
import os
from pathlib import Path
from typing import TYPE_CHECKING

from hmmfast import _process

# Asked before the kernels load OpenMP themselves. See _stay_on_one_thread.
_INHERITED_OPENMP = _process.may_have_inherited_openmp()
#: Asked first too, since with OMP_PROC_BIND set, loading OpenMP pins this thread to one core.
CORES_AT_START = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None

try:
    from hmmfast._kernels import cpu
except ImportError as error:
    raise ImportError(
        f"hmmfast in {Path(__file__).parent} has no compiled kernels. If that is a source "
        "checkout, install it with `pip install .` and start Python in another folder."
    ) from error

__version__ = "0.1.0"

_LEVELS = {"baseline": 1, "avx2": 3, "avx512": 4}
_DRIVER = "hmmfast._kernels.driver_"
AVAILABLE = tuple(
    name
    for name, level in _LEVELS.items()
    if level <= cpu.level() and importlib.util.find_spec(_DRIVER + name)
)
if not AVAILABLE:
    raise ImportError("this build of hmmfast has no kernels for this CPU; build them all")


def load_kernels(instruction_set: str) -> object:
    """Import the driver compiled for one instruction set."""
    if instruction_set not in AVAILABLE:
        known = instruction_set in _LEVELS
        reason = "this CPU or this build lacks it" if known else "there is no such set"
        raise ImportError(
            f"HMMFAST_ISA asks for {instruction_set!r}, but {reason}; "
            f"choose from {', '.join(AVAILABLE)}"
        )
    return importlib.import_module(_DRIVER + instruction_set)


if TYPE_CHECKING:
    from hmmfast._kernels import driver as kernels
else:
    kernels = load_kernels(os.environ.get("HMMFAST_ISA", "").lower() or AVAILABLE[-1])

__all__ = ["AVAILABLE", "__version__", "kernels", "load_kernels", "show_config", "thread_count"]


_IS_PINNED = CORES_AT_START is not None and os.sched_getaffinity(0) != CORES_AT_START
_QUOTA = _process.cpu_quota()
_may_start_threads = cpu.has_openmp() and not _INHERITED_OPENMP


def _stay_on_one_thread() -> None:
    # libgomp's pool does not survive a fork: the child would wait for its threads forever.
    global _may_start_threads
    _may_start_threads = False


os.register_at_fork(after_in_child=_stay_on_one_thread)


def check_n_threads(n_threads: int) -> None:
    """Refuse anything but a positive integer."""
    if not hasattr(n_threads, "__index__") or operator.index(n_threads) < 1:
        raise ValueError(f"n_threads must be a positive integer or None, not {n_threads!r}")


def thread_count(n_threads: int | None = None) -> int:
    """The threads that a large job runs on."""
    if not _may_start_threads:
        return 1
    if n_threads is not None:
        return n_threads
    cores = (
        math.inf
        if CORES_AT_START is None
        else len(CORES_AT_START if _IS_PINNED else os.sched_getaffinity(0))
    )
    return int(min(cpu.openmp_threads(), cores, _QUOTA))


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    print(f"hmmfast {__version__}")
    print(
        f"instruction set: {kernels.__name__.rpartition('_')[2]} "
        f"(available: {', '.join(AVAILABLE)})"
    )
    print(f"threads: {thread_count()}" + ("" if cpu.has_openmp() else " (built without OpenMP)"))
