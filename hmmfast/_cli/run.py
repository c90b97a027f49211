"""``hmmfast run``: become a command whose Pythons get hmmfast for ``import hmmlearn``."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from hmmfast._cli.messages import CommandError, say
from hmmfast._runtime import CORES_AT_START

_STARTUP = Path(__file__).absolute().with_name("startup")


def _environment(like_hmmlearn: bool) -> dict[str, str]:
    if os.pathsep in str(_STARTUP):
        raise CommandError(_STARTUP, f"PYTHONPATH can't hold a folder with {os.pathsep!r} in it")
    # An empty entry would stand for the working folder.
    entries = path.split(os.pathsep) if (path := os.environ.get("PYTHONPATH")) else []
    entries = [str(_STARTUP), *(entry for entry in entries if entry != str(_STARTUP))]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(entries)}
    if like_hmmlearn:
        environment["HMMFAST_LIKE_HMMLEARN"] = "1"
    return environment


def _undo_start_up() -> None:
    """The command would inherit the signals that Python ignores, and OpenMP's pinning."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if CORES_AT_START and os.sched_getaffinity(0) != CORES_AT_START:
        os.sched_setaffinity(0, CORES_AT_START)


def run(args: argparse.Namespace) -> NoReturn:
    """Replace this process, so that signals and the exit status need no passing on."""
    program, environment = args.words[0], _environment(args.like_hmmlearn)
    _undo_start_up()
    try:
        os.execvpe(program, args.words, environment)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "command not found" if is_missing else error.strerror
        hint = f"; try: hmmfast run python {program}" if program.endswith(".py") else ""
        say(f"error: {program}: {cause}{hint}")
        sys.exit(127 if is_missing else 126)  # as a shell does
