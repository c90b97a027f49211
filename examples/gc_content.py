"""Cut the sequences of a FASTA file into GC-rich and AT-rich regions, and plot them.

The regions go to standard output as BED. Needs `pip install dnaio matplotlib`.
"""

import argparse
import sys
from pathlib import Path

import dnaio
import numpy as np
from matplotlib.figure import Figure

from hmmfast.hmm import CategoricalHMM

KINDS, COLOURS = ("AT-rich", "GC-rich"), ("tab:blue", "tab:orange")
MAX_PLOTTED = 6

# A byte's symbol: A, C, G, T (or U) in either case, then N and the other ambiguity codes.
UNKNOWN, INVALID = 4, 5
SYMBOLS = np.full(256, INVALID, np.uint8)
for symbol, letters in enumerate(["A", "C", "G", "TU", "NRYSWKMBDHV"]):
    SYMBOLS[list((letters + letters.lower()).encode())] = symbol


def read_fasta(path: Path) -> list[tuple[str, np.ndarray]]:
    """Each record's name and symbols, leaving out those without one known base."""
    records = []
    with dnaio.open(path, fileformat="fasta") as reader:
        for record in reader:
            symbols = SYMBOLS[np.frombuffer(record.sequence.encode(), np.uint8)]
            if INVALID in symbols:
                at = symbols.argmax()
                raise ValueError(f"{record.id} has {record.sequence[at]!r} for base {at + 1}")
            if (symbols < UNKNOWN).any():
                records.append((record.id, symbols))
    if not records:
        raise ValueError("it holds no bases")
    return records


def train(sequences: list[np.ndarray]) -> CategoricalHMM:
    """Unknown bases say nothing about composition, so the model never sees them."""
    model = CategoricalHMM(2, n_features=4, random_state=0)
    return model.fit([symbols[symbols < UNKNOWN, None] for symbols in sequences])


def regions(model: CategoricalHMM, symbols: np.ndarray) -> list[tuple[int, int, int]]:
    """(start, end, index into KINDS) for each run of the best path; unknown bases are in none."""
    known = symbols < UNKNOWN
    gc_state = model.emissionprob_[:, 1:3].sum(axis=1).argmax()
    kinds = np.full(len(symbols), -1, np.int8)
    kinds[known] = model.predict(symbols[known, None]) == gc_state
    starts = [0, *np.flatnonzero(np.diff(kinds)) + 1]
    runs = zip(starts, [*starts[1:], len(kinds)], kinds[starts], strict=True)
    return [(start, end, kind) for start, end, kind in runs if kind >= 0]


def plot(records: list[tuple[str, np.ndarray]], found: list[list], path: Path) -> None:
    """The first few records: the share of G and C in windows, over the regions."""
    n_plotted = min(len(records), MAX_PLOTTED)
    figure = Figure(figsize=(10, 0.6 + 2.4 * n_plotted), layout="constrained")
    panels = figure.subplots(n_plotted, squeeze=False)[:, 0]
    for axes, (name, symbols), runs in zip(panels, records, found, strict=False):
        windows = np.array_split(symbols, np.clip(len(symbols) // 100, 1, 200))
        counts = np.array([np.bincount(window, minlength=UNKNOWN + 1) for window in windows])
        gc_percent = 100 * np.ma.divide(counts[:, 1:3].sum(1), counts[:, :UNKNOWN].sum(1))
        edges = np.append(0, counts.sum(1).cumsum())
        axes.stairs(gc_percent.filled(np.nan), edges, baseline=None, color="black")
        for kind, (label, colour) in enumerate(zip(KINDS, COLOURS, strict=True)):
            spans = [(start, end - start) for start, end, run_kind in runs if run_kind == kind]
            axes.broken_barh(spans, (0, 100), facecolor=colour, alpha=0.3, label=label)
        axes.set(title=name, xlim=(0, len(symbols)), ylim=(0, 100), ylabel="G + C (%)")
    panels[-1].set_xlabel("position (bases)")
    panels[0].legend(loc="upper right", ncols=2)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta", type=Path, help="DNA or RNA, compressed or not")
    parser.add_argument("--plot", type=Path, default="gc_content.png", help="default: %(default)s")
    options = parser.parse_args()
    try:
        records = read_fasta(options.fasta)
    except (OSError, EOFError, ValueError, dnaio.FileFormatError) as error:
        sys.exit(f"Can't read {options.fasta}: {error}")

    model = train([symbols for _, symbols in records])
    print(f"log-likelihood {model.monitor_.history[-1]:.2f}", file=sys.stderr)
    for emit, stay in zip(model.emissionprob_, model.transmat_.diagonal(), strict=True):
        print(
            f"a state of {emit[1:3].sum():.1%} G + C, self-transition {stay:.6f}", file=sys.stderr
        )

    found = [regions(model, symbols) for _, symbols in records]
    for (name, _), runs in zip(records, found, strict=True):
        for start, end, kind in runs:
            print(name, start, end, KINDS[kind], sep="\t")
    plot(records, found, options.plot)


if __name__ == "__main__":
    main()
