"""What the options and the model say of a CSV file's layout, which beats any guess."""

from argparse import Namespace
from typing import NamedTuple

from hmmfast._cli.readers.known import Known
from hmmfast._model.alphabet import Alphabet

_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Hints(NamedTuple):
    """Each is None or empty where nothing is known."""

    separator: str | None
    header: int | None
    decimal: str | None
    #: Names that the header must have, and names that it may have.
    required: set[str]
    optional: set[str]
    n_columns: int | None
    alphabet: Alphabet | None

    def is_named_by(self, row: list[str]) -> bool:
        """Whether the row has the names. 1, 2… may be the positions in a file with no header."""
        cells = set(map(folded, row))
        required = self.required - {str(n + 1) for n in range(len(row))}
        return required <= cells if required else bool(self.optional & cells)


def folded(name: str) -> str:
    """A column's name, as it is compared."""
    return name.strip().casefold()


def hints_from(args: Namespace, known: Known) -> Hints:
    """Gather them."""
    separator = args.separator and _SEPARATORS.get(args.separator.lower(), args.separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
        raise ValueError(f"--separator takes one ASCII character, tab or space, not {separator!r}")
    families = getattr(args, "emission", None)
    required = [
        *(args.columns or known.columns),
        *(families if isinstance(families, dict) else ()),
        *(args.time_column or ()),
        args.sequence_column,
        getattr(args, "by", None),
    ]

    def telling(names: list[str | None]) -> set[str]:
        alphabet = known.alphabet  # a name that is also a symbol marks no row as the header
        return {folded(n) for n in names if n and not (alphabet and alphabet.code(n) >= 0)}

    names = telling(required), telling([known.sequence_column, *known.time_column])
    return Hints(separator, args.header, args.decimal, *names, known.n_columns, known.alphabet)
