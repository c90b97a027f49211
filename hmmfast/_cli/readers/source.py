"""Choosing the reader for a file."""

import codecs
import re
from argparse import Namespace

from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers.binary import NpyFile, ParquetFile
from hmmfast._cli.readers.delimited import DelimitedFile
from hmmfast._cli.readers.fasta import Records
from hmmfast._cli.readers.files import bare_name, head
from hmmfast._cli.readers.known import Known
from hmmfast._cli.readers.table import Table

Source = Records | Table

_RECORDS = re.compile(r"\.(fa|fas|fasta|fna|faa|ffn|fq|fastq)")
_FIRST_MARK = re.compile(rb"(?:\s|#[^\r\n]*[\r\n])*+(.?)")


def open_source(args: Namespace, known: Known) -> Source:
    """The reader for ``args.data``."""
    path = args.data
    start = head(path, 4096).removeprefix(codecs.BOM_UTF8)
    suffix = bare_name(path).suffix.lower()
    if not start:
        raise CommandError(path, "the file is empty")
    if start.startswith(b"PAR1") and suffix != ".csv":
        return Table(ParquetFile(path), args, known)
    if start.startswith(b"\x93NUMPY"):
        return Table(NpyFile(path), args, known)
    if start.startswith(b"ARROW1"):
        raise CommandError(path, "is an Arrow or Feather file; save its table as Parquet")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CommandError(path, "is a workbook or an archive; save its table as CSV")
    mark = found[1] if (found := _FIRST_MARK.match(start)) else b""
    if _RECORDS.fullmatch(suffix) or (mark in (b">", b"@") and suffix not in (".csv", ".tsv")):
        if args.columns or args.sequence_column or args.one_sequence or args.time_column:
            raise CommandError(path, "is FASTA or FASTQ, which takes no options for tables")
        return Records(path, is_fastq=mark == b"@")
    named = [*(args.columns or known.columns), *filter(None, [args.sequence_column])]
    return Table(DelimitedFile(path, args.header, args.decimal, named), args, known)
