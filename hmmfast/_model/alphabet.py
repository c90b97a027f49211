"""The text of symbols: which number each stands for, and which mean "not observed"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

MISSING, UNKNOWN = -1, -2
#: What people and programs write in a cell that has no value.
NO_VALUE = ("", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>")
BASES, AMINO_ACIDS = "ACGT", "ACDEFGHIKLMNPQRSTVWY"
# IUPAC's codes for a letter that is in doubt, then gaps and stops.
_DOUBTFUL_BASES, DOUBTFUL_AMINO_ACIDS = set("NRYSWKMBDHVX-."), set("XBZJUO*-.")
_WHOLE = re.compile(r"(-?\d+)\.0+")


def plain(text: str) -> str:
    """One spelling for what looks the same. pandas writes 3 as 3.0 in a column that has gaps."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return found[1] if (found := _WHOLE.fullmatch(text)) else text


class Alphabet:
    """A model's symbols, in its order."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        self.dtype = np.int8 if len(symbols) < 128 else np.int32
        letters = {symbol.upper() for symbol in symbols}
        upper = dict.fromkeys((text.upper() for text in NO_VALUE), MISSING)
        if letters - _DOUBTFUL_BASES in (set(BASES), set("ACGU")):
            upper |= dict.fromkeys(_DOUBTFUL_BASES, MISSING)
            upper |= {base: n for n, s in enumerate(symbols) if s in "TUtu" for base in "TU"}
        elif letters - DOUBTFUL_AMINO_ACIDS == set(AMINO_ACIDS):
            upper |= dict.fromkeys(DOUBTFUL_AMINO_ACIDS, MISSING)
        elif self.symbols == list(map(str, range(len(symbols)))):
            upper["-1"] = MISSING  # as in the library's arrays
        spellings = Counter(plain(symbol).upper() for symbol in symbols)
        self._upper = upper | {
            key: n for n, s in enumerate(symbols) if spellings[key := plain(s).upper()] == 1
        }
        self._exact = {symbol: n for n, symbol in enumerate(symbols)}

    def code(self, text: str) -> int:
        """The symbol's number, MISSING or UNKNOWN. Case counts only between two of the symbols."""
        for spelling in text, plain(text):
            if spelling in self._exact:
                return self._exact[spelling]
        with suppress(ValueError):  # 07 and 7e0 are the symbol 7
            if (number := float(text)).is_integer() and str(int(number)) in self._exact:
                return self._exact[str(int(number))]
        return self._upper.get(plain(text).upper(), UNKNOWN)
