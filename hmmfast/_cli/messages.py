"""What the command tells its user, all of it on standard error."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_LISTED = 12


class CommandError(Exception):
    """A fault in a file, with its place there if it has one, such as "row 7"."""

    def __init__(self, path: Path, cause: str, place: str = "") -> None:
        super().__init__(f"{path}, {place}: {cause}" if place else f"{path}: {cause}")


def say(message: str) -> None:
    """Print one line, over any progress bar."""
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase}hmmfast:", *message.strip().splitlines(), file=sys.stderr)


def listed(names: Iterable[str]) -> str:
    """The first few names, between commas."""
    names = list(names)
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def counted(number: int, noun: str) -> str:
    """Such as "1 state" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def progress(
    what: str | None, total: int, unit: str, delay: float = 0.5, *, is_shown: bool = True
) -> Any:
    """A bar that appears on a terminal once the work has lasted `delay` seconds."""
    if not (is_shown and sys.stderr.isatty()):
        return _NoBar()
    from tqdm import tqdm

    settings = {"delay": delay, "leave": False, "miniters": 0, "smoothing": 0}
    return tqdm(desc=what, total=total, unit=unit, unit_scale=total >= 1000, **settings)


class _NoBar:
    """Saves importing tqdm only to disable it."""

    n = 0

    def _ignore(self, *_: Any) -> None:
        pass

    update = set_description = close = __exit__ = _ignore

    def __enter__(self) -> "_NoBar":
        return self
