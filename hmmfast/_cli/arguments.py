"""The command's options."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from hmmfast._runtime import __version__

EMISSIONS = ("categorical", "gaussian", "gmm", "multinomial", "poisson")
_TABLE_OUT = "a .csv, .tsv or .parquet file (default: CSV on standard output)"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hmmfast: error: {message} (see {self.prog} --help)\n")


class _CommandLine(argparse.Action):
    """Takes all the remaining words, of which there must be one."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, words: Any, option: Any = None
    ) -> None:
        words = words[1:] if words[:1] == ["--"] else words
        if not words or not words[0]:
            parser.error("give a command to run, such as: hmmfast run python script.py")
        setattr(namespace, self.dest, words)


def _states(text: str) -> range:
    found = re.fullmatch(r"([1-9]\d*)(?:[-–](\d+))?", text)
    if not found or not (states := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a number like 3 nor a range like 2-6"
        )
    return states


def _at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} up")
        return int(text)

    return whole_number


def _starts(text: str) -> int | str:
    return text if text == "auto" else _at_least(1)(text)


def _data_command(commands: Any, name: str, summary: str) -> Callable[..., Any]:
    """A subcommand that reads sequences. Returns the function that adds its own options."""
    command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
    command.add_argument(
        "data", type=Path, metavar="DATA",
        help="a CSV, TSV, Parquet, .npy, FASTA or FASTQ file, gzipped or not",
    )  # fmt: skip
    tables = command.add_argument_group("reading a table, which has one row per step")
    tables.add_argument(
        "--columns", type=lambda text: text.split(","), metavar="A,B",
        help="the observations (default: the model's, or all that aren't indices or labels)",
    )  # fmt: skip
    grouping = tables.add_mutually_exclusive_group()
    grouping.add_argument(
        "--sequence-column", metavar="NAME",
        help="names each row's sequence (default: a column such as id or seq whose values repeat)",
    )  # fmt: skip
    grouping.add_argument("--one-sequence", action="store_true", help="all rows are one sequence")
    tables.add_argument("--time-column", type=lambda text: text.split(","), metavar="NAME")
    tables.add_argument("--separator", metavar="CHAR", help="between cells: also tab or space")
    command.add_argument("--encoding", metavar="NAME", help="of a text file, such as cp1251")
    tables.add_argument(
        "--decimal",
        choices=("point", "comma"),
        help="the decimal mark, where a file leaves it open",
    )
    tables.add_argument(
        "--header", type=_at_least(0), metavar="ROW",
        help="the row of column names, or 0 for none, where a file leaves it open",
    )  # fmt: skip
    tables.add_argument(
        "--blank-rows", choices=("missing", "skip"),
        help="whether a blank row is a step with no observation, where a file leaves it open",
    )  # fmt: skip
    add: Callable[..., Any] = command.add_argument
    return add


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    top = _Parser(prog="hmmfast", description="Fit and apply hidden Markov models.")
    top.add_argument("--version", action="version", version=f"hmmfast {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    model_file: dict[str, Any] = {"type": Path, "metavar": "MODEL.json"}
    out_file: dict[str, Any] = {"type": Path, "metavar": "OUT"}

    add = _data_command(commands, "fit", "train a model")
    add("--states", type=_states, required=True, metavar="K", help="such as 3; or 2-6, by BIC")
    add("-o", "--output", required=True, help="where to save the model", **model_file)
    add("--emission", type=str.lower, choices=EMISSIONS, help="default: chosen from the data")
    add(
        "--covariance", choices=("full", "diag", "tied", "spherical"),
        help="for gaussian and gmm (default: full, or diag where rows are too few)",
    )  # fmt: skip
    add("--mixtures", type=_at_least(1), default=2, metavar="C", help="for gmm (default: 2)")
    add("--starts", type=_starts, default="auto", metavar="N", help="of EM (default: auto)")
    add("--seed", type=_at_least(0), default=0, metavar="S", help="of the starts (default: 0)")

    add = _data_command(commands, "score", "write each sequence's log-likelihood")
    add("-m", "--model", required=True, action="append", help="repeat to compare", **model_file)
    add("-o", "--output", help=_TABLE_OUT, **out_file)

    add = _data_command(commands, "decode", "write the runs of the likeliest states")
    add("-m", "--model", required=True, action="append", help="the model", **model_file)
    add("-o", "--output", help=f"a .bed file, or {_TABLE_OUT}", **out_file)
    add("--plot", type=Path, metavar="FILE.png", help="draw the first sequences with their states")

    summary = "tag parts of speech, or train a tagger"
    tag = commands.add_parser("tag", help=summary, description=summary.capitalize() + ".")
    add = tag.add_argument
    add("data", type=Path, metavar="DATA", help="CoNLL-U, or text with one sentence per line")
    either = tag.add_mutually_exclusive_group(required=True)
    either.add_argument("--train", action="store_true", help="learn from CoNLL-U, and save to -o")
    either.add_argument("-m", "--model", help="the tagger", **model_file)
    add("-o", "--output", help=f"a .conllu file, or {_TABLE_OUT}", **out_file)
    add("--encoding", metavar="NAME", help="of DATA, such as cp1251")
    add("--tags", choices=("upos", "xpos"), default="upos", help="CoNLL-U's field (default: upos)")

    summary = "describe a model, or this installation"
    info = commands.add_parser("info", help=summary, description=summary.capitalize() + ".")
    info.add_argument("model", nargs="?", **model_file)

    summary = "run a command whose Python processes get hmmfast when they import hmmlearn"
    add = commands.add_parser(
        "run", help=summary, description=f"R{summary[1:]}.",
        usage="%(prog)s [-h] [--like-hmmlearn] COMMAND...",
    ).add_argument  # fmt: skip
    add("--like-hmmlearn", action="store_true", help="make hmmlearn's own fit the default")
    add(
        "words", nargs=argparse.REMAINDER, action=_CommandLine, metavar="COMMAND",
        help="a program and its arguments, such as: python script.py",
    )  # fmt: skip
    return top
