"""The command's options."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from hmmfast._inference.chain import MAX_STATES
from hmmfast._runtime import __version__

_ENCODING = "of text that is not UTF-8, UTF-16 or Windows-1252, such as cp1251"
_TABLE_OUT = "a .csv, .tsv or .parquet file (default: CSV on standard output)"

_EXAMPLES = {
    "fit": [
        "returns.csv --states 2-6 -o regimes.json",
        "elk.csv --states 2 --sequence-column ID --emission step=gamma,angle=vonmises -o elk.json",
        "sensors.parquet --states 3 --by machine --time-column date -o models",
    ],
    "score": [
        "returns.csv -m regimes.json",
        "reads.fastq.gz -m host.json -m phage.json -o scores.parquet",
    ],
    "decode": [
        "returns.csv -m regimes.json --time-column date --plot regimes.png",
        "sensors.csv -m pump.json --steps --filtered -o alarms.csv",
        "bins.tsv -m copies.json --time-column start,end -o segments.bed",
    ],
    "tag": ["treebank.conllu --train -o tagger.json", "story.txt -m tagger.json -o story.conllu"],
    "info": ["regimes.json", ""],
    "run": ["python analysis.py --jobs 8", "--like-hmmlearn make figures"],
}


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
    if states[-1] > MAX_STATES:
        raise argparse.ArgumentTypeError(f"a model has at most {MAX_STATES:,} states")
    return states


def _time_column(text: str) -> list[str]:
    if text.strip().lower() in ("", "none"):
        return []
    if len(names := text.split(",")) > 2:
        raise argparse.ArgumentTypeError(f"{text!r} is neither one column nor START,END")
    return names


def _emission(text: str) -> Any:
    from hmmfast._cli import families  # which only a fit needs

    return families.parse(text)


def _at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} up")
        return int(text)

    return whole_number


def _starts(text: str) -> int | str:
    return text if text == "auto" else _at_least(1)(text)


def _command(commands: Any, name: str, summary: str, **more: Any) -> Any:
    examples = (f"  hmmfast {name} {line}".rstrip() for line in _EXAMPLES[name])
    return commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="\n".join(["examples:", *examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter, **more,
    )  # fmt: skip


def _data_command(commands: Any, name: str, summary: str) -> Callable[..., Any]:
    """A subcommand that reads sequences. Returns the function that adds its own options."""
    command = _command(commands, name, summary)
    command.add_argument(
        "data", type=Path, metavar="DATA",
        help="a CSV, TSV, Parquet, .npy, FASTA or FASTQ file, compressed or not; or - for a pipe",
    )  # fmt: skip
    command.add_argument("--encoding", metavar="NAME", help=_ENCODING)
    tables = command.add_argument_group("reading a table, which has one row per step")
    tables.add_argument(
        "--columns", type=lambda text: text.split(","), metavar="A,B",
        help="the observations (default: the model's, or all that aren't indices or labels)",
    )  # fmt: skip
    grouping = tables.add_mutually_exclusive_group()
    grouping.add_argument(
        "--sequence-column", metavar="NAME",
        help="names each row's sequence (default: the model's, or a column such as id)",
    )  # fmt: skip
    grouping.add_argument("--one-sequence", action="store_true", help="all rows are one sequence")
    tables.add_argument(
        "--time-column", type=_time_column, metavar="NAME",
        help="orders the rows and labels the results; START,END for intervals; none for the "
        "file's order (default: the model's, or a column such as date)",
    )  # fmt: skip
    tables.add_argument(
        "--separator", metavar="CHAR", help="between cells, or tab or space (default: as found)"
    )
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
    examples = (f"  hmmfast {name} {_EXAMPLES[name][0]}" for name in ("fit", "info", "decode"))
    top = _Parser(
        prog="hmmfast", description="Fit and apply hidden Markov models.",
        epilog="\n".join(["examples:", *examples]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )  # fmt: skip
    top.add_argument("--version", action="version", version=f"hmmfast {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    model_file: dict[str, Any] = {"type": Path, "metavar": "MODEL.json"}
    out_file: dict[str, Any] = {"type": Path, "metavar": "OUT"}

    add = _data_command(commands, "fit", "train a model")
    add("--states", type=_states, required=True, metavar="K", help="such as 3; or 2-6, by BIC")
    add("-o", "--output", required=True, help="where to save the model", **model_file)
    add("--by", metavar="COLUMN", help="fit one model per value, into the folder that -o names")
    add(
        "--emission", type=_emission, metavar="FAMILY",
        help="such as gaussian, gmm, poisson, categorical, gamma, studentt, binomial:20 or "
        "zero-inflated-poisson; or COLUMN=FAMILY,... (default: chosen from the data)",
    )  # fmt: skip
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

    add = _data_command(commands, "decode", "write the likeliest states, as runs or step by step")
    add("-m", "--model", required=True, action="append", help="the model", **model_file)
    add("-o", "--output", help=f"a .bed file, or {_TABLE_OUT}", **out_file)
    add("--steps", action="store_true", help="one row per step, with probabilities and its score")
    add("--filtered", action="store_true", help="as --steps, but from the rows up to each alone")
    add("--plot", type=Path, metavar="FILE.png", help="draw the first sequences with their states")

    tag = _command(commands, "tag", "tag parts of speech, or train a tagger")
    add = tag.add_argument
    add("data", type=Path, metavar="DATA", help="CoNLL-U, or text with one sentence per line")
    either = tag.add_mutually_exclusive_group(required=True)
    either.add_argument("--train", action="store_true", help="learn from CoNLL-U, and save to -o")
    either.add_argument("-m", "--model", help="the tagger", **model_file)
    add("-o", "--output", help=f"a .conllu file, or {_TABLE_OUT}", **out_file)
    add("--encoding", metavar="NAME", help=_ENCODING)
    add("--tags", choices=("upos", "xpos"), default="upos", help="CoNLL-U's field (default: upos)")

    info = _command(commands, "info", "describe a model, or this installation")
    info.add_argument("model", nargs="?", **model_file)

    summary = "run a command whose Python processes get hmmfast when they import hmmlearn"
    usage = "%(prog)s [-h] [--like-hmmlearn] COMMAND..."
    add = _command(commands, "run", summary, usage=usage).add_argument
    add("--like-hmmlearn", action="store_true", help="make hmmlearn's own fit the default")
    add(
        "words", nargs=argparse.REMAINDER, action=_CommandLine, metavar="COMMAND",
        help="a program and its arguments, such as: python script.py",
    )  # fmt: skip
    return top
