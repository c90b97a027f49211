"""What Linux says about this process: its share of the cores, and whether it is a fork."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def may_have_inherited_openmp(process: Path = _PROCESS) -> bool:
    """Whether this is a forked child in which GNU's OpenMP is loaded already."""
    fields = _read(process / "stat").rpartition(")")[2].split()
    is_fork = len(fields) > 6 and int(fields[6]) & _FORKED_WITHOUT_EXEC
    return bool(is_fork) and "libgomp" in _read(process / "maps")


def _unescaped(field: str) -> Path:
    """A path in `mountinfo`, which writes white space in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field))


def _cgroups(process: Path) -> Iterator[Path]:
    """The folders of the process's cgroups for the CPU and of all above them, in both versions."""
    paths = {}
    for line in _read(process / "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(process / "mountinfo").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not source or source[0] not in paths:
            continue
        if source[0] == "cgroup" and "cpu" not in source[-1].split(","):
            continue
        # A container's mount shows only the part of the tree below its root.
        own, root, folder = paths[source[0]], _unescaped(mount[3]), _unescaped(mount[4])
        yield folder
        if own.is_relative_to(root) and ".." not in own.parts:
            for name in own.relative_to(root).parts:
                yield (folder := folder / name)


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join(_read(folder / name) for name in names).split())
        except ValueError:  # absent, empty, or "max"
            continue
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return math.inf


def cpu_quota(process: Path = _PROCESS) -> float:
    """The cores' worth of time that the strictest of the process's cgroups allows."""
    return min(map(_quota, _cgroups(process)), default=math.inf)
