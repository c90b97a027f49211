"""Run a subcommand, and turn whatever stops it into one line and an exit status."""

import codecs
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from hmmfast._cli.arguments import parser
from hmmfast._cli.messages import CommandError, say

_EXTRA = ("charset_normalizer", "dnaio", "matplotlib", "pyarrow", "tqdm")
_STOPS = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_IN_ASCII = str.maketrans({"→": "->", "…": "...", "−": "-", "–": "-", "×": "x", "±": "+/-"})


def command() -> int:
    """The entry point of a process that runs nothing but the command."""
    sys.meta_path.insert(0, _WithoutPandas())
    return main()


class _WithoutPandas:
    """Arrow imports pandas if it can, only to see whether a value is one of its objects."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command does without pandas", name=name)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return the exit status."""
    codecs.register_error("hmmfast.ascii", _in_ascii)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="hmmfast.ascii")
    args = parser().parse_args(argv)
    # As on Ctrl-C, unwinding removes an unfinished output. What nohup ignores stays ignored.
    previous = {
        stop: signal.signal(stop, lambda number, _: sys.exit(128 + number))
        for stop in _STOPS
        if signal.getsignal(stop) != signal.SIG_IGN
    }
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
        for stop, handler in previous.items():
            signal.signal(stop, handler)
    return 0


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """What to print for characters that the terminal's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _explain(error: Exception) -> str:
    if isinstance(error, ImportError) and (name := str(error.name).split(".")[0]) in _EXTRA:
        return f'this needs {name}; install it with: pip install "hmmfast[cli]"'
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return str(error)
