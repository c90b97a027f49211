"""The alphabet that a file's text suggests, and what to say of text outside an alphabet."""

import re
from collections import Counter
from collections.abc import Mapping

from hmmfast._cli.messages import listed
from hmmfast._model.alphabet import (
    AMINO_ACIDS,
    BASES,
    DOUBTFUL_AMINO_ACIDS,
    NO_VALUE,
    Alphabet,
    plain,
)


def alphabet_of(counts: Mapping[str, int], *, is_fasta: bool = False) -> Alphabet:
    """The alphabet of data that hold each text so many times."""
    seen, letters = set(), Counter[str]()
    for text, count in counts.items():
        if text not in NO_VALUE:
            seen.add(plain(text))
            letters[text.upper()] += count
    bases = set(letters) & set("ACGTU")
    n_bases = sum(letters[base] for base in bases)
    n_read = letters.total() - sum(letters[gap] for gap in "N-.")
    if (is_fasta or len(bases) >= 4) and n_bases > 0.9 * n_read:
        return Alphabet("ACGU" if letters["U"] > letters["T"] else BASES)
    is_protein = set(letters) - DOUBTFUL_AMINO_ACIDS <= set(AMINO_ACIDS)
    if is_fasta and is_protein and len(letters) > 10:
        return Alphabet(AMINO_ACIDS)
    if all(re.fullmatch(r"-?\d+", symbol) for symbol in seen):
        return Alphabet(sorted(seen, key=lambda symbol: (int(symbol), symbol)))
    return Alphabet(sorted(letters if is_fasta else seen))


def refusal(alphabet: Alphabet, text: str) -> str:
    """What to say of an unknown symbol."""
    return f"{text!r} is not in the alphabet ({listed(alphabet.symbols)})"
