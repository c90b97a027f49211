"""Poisson and multinomial densities where their terms cancel, against decimal arithmetic."""

from decimal import Decimal, localcontext
from math import factorial

import numpy as np
import pytest
from contract import assert_logs_close
from numpy.testing import assert_array_equal

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._model.stack import Emissions
from hmmfast.emissions import Multinomial, Poisson
from hmmfast.emissions._terms import Place

SIZES = [300, 8000, 9000, 10**6, 10**9, 10**12, 10**15]


@pytest.fixture(autouse=True)
def _many_digits():
    with localcontext(prec=50):
        yield


def log_factorial(count):
    if count < 300:
        return Decimal(factorial(int(count))).ln()
    x = Decimal(count)
    series = 1 / (12 * x) - 1 / (360 * x**3) + 1 / (1260 * x**5)
    return x * x.ln() - x + (Decimal(2 * np.pi) * x).ln() / 2 + series


def term(count, rate):
    """log(rate^count / count!)."""
    return Decimal(count) * Decimal(rate).ln() - log_factorial(count) if count else 0


def poisson(row, rates):
    return sum(term(x, rate) - Decimal(rate) for x, rate in zip(row, rates, strict=True) if x == x)


def multinomial(row, probs, n_trials):
    seen = row == row
    total, others = row[seen].sum(), sum(map(term, row[seen], probs[seen]))
    if seen.all() or total == 0 == seen.sum():
        return log_factorial(total) + others
    if n_trials:
        unseen = term(n_trials - total, sum(map(Decimal, probs[~seen])))
        return log_factorial(n_trials) + others + unseen
    mass = sum(map(Decimal, probs[seen]))
    if total and not mass:
        return -np.inf
    return log_factorial(total) + others - (Decimal(total) * mass.ln() if total else 0)


def densities(family, X):
    (values,) = family.values().values()
    place = Place(len(values), X.shape[1], missing=bool(np.isnan(X).any()))
    return engine.log_emissions(Emissions([family.placed(place)]).emitter(), Batch(X))


def with_gaps(X, rng):
    return np.where(rng.random(X.shape) < 0.3, np.nan, X)


def test_a_rate_of_a_billion(isa):
    found = densities(Poisson([1e9]), np.array([[1_000_031_622]]))
    assert found.item() == pytest.approx(-11.780557434520075, rel=1e-14)


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_poisson(isa, size, missing):
    rng = np.random.default_rng(0)
    rates = np.array([[size, 2.5, size / 3], [1.2 * size, 0, size / 3], [0.5, 1e-310, 200]])
    X = rng.poisson(rates[rng.integers(3, size=45)]).astype(float)
    X = with_gaps(X, rng) if missing else X
    expected = [[float(poisson(row, state)) for state in rates] for row in X]
    assert_logs_close(densities(Poisson(rates), X), expected)


@pytest.mark.parametrize("gaps", ["none", "known total", "unknown total"])
@pytest.mark.parametrize("size", SIZES)
def test_multinomial(isa, size, gaps):
    rng = np.random.default_rng(0)
    table = np.array([[0.1, 0.2, 0.3, 0.4], [0.7, 0, 0.1, 0.2], [1 - 6 / size, *[2 / size] * 3]])
    X = rng.multinomial(size, table[rng.integers(3, size=45)]).astype(float)
    X = X if gaps == "none" else with_gaps(X, rng)
    n_trials = size if gaps == "known total" else None
    expected = [[float(multinomial(row, state, n_trials)) for state in table] for row in X]
    assert_logs_close(densities(Multinomial(table, trials=n_trials), X), expected)


def test_a_large_count_leaves_its_neighbours_alone(isa):
    family = Poisson([5000.0, 1e9])
    X = np.random.default_rng(0).poisson(5000, size=(50, 1))
    before = densities(family, X)
    X[-1] = 10**9
    assert_array_equal(densities(family, X)[:-1], before[:-1])
