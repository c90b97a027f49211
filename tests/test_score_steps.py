"""The estimators' score_steps and log_emissions."""

import numpy as np
import pytest
from contract import assert_logs_close
from models import KINDS, LENGTHS, VARIATIONAL_KINDS, allow_early_stop, data, log_densities, ready
from scipy import stats

import hmmfast
from hmmfast.emissions import Normal, Poisson


@allow_early_stop
@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
def test_each_step_is_what_it_adds_to_the_score(kind):
    model, X = ready(kind), data(kind)
    steps = model.score_steps(X, LENGTHS)
    assert steps.shape == (len(X),)
    parts = np.split(steps, np.cumsum(LENGTHS)[:-1])
    assert_logs_close([part.sum() for part in parts], model.score_sequences(X, LENGTHS))
    assert_logs_close(steps[:6].cumsum(), [model.score(X[:n]) for n in range(1, 7)])

    log_emit = model.log_emissions(X, LENGTHS)
    assert log_emit.shape == (len(X), model.n_components)
    assert_logs_close(
        hmmfast.score_steps(model.startprob_, model.transmat_, log_emit, LENGTHS), steps
    )


@pytest.mark.parametrize("kind", KINDS)
def test_log_emissions_are_scipys_densities(kind, isa):
    model, X = ready(kind), data(kind)
    assert_logs_close(model.log_emissions(X), log_densities(model, X))


@pytest.mark.parametrize("method", ["score_steps", "log_emissions"])
def test_a_list_of_sequences_gives_the_form_of_the_other_methods(method):
    model, X = ready("Gaussian diag"), data("Gaussian diag")
    sequences = np.split(X, np.cumsum(LENGTHS)[:-1])
    found = getattr(model, method)(sequences)
    assert type(found) is type(model.predict_proba(sequences))
    joined = np.concatenate(found) if isinstance(found, list) else found
    assert_logs_close(joined, getattr(model, method)(X, LENGTHS))


def test_an_impossible_step_scores_minus_infinity_from_there_on():
    model = ready("Categorical")
    model.emissionprob_ = np.tile([0.5, 0.5, 0, 0], (3, 1))
    X = np.array([[0], [2], [1], [1]])
    assert_logs_close(model.score_steps(X, [3, 1]), [np.log(0.5), -np.inf, -np.inf, np.log(0.5)])
    assert (model.log_emissions(X)[1] == -np.inf).all()


def test_a_table_keeps_its_order_and_a_missing_value_says_nothing():
    start, trans = [0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]]
    families = {"load": Normal(mean=[0, 3], sd=[1, 2]), "calls": Poisson(rate=[1, 5])}
    model = hmmfast.HMM(2, families, trans, start=start, sequence_column="id")
    table = {
        "id": np.array([7, 2, 7, 2, 2, 7]),
        "load": np.array([0.1, 2.5, np.nan, 4.0, np.nan, -1.0]),
        "calls": np.array([0, 6, 2, 3, np.nan, 1]),
    }
    expected = np.nan_to_num(stats.norm.logpdf(table["load"][:, None], [0, 3], [1, 2]))
    expected += np.nan_to_num(stats.poisson.logpmf(table["calls"][:, None], [1, 5]))
    assert_logs_close(model.log_emissions(table), expected)
    steps = model.score_steps(table)
    for rows in table["id"] == 7, table["id"] == 2:
        assert_logs_close(steps[rows], hmmfast.score_steps(start, trans, expected[rows]))
    assert_logs_close(steps[4], 0.0)
