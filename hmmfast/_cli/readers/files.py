"""Opening an input, whatever it holds."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from hmmfast._cli.messages import CommandError, progress

_GZIP = b"\x1f\x8b"
NOT_TEXT = "is not UTF-8 text; save it as UTF-8"


def is_gzipped(path: Path) -> bool:
    """Whether the file is compressed, whatever its name."""
    if path.exists() and not path.is_file():
        raise CommandError(path, "must be a file, not a folder or a pipe")
    with path.open("rb") as file:
        return file.read(2) == _GZIP


def bare_name(path: Path) -> Path:
    """The file's name without any .gz."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Put the file's name to what a library finds wrong with it."""
    try:
        yield
    except UnicodeError:
        raise CommandError(path, NOT_TEXT) from None
    except (OSError, ValueError, EOFError, zlib.error, pa.ArrowException) as error:
        if getattr(error, "filename", None):
            raise
        raise CommandError(path, f"can't be read: {error}") from None


class Input:
    """A file's bytes, decompressed, with a progress bar if the work has a name."""

    def __init__(self, path: Path, work: str | None = None) -> None:
        compression = "gzip" if is_gzipped(path) else None
        self._file = pa.OSFile(str(path))
        self.stream = pa.input_stream(self._file, compression=compression)
        self._bar = None if work is None else progress(work, self._file.size(), "B")

    def text(self) -> io.TextIOWrapper:
        """The stream as text."""
        return io.TextIOWrapper(self.stream, encoding="utf-8-sig")

    def show_progress(self) -> None:
        """Move the bar to where the reading is."""
        if self._bar is not None and not self._file.closed:
            self._bar.update(self._file.tell() - self._bar.n)

    def __enter__(self) -> "Input":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()


def head(path: Path, size: int) -> bytes:
    """The first bytes."""
    with blamed(path):
        return bytes(Input(path).stream.read(size))
