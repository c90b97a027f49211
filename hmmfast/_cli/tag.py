"""`hmmfast tag`: train a part-of-speech tagger, or apply one."""

import itertools
from argparse import Namespace
from collections.abc import Iterator

import hmmfast
from hmmfast._cli.messages import CommandError, counted, say
from hmmfast._cli.readers.files import DataFile
from hmmfast._cli.readers.sentences import (
    FORM,
    TAG_FIELDS,
    Sentence,
    is_conllu,
    plain_text,
    spelling,
    treebank,
)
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
                file.write("".join(sentence.as_conllu() for sentence in batch).encode())
    else:
        numbers, field = itertools.count(1), TAG_FIELDS[args.tags]
        with table_writer(args.output, kind, _FIELDS) as write:
            for batch in _tagged(args):
                sentences = (sentence.words for sentence in batch if sentence.words)
                rows = [
                    (number, position, word[FORM], word[field])
                    for words, number in zip(sentences, numbers, strict=False)
                    for position, word in enumerate(words, 1)
                ]
                if rows:
                    write(*zip(*rows, strict=True))


def _train(args: Namespace) -> None:
    if args.output is None:
        raise CommandError(args.data, "--train needs -o MODEL.json, to save the tagger in")
    file, field = DataFile(args.data, args.encoding), TAG_FIELDS[args.tags]
    if not is_conllu(file):
        raise CommandError(file.path, "is not CoNLL-U, so it has no tags to learn from")
    corpus = []
    for sentence in treebank(file, "reading"):
        corpus.append([(word[FORM], word[field]) for word in sentence.words])
        if untagged := [word for word, tag in corpus[-1] if tag in ("", "_")]:
            cause = f"{untagged[0]!r} has no {args.tags} tag"
            raise CommandError(file.path, cause, f"sentence at line {sentence.first_line}")
    if not (n_words := sum(map(len, corpus))):
        raise CommandError(file.path, "has no sentences")
    tagger = Tagger().fit(corpus)
    tagger.save(args.output)
    say(f"learnt {counted(len(tagger.counts_.tags), 'tag')} from {counted(n_words, 'word')}")


def _tagged(args: Namespace) -> Iterator[list[Sentence]]:
    """The sentences in batches, with their tags filled in."""
    tagger = hmmfast.load(args.model)
    if not isinstance(tagger, Tagger):
        raise CommandError(args.model, "is not a tagger; use it with hmmfast score or decode")
    known = set(tagger.counts_.words)
    file, field = DataFile(args.data, args.encoding), TAG_FIELDS[args.tags]
    sentences = treebank(file, "tagging") if is_conllu(file) else plain_text(file, "tagging", known)
    n_given = n_same = n_sentences = 0
    while batch := list(itertools.islice(sentences, _BATCH)):
        words = [sentence.words for sentence in batch]
        tagged = tagger.tag_sents([[spelling(word[FORM], known) for word in own] for own in words])
        for word, (_, tag) in zip(itertools.chain(*words), itertools.chain(*tagged), strict=True):
            n_given += word[field] != "_"
            n_same += word[field] == tag
            word[field] = tag
        n_sentences += len(batch)
        yield batch
    if not n_sentences:
        raise CommandError(file.path, "has no sentences")
    if n_given:
        say(f"{n_same / n_given:.2%} of {n_given:,} tags agree with the file's {args.tags}")
