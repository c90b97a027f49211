"""FASTA and FASTQ."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli import chunks
from hmmfast._cli.chunks import Chunk
from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.files import DataFile
from hmmfast._cli.symbols import alphabet_of, refusal
from hmmfast._model.alphabet import UNKNOWN, Alphabet

_MAX_RECORDS = 2**15


class Records:
    """A file of named sequences of letters."""

    def __init__(self, file: DataFile, *, is_fastq: bool) -> None:
        self.path, self._file = file.path, file
        self._records = self._fastq if is_fastq else self._fasta
        self.columns: list[str] = []

    def alphabet(self) -> Alphabet:
        """The alphabet that the letters suggest."""
        counts = np.zeros(256, np.int64)
        for block in self._letters("reading"):
            counts += np.bincount(block.rows[:, 0], minlength=256)
        letters = {chr(byte): int(counts[byte]) for byte in counts.nonzero()[0]}
        return alphabet_of(letters, is_fasta=True)

    def read(self, work: str, alphabet: Alphabet) -> Iterator[Chunk]:
        """The records as symbols."""
        codes = np.array([alphabet.code(chr(byte)) for byte in range(256)], alphabet.dtype)
        n_before = 0  # the letters of the block's first record that came in earlier blocks
        for block in self._letters(work):
            n_before = n_before if block.continues else 0
            if codes.itemsize == 1:  # several times faster than indexing
                translated = block.rows.tobytes().translate(codes.tobytes())
                symbols = np.frombuffer(translated, codes.dtype)[:, None]
            else:
                symbols = codes[block.rows]
            if symbols.min(initial=0) == UNKNOWN:
                row = symbols.argmin()
                n = int(block.lengths.cumsum().searchsorted(row, side="right"))
                position = n_before + row - block.lengths[:n].sum() + 1
                place = f"record {block.names[n].as_py()!r}, letter {position}"
                raise CommandError(self.path, refusal(alphabet, chr(block.rows[row, 0])), place)
            n_before += len(symbols)
            yield Chunk(block.names, symbols, block.lengths, block.continues)

    def _letters(self, work: str) -> Iterator[Chunk]:
        """The records as bytes: short ones together, and a long one cut up."""
        size = chunks.BLOCK_VALUES
        titles: list[str] = []
        texts: list[str] = []
        n_letters = 0
        with self._file.open(work) as (stream, show_progress):
            for title, text in self._records(stream):
                if titles and (n_letters + len(text) > size or len(titles) == _MAX_RECORDS):
                    yield _block(titles, texts)
                    titles, texts, n_letters = [], [], 0
                    show_progress()
                if len(text) > size:
                    for start in range(0, len(text), size):
                        yield _block([title], [text[start : start + size]], start > 0)
                    show_progress()
                else:
                    titles.append(title)
                    texts.append(text)
                    n_letters += len(text)
            if titles:
                yield _block(titles, texts)

    def _fasta(self, stream: BinaryIO) -> Iterator[tuple[str, str]]:
        """dnaio's reader would decode the titles by the locale."""
        title, lines = None, list[str]()
        for number, line in enumerate(map(str.strip, self._file.text(stream)), 1):
            if not line or line[0] in "#;":
                continue
            if line[0] == ">":
                if title is not None:
                    yield title, "".join(lines).replace(" ", "")
                title, lines = line[1:], []
            elif title is None:
                cause = f"{line[:40]!r} is no title, which starts with '>'"
                raise CommandError(self.path, cause, f"line {number}")
            else:
                lines.append(line)
        if title is not None:
            yield title, "".join(lines).replace(" ", "")

    def _fastq(self, stream: BinaryIO) -> Iterator[tuple[str, str]]:
        import dnaio

        stream = stream if self._file.encoding == "utf-8" else self._file.as_utf8(stream)
        try:
            for record in dnaio.FastqReader(stream):
                yield record.name, record.sequence
        except dnaio.FileFormatError as error:
            if error.line is None:
                raise CommandError(self.path, error.message) from None
            with self._file.open() as (again, _):
                lines = map(str.strip, self._file.text(again))
                own = list(itertools.islice(lines, first := error.line // 4 * 4, first + 4))
                if not any(own) and not any(lines):
                    return  # dnaio takes empty lines at the end for half a record
            cause = error.message
            if own[0].startswith("@") and "".join(own[2:3]).isalpha():
                cause = "this record is wrapped; give each four lines, as `seqtk seq -l0` does"
            raise CommandError(self.path, cause, f"line {error.line + 1}") from None


def _block(titles: list[str], texts: list[str], continues: bool = False) -> Chunk:
    words = pc.utf8_split_whitespace(pc.utf8_ltrim_whitespace(pa.array(titles)), max_splits=1)
    letters = np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8)
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return Chunk(pc.list_element(words, 0), letters[:, None], lengths, continues)
