"""Reading a file that may be compressed with gzip, bzip2, xz or Zstandard."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

#: The errors of the decompressors that xopen chooses from, which share no base class.
_DAMAGE = ("EOFError", "BadGzipFile", "IsalError", "LZMAError", "ZstdError", "error")


@contextmanager
def decompressed(file: BinaryIO) -> Iterator[BinaryIO]:
    """What the file holds, whatever its name. Damage that is met in reading is a ValueError."""
    from xopen import xopen

    try:
        # A file opened by its number has no name, which xopen would trust over its content.
        with (
            open(file.fileno(), "rb", closefd=False) as nameless,
            xopen(nameless, "rb", threads=0) as stream,
        ):
            yield stream
    except Exception as error:
        is_bzip2 = type(error) is OSError and error.errno is None
        if is_bzip2 or type(error).__name__ in _DAMAGE:
            raise ValueError(f"it is damaged, or has been cut short ({error})") from None
        raise
