"""The families that `fit --emission` names."""

import re
from argparse import ArgumentTypeError
from typing import Any, NamedTuple

from hmmfast import emissions

#: The names under which a fit is saved as one of the classes of `hmm`, and their families.
CLASSIC = {
    "categorical": "Categorical",
    "gaussian": "MultivariateNormal",
    "gmm": "GaussianMixture",
    "multinomial": "Multinomial",
    "poisson": "Poisson",
}
_CLASSES = {
    name.lower(): name
    for name in emissions.__all__
    if isinstance(getattr(emissions, name), type)
    and name not in ("Family", "FromScipy", "ZeroInflated")
} | CLASSIC
NAMES = sorted(_CLASSES)
_FORM = re.compile(r"(zeroinflated)?\(?([a-z]*)\)?")


class Choice(NamedTuple):
    """A family, as the option writes it."""

    name: str
    is_inflated: bool = False
    #: Binomial's: a number, or a column.
    trials: int | str | None = None

    def __str__(self) -> str:
        return "zero-inflated-" * self.is_inflated + self.name

    @property
    def kind(self) -> Any:
        return getattr(emissions, _CLASSES[self.name])

    @property
    def takes_vectors(self) -> bool:
        return issubclass(self.kind, emissions.MultivariateNormal | emissions.Multinomial)

    def family(self, n_columns: int = 1, covariance: str = "diag", n_mix: int = 2) -> Any:
        """With no values."""
        kind, options = self.kind, {"covariance": covariance, "n_mix": n_mix, "trials": self.trials}
        if kind is emissions.MultivariateNormal and n_columns == 1:
            kind = emissions.Normal
        family = kind(**{name: options[name] for name in kind.options if name in options})
        return emissions.ZeroInflated(family) if self.is_inflated else family


def _choice(text: str) -> Choice:
    name, _, trials = text.partition(":")
    found = _FORM.fullmatch(re.sub(r"[-_ ]", "", name.lower()))
    if not found or found[2] not in _CLASSES:
        raise ArgumentTypeError(f"{text!r} is no family; choose from {', '.join(NAMES)}")
    if bool(trials) != (found[2] == "binomial"):
        raise ArgumentTypeError(
            "binomial, and only that, takes trials: binomial:20 or binomial:COLUMN"
        )
    choice = Choice(found[2], bool(found[1]), int(trials) if trials.isdecimal() else trials or None)
    try:
        choice.family()
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return choice


def parse(text: str) -> Choice | dict[str, Choice]:
    """One family for all the columns, or each column's."""
    if "=" not in text:
        return _choice(text)
    pairs = [part.rpartition("=") for part in text.split(",")]
    by_column = {column.strip(): _choice(name) for column, _, name in pairs}
    if "" in by_column or len(by_column) < len(pairs):
        raise ArgumentTypeError(
            f"{text!r} must name each column once, as in step=gamma,angle=vonmises"
        )
    return by_column
