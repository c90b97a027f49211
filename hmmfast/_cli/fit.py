"""`hmmfast fit`: choose a family and a number of states, and save the best model."""

import itertools
import logging
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from hmmfast._cli import candidates, groups
from hmmfast._cli.candidates import Candidate
from hmmfast._cli.messages import CommandError, counted, listed, progress, say
from hmmfast._cli.readers.known import Known
from hmmfast._cli.readers.source import open_source
from hmmfast._cli.readers.table import Table
from hmmfast._cli.writers import check_output
from hmmfast._inference.batch import Batch
from hmmfast._model.fitting import EachFit
from hmmfast._model.summary import printable


class _Fit(NamedTuple):
    candidate: Candidate
    n_states: int
    model: Any
    log_prob: float
    bic: float
    remarks: list[str]

    @property
    def rank(self) -> tuple[bool, float]:
        """A collapse inflates the likelihood without limit, so such a BIC can't be compared."""
        return "collapsed" in self.remarks, self.bic

    @property
    def cells(self) -> tuple[str, str, str]:
        return f"{self.log_prob:.3f}", f"{self.bic:.3f}", ", ".join(self.remarks)


class _Failure(NamedTuple):
    candidate: Candidate
    n_states: int
    cause: str

    @property
    def cells(self) -> tuple[str, str, str]:
        return "-", "-", f"not fitted: {' '.join(self.cause.split())}"


class _Group:
    """The sequences that get one model."""

    def __init__(self, value: str, path: Path) -> None:
        self.value, self.path = value, path
        self.outcomes: list[_Fit | _Failure] = []

    def best(self, candidate: Candidate) -> _Fit | None:
        fits = [o for o in self.outcomes if isinstance(o, _Fit) and o.candidate is candidate]
        return min(fits, key=lambda fit: fit.rank, default=None)

    def failure(self, candidate: Candidate) -> str:
        """Why the candidate's smallest model could not be fitted."""
        own = next(o for o in self.outcomes if isinstance(o, _Failure) and o.candidate is candidate)
        return f"can't fit {candidate.label}, {counted(own.n_states, 'state')}: {own.cause}"


def run(args: Namespace) -> None:
    """Fit every candidate, print the table, and save the best."""
    _check_output(args)
    named = list(args.emission) if isinstance(args.emission, dict) else []
    args.columns = args.columns or named
    source = open_source(args, Known(inputs=candidates.trial_columns(args.emission)))
    if args.by is not None and not isinstance(source, Table):
        raise CommandError(source.path, "is FASTA or FASTQ, which has no column for --by")
    data, options = candidates.read(source, args)
    if args.states[-1] > len(data.rows):
        raise CommandError(source.path, _too_short(len(data.rows), args.states[-1]))
    size = f"{counted(len(data.lengths), 'sequence')}, {counted(len(data.rows), 'step')}"
    what = listed(source.columns) or "letters"
    say(f"{size} of {what}: {' or '.join(option.label for option in options)} emissions")

    each = [_Group("", args.output)]
    batches = {option: [Batch(option.rows, data.lengths)] for option in options}
    if args.by is not None:
        members = groups.sequences_by_value(data)
        each = [*map(_Group, members, groups.model_paths(args.output, list(members)))]
        batches = {own: groups.batches(own.rows, data.lengths, members) for own in options}
        for group in each if args.output.exists() else []:
            check_output(group.path, [args.data])
            if group.path.is_symlink():
                raise CommandError(group.path, "is a link, which could lead out of the folder")
    _train(each, batches, args.states)
    # One family for all the groups, so that their models can be compared.
    chosen = min(options, key=lambda option: _total([group.best(option) for group in each]))
    _save(each, chosen, source.to_remember() if isinstance(source, Table) else Known(), args)
    if failed := [group for group in each if group.best(chosen) is None]:
        place = "" if args.by is None else f"{args.by} {listed(repr(own.value) for own in failed)}"
        raise CommandError(source.path, failed[0].failure(chosen), place)


def _check_output(args: Namespace) -> None:
    if args.by is not None and args.output.exists() and not args.output.is_dir():
        raise CommandError(args.output, "is a file, but with --by the output is a folder")
    if args.by is None or not args.output.exists():
        check_output(args.output, [args.data])


def _too_short(n_rows: int, n_states: int) -> str:
    return f"{counted(n_rows, 'step')} can't train {counted(n_states, 'state')}"


def _train(each: list[_Group], batches: dict[Candidate, list[Batch]], states: range) -> None:
    logging.getLogger("hmmfast").addHandler(logging.NullHandler())  # the remarks say it
    # A fit reports nothing until it ends, so the bar can't wait to see whether it will be long.
    with progress(None, len(batches) * len(states), " models", delay=0) as bar:
        for (option, own), n_states in itertools.product(batches.items(), states):
            bar.set_description(f"{option.label}, {counted(n_states, 'state')}")
            fitted = EachFit(option.model(n_states, len(option.rows) // len(own)), own)
            for n, (group, batch) in enumerate(zip(each, own, strict=True)):
                faults = ". ".join(found[n] for found, _ in fitted.faults.values() if n in found)
                outcome: _Fit | _Failure
                if batch.n_rows < n_states:
                    outcome = _Failure(option, n_states, _too_short(batch.n_rows, n_states))
                elif (model := fitted.fitted[n]) is None:
                    outcome = _Failure(option, n_states, faults)
                else:
                    holds = {
                        "not converged": not model.converged_,
                        "collapsed": "collapsed" in faults,
                        "too few data": model._count_parameters() > batch.n_rows * batch.n_features,
                    }
                    remarks = [remark for remark in holds if holds[remark]]
                    figures = model.score(batch), model.bic(batch)
                    outcome = _Fit(option, n_states, model, *figures, remarks)
                group.outcomes.append(outcome)
            bar.update()


def _total(fits: list[_Fit | None]) -> tuple[float, ...]:
    """The failures, the collapses and the sum of the BICs."""
    ranks = [(1, 0, 0.0) if fit is None else (0, *fit.rank) for fit in fits]
    return tuple(map(sum, zip(*ranks, strict=True)))


def _save(each: list[_Group], chosen: Candidate, known: Known, args: Namespace) -> None:
    """Write the models, and then print the table of the fits."""
    if not (fitted := [(group, best) for group in each if (best := group.best(chosen))]):
        return
    if args.by is not None:
        args.output.mkdir(exist_ok=True)
    for group, best in fitted:
        chosen.label_model(best.model, known)
        best.model.save(group.path)
        best.remarks.append("saved")
    _print_table(each, args.by)


def _print_table(each: list[_Group], by: str | None) -> None:
    lines = [(printable(by or ""), "emission", "states", "log-likelihood", "BIC", "")]
    lines += [
        (printable(group.value), own.candidate.label, str(own.n_states), *own.cells)
        for group in each
        for own in group.outcomes
    ]
    widths = [max(len(line[n]) for line in lines) for n in range(2)]
    for value, label, n_states, log_prob, bic, remarks in lines:
        start = f"{value:<{widths[0] + 2}}" if widths[0] else ""
        figures = f"{n_states:>7}{log_prob:>18}{bic:>18}"
        print(f"{start}{label:<{max(widths[1], 12)}}{figures}  {remarks}".rstrip())
