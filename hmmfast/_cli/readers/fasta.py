"""FASTA and FASTQ, through dnaio."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

import dnaio
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli import chunks
from hmmfast._cli.chunks import Chunk
from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.files import Input, blamed
from hmmfast._cli.symbols import alphabet_of, refusal
from hmmfast._model.alphabet import UNKNOWN, Alphabet

_MOST_RECORDS = 2**15


class Records:
    """A file of named sequences of letters."""

    def __init__(self, path: Path, *, is_fastq: bool) -> None:
        self.path, self._is_fastq = path, is_fastq
        self.columns: list[str] = []

    def alphabet(self) -> Alphabet:
        """The alphabet that the letters suggest."""
        counts = np.zeros(256, np.int64)
        for block in self._letters("reading"):
            counts += np.bincount(block.rows[:, 0], minlength=256)
        letters = {chr(byte): int(counts[byte]) for byte in counts.nonzero()[0]}
        return alphabet_of(letters, is_fasta=True)

    def read(
        self, work: str, alphabet: Alphabet | None, *, counts: bool = False
    ) -> Iterator[Chunk]:
        """The records as symbols."""
        if alphabet is None:
            raise CommandError(self.path, "holds letters, which only a categorical model can emit")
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
        with blamed(self.path), Input(self.path, work) as file:
            for record in self._records(file):
                text = record.sequence
                if titles and (n_letters + len(text) > size or len(titles) == _MOST_RECORDS):
                    yield _block(titles, texts)
                    titles, texts, n_letters = [], [], 0
                    file.show_progress()
                if len(text) > size:
                    for start in range(0, len(text), size):
                        yield _block([record.name], [text[start : start + size]], start > 0)
                    file.show_progress()
                else:
                    titles.append(record.name)
                    texts.append(text)
                    n_letters += len(text)
            if titles:
                yield _block(titles, texts)

    def _records(self, file: Input) -> Iterator[dnaio.SequenceRecord]:
        stream = io.BufferedReader(file.stream, 2**16)
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        try:
            if self._is_fastq:
                yield from dnaio.FastqReader(stream)
            else:
                yield from dnaio.FastaReader(stream, sequence_class=_Record)
        except dnaio.FileFormatError as error:
            if error.line and self._is_fastq and self._is_blank_from(error.line // 4 * 4):
                return
            place = "" if error.line is None else f"line {error.line + 1}"
            raise CommandError(self.path, error.message, place) from None

    def _is_blank_from(self, first_line: int) -> bool:
        """dnaio takes empty lines at the end of a FASTQ file for half a record."""
        lines = enumerate(Input(self.path).text())
        return not any(line.strip() for n, line in lines if n >= first_line)


class _Record:
    """dnaio's own record refuses a title that isn't ASCII, and keeps spaces among the letters."""

    __slots__ = ("name", "sequence")

    def __init__(self, name: str, sequence: str, _: None) -> None:
        self.name, self.sequence = name, sequence.replace(" ", "")


def _block(titles: list[str], texts: list[str], continues: bool = False) -> Chunk:
    words = pc.utf8_split_whitespace(pc.utf8_ltrim_whitespace(pa.array(titles)), max_splits=1)
    letters = np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8)
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return Chunk(pc.list_element(words, 0), letters[:, None], lengths, continues)
