"""The tagger: against enumeration, on made-up languages, on treebanks and on bad input."""

import enum
import itertools
import json
import math
import pickle
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

from hmmfast.tagging import Counts, Tagger, _lexicon, _model, _tagger

CORPUS = [
    [("the", "DET"), ("dog", "NOUN"), ("walked", "VERB")],
    [("the", "DET"), ("walk", "NOUN"), ("ended", "VERB")],
    [("they", "PRON"), ("walk", "VERB")],
]


def words_of(sentences):
    return [[word for word, _ in sentence] for sentence in sentences]


def ambiguous(seed, n_sentences, n_words=12, tags="ABCD"):
    """Any word may have any tag, and the tags are a second-order chain."""
    language, rng = random.Random(0), random.Random(seed)
    words = [language.choice(["w", "Wx", "WX", "1", "-"]) + str(n) for n in range(n_words)]
    moves = {
        pair: [language.random() ** 3 for _ in tags] for pair in itertools.product(tags, repeat=2)
    }
    emissions = {tag: [language.random() ** 2 for _ in words] for tag in tags}
    sentences = []
    for _ in range(n_sentences):
        path = [tags[0]] * 2
        for _ in range(rng.randint(1, 5)):
            path += rng.choices(tags, moves[path[-2], path[-1]])
        sentences.append([(rng.choices(words, emissions[tag])[0], tag) for tag in path[2:]])
    return sentences


def joint_log_prob(corpus):
    """The documented model, written out: log P(tags, words) less a constant, for known words."""
    tables, tags, lexicon = defaultdict(Counter), Counter(), defaultdict(Counter)
    for sentence in corpus:
        path = [None, *(tag for _, tag in sentence), None]
        tags.update(path[1:])
        tables["after", None][path[1]] += 1
        tables["before", None][path[-2]] += 1
        for (word, tag), before, after in zip(sentence, path, path[2:], strict=False):
            lexicon[word][tag] += 1
            tables["pair", before, tag][after] += 1
            for side, other in (("before", before), ("after", after)):
                tables[side, tag][other] += 1
                tables["shape", side, word.rstrip("0123456789"), tag][other] += (
                    other not in tables["word", side, word, tag]
                )
                tables["word", side, word, tag][other] += 1

    def smoothed(row, tag, prior, parent):
        prior *= max(len(tables[row]), 1)
        return (tables[row][tag] + prior * parent) / (tables[row].total() + prior)

    def given_tag(side, tag, other):
        return smoothed((side, tag), other, _model.TAG_PRIOR, tags[other] / tags.total())

    def lift(side, word, tag, other):
        plain, shape = given_tag(side, tag, other), word.rstrip("0123456789")
        parent = smoothed(("shape", side, shape, tag), other, _model.SHAPE_PRIOR, plain)
        return smoothed(("word", side, word, tag), other, _model.WORD_PRIOR, parent) / plain

    def log_prob(words, path):
        path = [None, *path, None]
        prob = given_tag("after", None, path[1])
        for word, before, tag, after in zip(words, path, path[1:], path[2:], strict=False):
            bigram = given_tag("after", tag, after)
            prob *= smoothed(("pair", before, tag), after, _model.PAIR_PRIOR, bigram)
            prob *= lexicon[word][tag] / tags[tag]
            prob *= lift("before", word, tag, before) * lift("after", word, tag, after)
        return math.log(prob) if prob else -math.inf

    return log_prob


@pytest.mark.parametrize("n_other_tags", [0, 200], ids=["dense rows", "sparse rows"])
def test_unpruned_tags_are_the_best_of_all_paths(isa, monkeypatch, n_other_tags):
    monkeypatch.setattr(_lexicon, "GUESS_WEIGHT", 0)
    monkeypatch.setattr(_model, "FINALIST_FLOOR", 0)
    corpus = ambiguous(1, 150) + [[(f"w{100 + n}", f"T{n}")] for n in range(n_other_tags)]
    log_prob, sentences = joint_log_prob(corpus), words_of(ambiguous(2, 40))
    for words, tagged in zip(sentences, Tagger().fit(corpus).tag_sents(sentences), strict=True):
        best = max(log_prob(words, path) for path in itertools.product("ABCD", repeat=len(words)))
        assert log_prob(words, [tag for _, tag in tagged]) == pytest.approx(best, abs=1e-5)


def test_a_tag_can_depend_on_the_one_two_back():
    corpus = [[("a", "A"), ("x", "X"), ("y", "P")], [("b", "B"), ("x", "X"), ("y", "Q")]]
    assert Tagger().fit(corpus * 20).tag_sents(words_of(corpus)) == corpus


def test_batches_give_the_tags_of_single_sentences(monkeypatch):
    monkeypatch.setattr(_tagger, "BATCH_WORDS", 200)
    tagger = Tagger().fit(ambiguous(1, 300, tags="ABCDEFGHIJ"))
    sentences = [[], *words_of(ambiguous(2, 300, n_words=20)), []]
    assert tagger.tag_sents(sentences) == [tagger.tag(words) for words in sentences]


def test_a_very_long_sentence_that_is_ambiguous_throughout():
    sentence = [("x", "A"), ("x", "B")]
    tagger = Tagger().fit([sentence * 10] * 50)
    assert tagger.tag(["x"] * 100_000) == sentence * 50_000


@pytest.mark.parametrize("inflect", ["{stem}{affix}", "{affix}{stem}"])
def test_new_words_of_an_inflecting_language_with_hundreds_of_tags(inflect):
    rng, letters = random.Random(0), "абвгдежзиклмнопрстуф"
    affixes = rng.sample(["".join(three) for three in itertools.product(letters, repeat=3)], 400)

    def sentence():
        return [
            (inflect.format(stem="".join(rng.choices(letters, k=5)), affix=affixes[n]), f"T{n}")
            for n in rng.choices(range(400), k=8)
        ]

    tagger = Tagger().fit(sentence() for _ in range(800))
    assert tagger.accuracy(sentence() for _ in range(100)) > 0.97


def test_a_new_word_follows_its_other_case():
    rng = random.Random(0)
    pairs = [("".join(rng.choices("abcdefgh", k=9)), rng.choice("XYZ")) for _ in range(400)]
    upper = [[(word.upper(), tag)] for word, tag in pairs]
    assert Tagger().fit([[pair] for pair in pairs] + upper[:300]).accuracy(upper[300:]) == 1


def test_odd_words_come_back_as_they_were():
    words = ["", " ", "\0", "\ud800", "😀", "İ", "x" * 10_000, "a1-" * 40]
    assert Tagger().fit([[("a", "X")]]).tag(words) == [(word, "X") for word in words]
    corpus = [[(word, str(n)) for n, word in enumerate(words)]]
    assert Tagger().fit(corpus).tag_sents([words]) == corpus


def test_any_iterables_and_kinds_of_string_do():
    Tag = enum.Enum("Tag", {tag: tag for tag in ("DET", "NOUN", "VERB", "PRON")}, type=str)
    tagger = Tagger().fit(([np.str_(word), Tag(tag)] for word, tag in s) for s in [[], *CORPUS, []])
    assert tagger.tag_sents(map(np.array, words_of(CORPUS))) == CORPUS
    assert tagger.tag(iter(np.array(["the", "cat"]))) == [("the", "DET"), ("cat", "NOUN")]
    assert tagger.tag([]) == tagger.tag_sents([]) == []


def test_accuracy_counts_words():
    assert Tagger().fit(CORPUS).accuracy([CORPUS[0], [("they", "OTHER")]]) == 3 / 4


def test_copies_and_reordered_corpora_tag_alike():
    corpus, sentences = ambiguous(1, 300), words_of(ambiguous(2, 300, n_words=30))
    tagger = Tagger().fit(corpus)
    words, tags, contexts = tagger.counts_
    for other in (
        pickle.loads(pickle.dumps(tagger)),
        Tagger.from_counts(Counts(*json.loads(json.dumps([words, tags, contexts.tolist()])))),
        pickle.loads(pickle.dumps(Tagger())).fit(CORPUS).fit(corpus[::-1]),
    ):
        assert other.tag_sents(sentences) == tagger.tag_sents(sentences)


@pytest.mark.parametrize(
    ("method", "argument", "error", "message"),
    [
        ("fit", [], ValueError, "no words"),
        ("fit", [[], []], ValueError, "no words"),
        ("fit", None, TypeError, "tagged_sentences must be a list of sentences"),
        ("fit", ["the dog"], TypeError, "sentence 0 must be a list of .* pairs"),
        ("fit", CORPUS[0], TypeError, "item 0 of sentence 0 .* list of sentences"),
        ("fit", [["to", "be"]], TypeError, "pair of strings, not 'to'"),
        ("fit", [[], [("a", "X"), ("b", None)]], TypeError, "item 1 of sentence 1"),
        ("fit", [[("a", "X", "Y")]], TypeError, "pair of strings"),
        ("tag", "the dog", TypeError, "words must be a list of strings, not 'the dog'"),
        ("tag", ["the", 1], TypeError, "must be a string, but a sentence holds 1"),
        ("tag", [["the"]], TypeError, "must be a string"),
        ("tag_sents", ["the", "dog"], TypeError, "sentence 0 must be a list of words"),
        ("tag_sents", CORPUS, TypeError, "must be a string"),
        ("accuracy", [], ValueError, "no words"),
        ("accuracy", [["the", "dog"]], TypeError, "pair of strings"),
    ],
)
def test_bad_input_is_refused_and_the_tagger_kept(method, argument, error, message):
    tagger = Tagger().fit(CORPUS)
    with pytest.raises(error, match=message):
        getattr(tagger, method)(argument)
    assert tagger.accuracy(CORPUS) == 1


@pytest.mark.parametrize(
    ("method", "argument"), [("tag", []), ("tag_sents", []), ("accuracy", CORPUS)]
)
def test_an_unfitted_tagger_says_so(method, argument):
    with pytest.raises(ValueError, match="not fitted"):
        getattr(Tagger(), method)(argument)


@pytest.mark.parametrize(
    ("words", "contexts", "message"),
    [
        (["a"], [], "five whole numbers"),
        (["a"], [[0, 0, 1, 1, 0.5]], "five whole numbers"),
        ([1], [[0, 0, 1, 1, 1]], "distinct strings"),
        (["a", "b"], [[0, 0, 1, 1, 1]], "each of the 2 words"),
        (["a"], [[0, 1, 1, 1, 1]], "each of the 1 tags"),
        (["a"], [[0, 0, 1, 1, 0]], "positive"),
        (["a"], [[0, 0, 2, 1, 1]], "neighbours"),
        (["a"], [[0, 0, 1, 0, 1]], "boundary"),
    ],
)
def test_damaged_counts_are_refused(words, contexts, message):
    with pytest.raises(ValueError, match=message):
        Tagger.from_counts(Counts(words, ["X"], contexts))


@pytest.fixture
def example(python):
    pytest.importorskip("conllu")
    return lambda *arguments: python(Path(__file__).parents[1] / "examples/tagging.py", *arguments)


def test_the_example_skips_ranges_and_empty_nodes(example, tmp_path):
    rows = ["1-2 they've _ _", "1 they _ PRON", "2 've _ AUX", "2.1 gone _ VERB"]
    sentence = "".join("\t".join(row.split() + ["_"] * 6) + "\n" for row in rows)
    path = tmp_path / "small.conllu"
    path.write_text(f"# text = they've\n{sentence}\n" * 10, "utf-8-sig", newline="\r\n")
    assert example(path).splitlines() == [
        "Trained on 9 sentences; 100.00% right on 1 others",
        "they/PRON 've/AUX",
    ]


@pytest.mark.parametrize(
    ("treebank", "part", "target"), [("en_ewt", "train", 94.5), ("zh_gsdsimp", "dev", 84.5)]
)
def test_accuracy_on_treebanks(example, shared_data, treebank, part, target):
    printed = example(*(shared_data / f"{treebank}-ud-{name}.conllu.gz" for name in (part, "test")))
    assert float(printed.partition("%")[0].split()[-1]) >= target
