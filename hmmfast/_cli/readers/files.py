"""Opening an input, whatever it holds and however often."""

import codecs
import io
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from hmmfast._cli.messages import CommandError, progress, say
from hmmfast._model.decompressing import decompressed
from hmmfast._model.replacing import named_descriptor

STDIN = Path("-")
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
NOT_TEXT = "is not text in the expected encoding; pass --encoding, such as cp1252 or utf-16-le"
#: In order of preference, since nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE = 2**20


def bare_name(path: Path) -> Path:
    """The file's name as valid text, without any .gz or the like."""
    name = path.stem if path.suffix.lower() in COMPRESSED else path.name
    return Path(name.encode(errors="surrogateescape").decode(errors="replace"))


@contextmanager
def blamed(path: Path) -> Iterator[None]:
    """Put the file's name to what a library finds wrong with it."""
    try:
        yield
    except UnicodeError:
        raise CommandError(path, NOT_TEXT) from None
    except (OSError, ValueError, pa.ArrowException) as error:
        if getattr(error, "filename", None):
            raise
        raise CommandError(path, f"can't be read: {error}") from None


class DataFile:
    """An input that can be read again: what comes through a pipe is kept in a temporary file."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        #: The name that the user knows, and where the bytes are.
        self.path, self.location = Path("stdin") if path == STDIN else path, path
        if encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding)
            except LookupError:
                raise ValueError(f"--encoding {encoding!r} is unknown; try cp1252") from None
            self.encoding = codecs.lookup(encoding).name
        if path == STDIN and sys.stdin is None:
            raise CommandError(self.path, "is closed")
        if path == STDIN or named_descriptor(path) or not path.is_file():
            with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as pipe:
                self._keep(pipe)

    def _keep(self, stream: BinaryIO) -> None:
        folder = tempfile.TemporaryDirectory(prefix="hmmfast-")
        with blamed(self.path), Path(folder.name, "data").open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        self._folder, self.location = folder, Path(copy.name)

    def unpack(self) -> None:
        """Undo any compression at `location`, for a format that isn't read from front to back."""
        with self.open() as (stream, _):
            if not isinstance(getattr(stream, "raw", None), io.FileIO):
                self._keep(stream)

    @contextmanager
    def open(self, work: str | None = None) -> Iterator[tuple[BinaryIO, Callable[[], None]]]:
        """The bytes, and a function that moves a progress bar if the work has a name."""
        with blamed(self.path), self.location.open("rb", 0) as file, decompressed(file) as stream:
            size = os.fstat(file.fileno()).st_size
            with progress(work, size, "B", is_shown=work is not None) as bar:
                yield stream, lambda: bar.update(file.tell() - bar.n)

    @cached_property
    def encoding(self) -> str:
        """Judged from the start. Decoding is strict, so what doesn't fit further on is an error."""
        from charset_normalizer import from_bytes

        with self.open() as (stream, _):
            sample = bytearray(stream.read(_SAMPLE))
            while not sample[-1:].isascii() and (more := stream.read(2)):  # a whole last character
                sample += more
        matches = from_bytes(bytes(sample), cp_isolation=_ENCODINGS, threshold=math.inf)
        match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if match is None or "\0" in str(match):
            raise CommandError(self.path, NOT_TEXT)
        if match.encoding == "cp1252":
            say(f"{self.path} is read as Windows-1252; --encoding names another")
        name = codecs.lookup(match.encoding).name
        return "utf-8-sig" if name == "utf-8" and match.bom else name

    def text(self, stream: BinaryIO) -> io.TextIOWrapper:
        """The stream as text."""
        return io.TextIOWrapper(stream, "utf-8-sig" if self.encoding == "utf-8" else self.encoding)

    def as_utf8(self, stream: BinaryIO, edit: Callable[[str], str] = str) -> BinaryIO:
        """The stream for a parser that takes only UTF-8, with each line edited."""
        return io.BufferedReader(_Lines(self.text(stream), edit))


class _Lines(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper, edit: Callable[[str], str]) -> None:
        self._text, self._edit, self._ready = text, edit, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._ready.readinto(buffer):
            return size
        self._ready = io.BytesIO("".join(map(self._edit, self._text.readlines(2**18))).encode())
        return self._ready.readinto(buffer)
