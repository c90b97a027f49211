"""A temporary file for what is too large to hold."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any


class Spool:
    """Objects by their places in a file that has no name, and so holds only what `put` wrote."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, item: Any) -> int:
        place = self._file.seek(0, 2)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return place

    def get(self, place: int) -> Any:
        self._file.seek(place)
        return pickle.load(self._file)


@contextmanager
def new_spool() -> Iterator[Spool]:
    with tempfile.TemporaryFile() as file:
        yield Spool(file)
