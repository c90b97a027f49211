"""Choosing the reader for a file."""

import re
from argparse import Namespace

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.binary import NpyFile, ParquetFiles
from hmmfast._cli.readers.delimited import DelimitedFile
from hmmfast._cli.readers.fasta import Records
from hmmfast._cli.readers.files import STDIN, DataFile, bare_name
from hmmfast._cli.readers.hints import hints_from
from hmmfast._cli.readers.known import Known
from hmmfast._cli.readers.table import Table

Source = Records | Table

_RECORDS = re.compile(r"\.(fa|fas|fasta|fna|faa|ffn|fq|fastq)")
_FIRST_MARK = re.compile(r"(?:\s|#.*\n)*+(.?)")


def open_source(args: Namespace, known: Known) -> Source:
    """The reader for ``args.data``. A pipe is used up, so call this once."""
    hints = hints_from(args, known)
    if args.data != STDIN and args.data.is_dir():
        return Table(ParquetFiles(args.data), args, known)
    file = DataFile(args.data, args.encoding)
    path, suffix = file.path, bare_name(file.path).suffix.lower()
    with file.open() as (stream, _):
        start = stream.read(8)
    if not start:
        raise CommandError(path, "the file is empty")
    if start.startswith(b"PAR1") and suffix != ".csv":
        return Table(ParquetFiles(file), args, known)
    if start.startswith(b"\x93NUMPY"):
        return Table(NpyFile(file), args, known)
    if start.startswith(b"ARROW1"):
        raise CommandError(path, "is an Arrow or Feather file; save its table as Parquet")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CommandError(path, "is a workbook or an archive; save its table as CSV")
    with file.open() as (stream, _):
        mark = found[1] if (found := _FIRST_MARK.match(file.text(stream).read(4096))) else ""
    is_table = suffix in (".csv", ".tsv") or args.separator
    if _RECORDS.fullmatch(suffix) or (mark in (">", "@") and not is_table):
        if args.columns or args.sequence_column or args.one_sequence or args.time_column:
            raise CommandError(path, "is FASTA or FASTQ, which takes no options for tables")
        return Records(file, is_fastq=mark == "@")
    return Table(DelimitedFile(file, hints), args, known)
