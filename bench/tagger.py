"""The tagger against NLTK's TnT, from strings to strings, on the treebanks in ../shared/data."""

import runpy
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from measure import best_time
from report import Finding

from hmmfast.tagging import Tagger

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
# The files' prefix, the part to train on, and the target accuracy in percent.
TREEBANKS = {"English": ("en_ewt", "train", 94.5), "Chinese": ("zh_gsdsimp", "dev", 84.5)}


def one_by_one(tagger: Tagger, sentences: list[list[str]]) -> None:
    for words in sentences:
        tagger.tag(words)


def against_tnt(seconds: float) -> Iterator[Finding]:
    """TnT remembers the words that it has tagged, so the repeats show it at its best."""
    if not (DATA.is_dir() and find_spec("nltk") and find_spec("conllu")):
        print(f"skipped: needs nltk, conllu and the treebanks in {DATA}")
        return
    from nltk.tag.tnt import TnT

    read = runpy.run_path(str(ROOT / "examples" / "tagging.py"))["read"]
    for language, (prefix, part, target) in TREEBANKS.items():
        train, test = (read(DATA / f"{prefix}-ud-{p}.conllu.gz", "upos") for p in (part, "test"))
        sentences = [[word for word, _ in sentence] for sentence in test]
        taggers = ours, tnt = Tagger(), TnT()
        timed = {
            "fit": ([partial(ours.fit, train), partial(tnt.train, train)], 1),
            "tag_sents": ([partial(each.tag_sents, sentences) for each in taggers], 10),
            "tag": ([partial(one_by_one, each, sentences) for each in taggers], 1),
        }
        for what, (calls, ratio) in timed.items():
            our_time, their_time = (best_time(call, 8 * seconds) for call in calls)
            yield Finding(f"tagger, {language}, {what}: × TnT", their_time / our_time, ratio)
        right, theirs = (100 * each.accuracy(test) for each in taggers)
        yield Finding(f"tagger, {language}: % right, where TnT has {theirs:.1f}", right, target)
