"""Two hidden states, told nothing about English, sort its letters into vowels and consonants.

The text is the language reference that ships with Python for `help()`.
"""

import re
import string
import time
from pydoc_data.topics import topics

import numpy as np

import hmmfast
from hmmfast.hmm import CategoricalHMM

ALPHABET = string.ascii_lowercase + " "


def read_paragraphs() -> list[str]:
    """Lower-case words with one space between them."""
    paragraphs = "\n\n".join(topics.values()).lower().split("\n\n")
    cleaned = (" ".join(re.findall("[a-z]+", paragraph)) for paragraph in paragraphs)
    return [paragraph for paragraph in cleaned if len(paragraph) >= 10]


def encode(text: str) -> np.ndarray:
    """A column of symbols."""
    return np.array([ALPHABET.index(letter) for letter in text], np.uint8)[:, None]


def main() -> None:
    paragraphs = read_paragraphs()
    X, lengths = encode("".join(paragraphs)), np.array([len(text) for text in paragraphs])
    print(f"{len(paragraphs):,} paragraphs, {len(X):,} letters and spaces\n")

    began = time.perf_counter()
    model = CategoricalHMM(2, random_state=0).fit(X, lengths)
    training = time.perf_counter() - began

    favourite = model.emissionprob_.argmax(axis=0)  # the state likelier to emit each letter
    vowel_state = favourite[ALPHABET.index("e")]
    for name, state in [("vowels", vowel_state), ("consonants", 1 - vowel_state)]:
        letters = [letter for i, letter in enumerate(ALPHABET[:-1]) if favourite[i] == state]
        print(f"State {state} found the {name}:", *letters)

    began = time.perf_counter()
    log_probs = model.score_sequences(X, lengths)
    scoring = time.perf_counter() - began
    ranking = np.argsort(log_probs / lengths)
    print(f"\nMost like English:  {paragraphs[ranking[-1]][:72]}")
    print(f"Least like English: {paragraphs[ranking[0]][:72]}")

    typical = paragraphs[ranking[len(ranking) // 2]]
    marks = "".join(
        "^" if state == vowel_state else " " for state in model.predict(encode(typical))
    )
    print(f"\nThe Viterbi path, with ^ for the vowels' state:\n  {typical[:90]}\n  {marks[:90]}\n")

    print(f"Training: {training:.2f} seconds, with the search for the best optimum")
    print(f"Scoring:  {len(X) / scoring / 1e6:,.0f} million letters per second")
    hmmfast.show_config()


if __name__ == "__main__":
    main()
