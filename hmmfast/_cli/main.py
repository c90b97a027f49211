"""Run a subcommand, and turn whatever stops it into one line and an exit status."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from hmmfast._cli.arguments import parser
from hmmfast._cli.messages import CommandError, say

_EXTRA = ("conllu", "dnaio", "matplotlib", "pyarrow", "tqdm")


def main(argv: Sequence[str] | None = None) -> int:
    """The entry point; returns the exit status."""
    args = parser().parse_args(argv)
    # As on Ctrl-C, unwinding removes an unfinished output.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        importlib.import_module(f"hmmfast._cli.{args.command}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (CommandError, ValueError, OSError, MemoryError, ImportError) as error:
        say(f"error: {_explain(error)}")
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, ImportError) and (name := str(error.name).split(".")[0]) in _EXTRA:
        return f'this needs {name}; install it with: pip install "hmmfast[cli]"'
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return str(error)
