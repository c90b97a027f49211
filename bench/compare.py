"""Compare hmmfast with the other HMM libraries that are installed.

examples:
  python bench/compare.py                    everything, in about twenty minutes
  python bench/compare.py --quick            a part of the grid, in about one
  python bench/compare.py --peers --states 4 45 --operations viterbi       hmmfast alone
  python bench/compare.py --parts band threads                             two of the targets
"""

import argparse
import json
import logging
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import adapters
import machine
import plots
import report
from accuracy import accuracy
from adapters import OURS
from cases import INTERFACES, OPERATIONS, SHAPES, Cell, grid, workload
from measure import Disagreement, ns_per_step
from report import Timing
from sklearn.exceptions import ConvergenceWarning
from targets import TARGETS, Suite

PARTS = ("grid", "accuracy", *TARGETS)
FULL = {"parts": PARTS, "interfaces": INTERFACES, "states": None, "seconds": 0.12, "longest": 10**8}
QUICK = {
    "parts": ("grid", "band", "tiny_calls"),
    "interfaces": ("functions", "categorical"),
    "states": (4, 64),
    "seconds": 0.05,
    "longest": 10**7,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, peers = parser.add_argument, adapters.installed()
    add("--quick", action="store_true", help="make the defaults of the other options smaller")
    add("--parts", nargs="+", choices=PARTS, metavar="PART", help=f"any of: {', '.join(PARTS)}")
    add("--peers", nargs="*", choices=peers, default=peers, help="name none for hmmfast alone")
    add("--operations", nargs="+", choices=OPERATIONS, default=OPERATIONS)
    add("--interfaces", nargs="+", choices=INTERFACES)
    add("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    add("--states", nargs="+", type=int, metavar="K", help="any sizes, on the grid or off it")
    add("--seconds", type=float, help="spent on timing one library in one cell")
    add("--longest", type=int, help="steps, for growth with length; a million or more")
    add("--output", type=Path, default=Path(__file__).with_name("results"), help="a folder")
    given = parser.parse_args()
    defaults = QUICK if given.quick else FULL
    narrowed = (given.operations, given.shapes) != (OPERATIONS, SHAPES)
    if narrowed or given.states or given.interfaces:
        defaults = defaults | {"parts": ["grid"]}
    parser.set_defaults(**defaults)
    return parser.parse_args()


def chosen_cells(options: argparse.Namespace) -> list[Cell]:
    return [
        cell
        for cell in grid(options.states)
        if cell.operation in options.operations
        and cell.interface in options.interfaces
        and cell.shape in options.shapes
    ]


def time_grid(
    cells: list[Cell], names: list[str], seconds: float, peak: float
) -> tuple[list[Timing], list[str]]:
    """The timings, printed as they come, and the disagreements, which are not timed."""
    timings, disagreements = [], []
    header = report.timing_header(names)
    widths = [31, *(max(len(title), 8) for title in header[1:])]
    print(report.line(header, widths))
    for cell in cells:
        timing = Timing(cell, {}, peak)
        work = workload(cell.interface, cell.shape, cell.n_states)
        for name in names:
            try:
                if ns := ns_per_step(name, cell.operation, work, seconds):
                    timing.ns[name] = ns
            except Disagreement as error:
                disagreements.append(f"{cell}: {error}")
        timings.append(timing)
        print(report.line(timing.row(names), widths), flush=True)
    return timings, disagreements


def main() -> None:
    options = parse_arguments()
    # Fits of one iteration don't converge, and a small share of the data leaves a model loose.
    warnings.simplefilter("ignore", ConvergenceWarning)
    logging.disable(logging.WARNING)
    names, peak = [OURS, *options.peers], machine.multiply_add_peak()

    timings, disagreements = [], []
    if "grid" in options.parts:
        timings, disagreements = time_grid(chosen_cells(options), names, options.seconds, peak)
    # A peak taken in a busy moment would flatter every cell, so take it twice.
    peak = max(peak, machine.multiply_add_peak())
    timings = [replace(timing, peak=peak) for timing in timings]
    setting = machine.describe() | {"peak, billion multiply-adds per second": round(peak / 1e9, 1)}
    findings = list(report.summary(timings))
    suite = Suite(options.peers, options.seconds, options.longest, machine.CORES)
    for name in (part for part in options.parts if part in TARGETS):
        try:
            for finding in TARGETS[name](suite):
                print(report.line(finding.row(), [72, 8, 12, 6]), flush=True)
                findings.append(finding)
        except Disagreement as error:
            disagreements.append(f"{name}: {error}")
    verdicts = accuracy(names) if "accuracy" in options.parts else {}

    sections = {
        "Setting": "\n".join(f"- {key}: {value}" for key, value in setting.items()),
        "Targets": findings and report.findings_table(findings),
        "Accuracy": verdicts
        and report.table(
            ["case", *names], [[case, *row.values()] for case, row in verdicts.items()]
        ),
        "Disagreements": "\n".join(f"- {found}" for found in disagreements),
    }
    overview = "".join(f"## {title}\n\n{body}\n\n" for title, body in sections.items() if body)
    print(f"\n{overview}Written to {options.output}")

    options.output.mkdir(parents=True, exist_ok=True)
    cells = report.table(report.timing_header(names), [timing.row(names) for timing in timings])
    (options.output / "results.md").write_text(f"{overview}## Grid\n\n{cells}\n", encoding="utf-8")
    results = {
        "setting": setting,
        "grid": [timing.cell._asdict() | {"ns_per_step": timing.ns} for timing in timings],
        "targets": [finding._asdict() for finding in findings],
        "growth": suite.curves,
        "accuracy": verdicts,
        "disagreements": disagreements,
    }
    (options.output / "results.json").write_text(json.dumps(results, indent=1))
    plots.save(options.output, timings, suite.curves)
    sys.exit(bool(disagreements))


if __name__ == "__main__":
    main()
