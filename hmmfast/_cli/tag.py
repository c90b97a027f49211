"""`hmmfast tag`: train a part-of-speech tagger, or apply one."""

import itertools
from argparse import Namespace
from collections.abc import Iterator

from conllu import TokenList

import hmmfast
from hmmfast._cli.messages import CommandError, counted, say
from hmmfast._cli.readers.sentences import is_conllu, plain_text, spelling, treebank, words
from hmmfast._cli.writers import (
    INTEGER,
    TABLES,
    TEXT,
    check_output,
    output_file,
    output_format,
    table_writer,
)
from hmmfast.tagging import Tagger

_BATCH = 1000
_FIELDS = {"sentence": INTEGER, "position": INTEGER, "word": TEXT, "tag": TEXT}


def run(args: Namespace) -> None:
    """Train and save, or tag and write."""
    check_output(args.output, [args.data, args.model])
    if args.train:
        _train(args)
    elif (kind := output_format(args.output, (*TABLES, ".conllu"))) == ".conllu":
        with output_file(args.output) as file:
            for batch in _tagged(args):
                file.write("".join(sentence.serialize() for sentence in batch).encode())
    else:
        numbers = itertools.count(1)
        with table_writer(args.output, kind, _FIELDS) as write:
            for batch in _tagged(args):
                rows = [
                    (number, token["id"], token["form"], token[args.tags])
                    for tokens, number in zip(
                        filter(None, map(words, batch)), numbers, strict=False
                    )
                    for token in tokens
                ]
                if rows:
                    write(*zip(*rows, strict=True))


def _train(args: Namespace) -> None:
    if args.output is None:
        raise CommandError(args.data, "--train needs -o MODEL.json, to save the tagger in")
    if not is_conllu(args.data):
        raise CommandError(args.data, "is not CoNLL-U, so it has no tags to learn from")
    corpus = []
    for line, sentence in treebank(args.data, "reading"):
        corpus.append([(token["form"], token[args.tags]) for token in words(sentence)])
        if untagged := [word for word, tag in corpus[-1] if tag in ("", "_")]:
            cause = f"{untagged[0]!r} has no {args.tags} tag"
            raise CommandError(args.data, cause, f"sentence at line {line}")
    if not (n_words := sum(map(len, corpus))):
        raise CommandError(args.data, "has no sentences")
    tagger = Tagger().fit(corpus)
    tagger.save(args.output)
    say(f"learnt {counted(len(tagger.counts_.tags), 'tag')} from {counted(n_words, 'word')}")


def _tagged(args: Namespace) -> Iterator[list[TokenList]]:
    """The sentences in batches, with their tags filled in."""
    tagger = hmmfast.load(args.model)
    if not isinstance(tagger, Tagger):
        raise CommandError(args.model, "is not a tagger; use it with hmmfast score or decode")
    known = set(tagger.counts_.words)
    sentences: Iterator[TokenList]
    if is_conllu(args.data):
        sentences = (sentence for _, sentence in treebank(args.data, "tagging"))
    else:
        sentences = plain_text(args.data, "tagging", known)
    n_given = n_same = n_sentences = 0
    while batch := list(itertools.islice(sentences, _BATCH)):
        tokens = list(map(words, batch))
        tagged = tagger.tag_sents([[spelling(t["form"], known) for t in own] for own in tokens])
        for token, (_, tag) in zip(itertools.chain(*tokens), itertools.chain(*tagged), strict=True):
            n_given += token[args.tags] != "_"
            n_same += token[args.tags] == tag
            token[args.tags] = tag
        n_sentences += len(batch)
        yield batch
    if not n_sentences:
        raise CommandError(args.data, "has no sentences")
    if n_given:
        say(f"{n_same / n_given:.2%} of {n_given:,} tags agree with the file's {args.tags}")
