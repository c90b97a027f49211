"""Train a part-of-speech tagger on a CoNLL-U file and test it. Needs `pip install conllu`.

python examples/tagging.py TRAIN.conllu [TEST.conllu] [--text "words to tag"]
"""

import argparse
import fileinput
import sys

import conllu
from conllu.exceptions import ParseException

from hmmfast.tagging import Tagger


def read(path: str, column: str) -> list[list[tuple[str, str]]]:
    """The (word, tag) pairs of each sentence, without multiword ranges and empty nodes."""
    try:
        with fileinput.hook_compressed(path, "r", encoding="utf-8-sig") as file:
            sentences = [
                [(token["form"], token.get(column)) for token in tokens if type(token["id"]) is int]
                for tokens in conllu.parse_incr(file)
            ]
    except (OSError, EOFError, UnicodeError, ParseException) as error:
        sys.exit(f"{path} can't be read as CoNLL-U in UTF-8: {error}")
    for n, sentence in enumerate(sentences, 1):
        for word, tag in sentence:
            if tag in (None, "_"):
                sys.exit(f"{path}: {word!r} in sentence {n} has no {column} tag")
    return [sentence for sentence in sentences if sentence]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", help="a CoNLL-U file, which may be gzipped")
    parser.add_argument("test", nargs="?", help="by default, the last tenth of the training file")
    parser.add_argument("--column", choices=["upos", "xpos"], default="upos")
    parser.add_argument("--text", help="a sentence to tag, with spaces between its words")
    args = parser.parse_args()

    train = read(args.train, args.column)
    if args.test:
        test = read(args.test, args.column)
    else:
        cut = len(train) * 9 // 10
        train, test = train[:cut], train[cut:]
    if not train or not test:
        sys.exit("too few sentences: one is needed to train on, and one to test on")

    tagger = Tagger().fit(train)
    accuracy = tagger.accuracy(test)
    print(f"Trained on {len(train)} sentences; {accuracy:.2%} right on {len(test)} others")
    words = args.text.split() if args.text else [word for word, _ in test[0]]
    print(*(f"{word}/{tag}" for word, tag in tagger.tag(words)))


if __name__ == "__main__":
    main()
