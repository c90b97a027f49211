"""Writing a file whole or not at all."""

import io
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

FilePath = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})")
_MOST_LINKS = 40


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is complete and on disk.

    A pipe, a device or a descriptor such as /dev/stdout stays in its place, and is appended to.
    """
    descriptor = named_descriptor(path)
    if descriptor or (Path(path).exists() and not Path(path).is_file()):
        stream: FilePath | int = path
        if descriptor and descriptor["process"] in (None, str(os.getpid())):
            stream = int(descriptor["number"])  # opened anew, it would have a position of its own
            if stream == 1 and sys.stdout:
                sys.stdout.flush()
        with io.BufferedWriter(_File(stream, "a", path)) as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    file = io.BufferedWriter(_File(draft, "x", path))
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def named_descriptor(path: FilePath) -> re.Match[str] | None:
    """The process and the number of the open file that the path stands for, if it does."""
    link = Path(path)
    for _ in range(_MOST_LINKS):  # one at a time: the last leads on to the open file's own name
        link = Path(os.path.realpath(link.parent), link.name)
        if (found := _DESCRIPTOR.fullmatch(str(link))) or not link.is_symlink():
            return found
        link = link.parent / link.readlink()
    return None


class _File(io.FileIO):
    """A file whose errors, such as a full disk, carry the name that the user knows it by."""

    def __init__(self, file: FilePath | int, mode: str, known_as: FilePath) -> None:
        self._known_as = os.fspath(known_as)
        self._naming(super().__init__, file, mode, not isinstance(file, int))

    def write(self, data: Any) -> int:
        return int(self._naming(super().write, data))

    def _naming(self, method: Any, *args: Any) -> Any:
        try:
            return method(*args)
        except OSError as error:
            error.filename = self._known_as
            raise
