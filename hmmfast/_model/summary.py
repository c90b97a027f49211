"""A table of a model's estimates, with their intervals and the criteria."""

import math
import numbers
import textwrap
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hmmfast._model import summary_rows
from hmmfast._model.summary_rows import Block
from hmmfast._parts.arrays import Floats
from hmmfast.transitions import Durations, Logit, Rates

_MAX_PRINTED = 300
_LONGEST_LABEL = 60
_NUMBERS = "estimate", "stderr", "lower", "upper"


def printable(text: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's name for something, on one short line and with control characters escaped."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


@dataclass(repr=False, eq=False)
class Summary:
    """A model's estimates, their standard errors and intervals, and its criteria. Print it.

    Attributes
    ----------
    table : dict of ndarray
        The columns "parameter", "state", "term", "estimate", "stderr", "lower", "upper" and "note",
        as `pandas.DataFrame` takes them. It has every row, even where printing leaves some out.
    n_states, n_parameters : int
    n_rows : int or None
        The training rows that have an observation.
    log_likelihood, aic, bic : float or None
        On the training data. None stands for what the model has no record of.
    converged : bool or None
    level : float
        The confidence level of the intervals.
    notes : list of str
    """

    __module__ = "hmmfast"

    n_states: int
    n_parameters: int
    n_rows: int | None
    log_likelihood: float | None
    converged: bool | None
    level: float
    notes: list[str]
    _description: dict[str, str]
    _blocks: list[Block]

    @property
    def aic(self) -> float | None:
        if self.log_likelihood is None:
            return None
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float | None:
        if self.log_likelihood is None or self.n_rows is None:
            return None
        return math.log(max(self.n_rows, 1)) * self.n_parameters - 2 * self.log_likelihood

    @cached_property
    def table(self) -> dict[str, Any]:
        parts = [_columns(block, slice(None), self.level) for block in self._blocks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def __repr__(self) -> str:
        head, (titles, *body), n_omitted = self._head(), *self._body()
        width = max(map(_width, [*head, titles, *body]))
        notes = [*self.notes]
        if n_omitted:
            notes.append(f"{n_omitted:,} rows are not printed; `table` has them all")
        foot = [
            line
            for note in notes
            for line in textwrap.wrap(
                printable(note, 2000) + ".", max(width, 72), subsequent_indent="  "
            )
        ]
        heavy, light = "=" * width, "-" * width
        return "\n".join([*head, heavy, titles, light, *body, heavy, *foot])

    def _head(self) -> list[str]:
        counts = {"States": self.n_states, "Rows": self.n_rows}
        counts["Free parameters"] = self.n_parameters
        left = [(name, f"{n:,}") for name, n in counts.items() if n is not None]
        if self.converged is not None:
            left.append(("Converged", "yes" if self.converged else "no"))
        criteria = {"Log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
        right = [(name, f"{x:.3f}") for name, x in criteria.items() if x is not None]
        lines = [f"{name:17}{printable(text, 80)}" for name, text in self._description.items()]
        longest = max((len(text) for _, text in right), default=0)
        for n, (name, text) in enumerate(left):
            beside = f"{right[n][0]:16}{right[n][1]:>{longest}}" if n < len(right) else ""
            lines.append(f"{name:17}{text:14} {beside}".rstrip())
        return lines

    def _body(self) -> tuple[list[str], int]:
        """The titles and the rows, and how many rows are left out."""
        sizes = np.array([len(block["places"]) for block in self._blocks])
        # Each parameter gets an equal share, so that a huge one does not crowd out the rest.
        shares = np.arange(1, _MAX_PRINTED + 1)
        most = max(int((np.minimum(sizes, shares[:, None]).sum(1) <= _MAX_PRINTED).sum()), 1)
        tail = 50 * (1 - self.level)
        rows = [["parameter", "state", "term", "estimate", "std. error"]]
        rows[0] += [f"{tail:.10g}%", f"{100 - tail:.10g}%"]
        remarks = [""]
        for block, size in zip(self._blocks[:_MAX_PRINTED], sizes, strict=False):
            own = _columns(block, slice(most), self.level)
            for n, note in enumerate(own["note"]):
                words = "" if n else block["key"], own["state"][n], own["term"][n]
                n_figures = 1 if note or block["errors"] is None else len(_NUMBERS)
                figures = [_figure(own[name][n]) for name in _NUMBERS[:n_figures]]
                rows.append([*map(printable, words), *figures, *[""] * (4 - n_figures)])
                remarks.append(note)
            if size > most:
                rows.append(["", "…", *[""] * 5])
                remarks.append("")
        n_printed = np.minimum(sizes[:_MAX_PRINTED], most).sum()
        return _aligned(rows, remarks), int(sizes.sum() - n_printed)


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in text
    )


def _figure(value: float) -> str:
    """With at least two significant digits."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.2e}"


def _aligned(rows: list[list[str]], remarks: list[str]) -> list[str]:
    """Words to the left, and figures to the right. A remark follows its estimate."""
    columns = []
    for n, (title, *cells) in enumerate(zip(*rows, strict=True)):
        if not any(cells):
            continue
        if n < 3:
            width = max(map(_width, [title, *cells]))
            columns.append([cell + " " * (width - _width(cell)) for cell in (title, *cells)])
        else:
            width = max(map(len, [title, *cells])) + 1
            columns.append([cell.rjust(width) for cell in (title, *cells)])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    start = max((_width(s) for s, remark in zip(lines, remarks, strict=True) if remark), default=0)
    return [
        line + " " * (start + 4 - _width(line)) + remark if remark else line
        for line, remark in zip(lines, remarks, strict=True)
    ]


def _columns(block: Block, rows: slice, level: float) -> dict[str, Any]:
    estimates = block["estimates"][rows]
    errors, notes = np.full(len(estimates), np.nan), np.full(len(estimates), "", object)
    if block["errors"] is not None:
        errors = block["errors"][rows]
        notes[errors == 0], notes[np.isnan(errors)] = block["held"], "not identified"
    states, terms = summary_rows.labels(block, rows)
    lower, upper = _intervals(block, rows, np.where(errors > 0, errors, np.nan), level)
    return {
        "parameter": np.array([block["key"]], object).repeat(len(estimates)),
        "state": np.array(states, object),
        "term": np.array(terms, object),
        **dict(zip(_NUMBERS, (estimates, errors, lower, upper), strict=True)),
        "note": notes,
    }


def _intervals(block: Block, rows: slice, errors: Floats, level: float) -> Floats:
    """The (2, n) ends, symmetric on the scale that stretches the domain over the whole line."""
    from statistics import NormalDist  # here, since every model loads this file

    x, least, most = block["estimates"][rows], block["least"], block["most"]
    steps = np.outer([1, -1], NormalDist().inv_cdf((1 - level) / 2) * errors)
    with np.errstate(all="ignore"):
        if math.isfinite(most - least):
            below, above = x - least, most - x
            odds_against = above / below * np.exp(-steps * (most - least) / (below * above))
            return np.asarray(least + (most - least) / (1 + odds_against))
        if block["is_covariance"]:
            size = block["shape"][-1]
            is_variance = block["places"][rows] % size**2 % (size + 1) == 0
            return np.where(is_variance, x * np.exp(steps / x), x + steps)
        if math.isfinite(edge := least if math.isfinite(least) else most):
            # This serves either side of the edge, and so the diagonal of a matrix of rates too.
            return np.asarray(edge + (x - edge) * np.exp(steps / (x - edge)))
    return np.asarray(x + steps)


def _family_name(family: Any) -> str:
    inner = getattr(family, "family", None)
    options = {name: family.arguments().get(name) for name in ("covariance", "lags", "centred")}
    inside = [_family_name(inner)] if inner else []
    inside += [f"{name}={value}" for name, value in options.items() if value]
    return str(family.kind.__name__) + (f"({', '.join(inside)})" if inside else "")


def _described(model: Any) -> tuple[dict[str, str], list[str]]:
    """The lines that name the model, and the notes on how to read its transitions."""
    lines = {"Model": type(model).__name__}
    if not hasattr(model, "_members"):
        if kind := getattr(model, "covariance_type", None):
            lines["Model"] += f"(covariance={kind})"
        return lines, []
    lines["Emissions"] = "; ".join(
        (f"{member.prefix[:-1]}: " if member.prefix else "") + _family_name(member.family)
        for member in model._members()
    )
    chain, notes = model._parts().chain, []
    if isinstance(chain, Logit):
        lines["Transitions"] = f"Logit({', '.join(chain.regressor_names()[1:])})"
        where = "at the inputs' mean" if hasattr(model, "params_") else "where the inputs are 0"
        notes.append(f"transitions.coef are logits against staying; transmat is {where}")
    elif isinstance(chain, Rates):
        lines["Transitions"] = f"Rates({chain.given_time})"
        notes.append("transmat is the move over one unit of time")
    elif isinstance(chain, Durations):
        lines["Transitions"] = f"Durations({_family_name(chain.given_family)})"
        notes.append("A stay lasts one step more than a draw; transmat is the move at its end")
    return lines, notes


def summarise(model: Any, found: dict[str, Any], notes: list[str], level: float) -> Summary:
    """`found` has the fit's "n_rows" and, if they are known, its "errors" and "log_likelihood"."""
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r:.60}")
    n_states = model._checked_chain().n_states
    blocks = summary_rows.blocks(model, found.get("errors", {}))
    description, own_notes = _described(model)
    if n_zeros := sum(block["n_zeros"] for block in blocks):
        own_notes.append(f"Probabilities of exactly 0 have no row ({n_zeros:,} in all)")
    log_likelihood = found.get("log_likelihood", getattr(model, "log_likelihood_", None))
    if log_likelihood is not None and "log_likelihood" not in found:
        own_notes.append("The log-likelihood is the one that `fit` reached")
    converged = getattr(model, "converged_", None)
    return Summary(
        n_states=n_states,
        n_parameters=int(model._count_parameters()),
        n_rows=found["n_rows"],
        log_likelihood=log_likelihood,
        converged=None if converged is None else bool(converged),
        level=float(level),
        notes=[*notes, *own_notes],
        _description=description,
        _blocks=blocks,
    )
