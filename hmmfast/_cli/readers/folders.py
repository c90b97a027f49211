"""A table saved as a folder of Parquet files, as Spark, Dask, Polars and DuckDB write it."""

import re
from pathlib import Path
from urllib.parse import unquote

from hmmfast._cli.messages import CommandError

PARQUET = (".parquet", ".parq", ".pq")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def parquet_parts(folder: Path) -> list[Path]:
    """The files in the order of their names, in which part-2 comes before part-10."""
    if (folder / "_delta_log").exists():
        raise CommandError(folder, "is a Delta table, which keeps old rows; export it as Parquet")
    parts = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PARQUET and path.is_file()
        if not any(_is_hidden(name) for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise CommandError(folder, "is a folder with no .parquet files")
    return sorted(parts, key=_by_number)


def partition_keys(folder: Path, part: Path) -> dict[str, str | None]:
    """The cells that are kept in the names of subfolders, such as year=2024."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parent.parts if "=" in name)
    return {unquote(key): None if value == _NO_KEY else unquote(value) for key, value in pairs}


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _by_number(path: Path) -> tuple[list[str | int], Path]:
    pieces = re.split(r"(\d+)", path.as_posix())
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], path
