"""The methods of models with inputs, lags, stays or times, against all their paths."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import logsumexp
from regressions import COMBINED, OF_TRANSITIONS, SETUPS, Durations, joined, rows
from test_pickles import private_modules

import hmmfast

every_setup = pytest.mark.parametrize("name", SETUPS)


@cache
def small(name):
    """The setup, a few rows with gaps, and the paths through them."""
    setup = SETUPS[name]
    table = setup.with_gaps(setup.simulate(9 if setup.n_states == 2 else 7))
    return setup, table, setup.paths(table)


def filtered(paths):
    return np.array([paths.probs(slice(t + 1))[t] for t in range(paths.logs.shape[1])])


@every_setup
def test_probabilities(name, isa):
    setup, table, paths = small(name)
    model, n_rows = setup.model(), len(table["a"])
    totals = [logsumexp(paths.joint(slice(t))) for t in range(n_rows + 1)]
    assert_allclose([model.score(table), setup.score(table)], totals[-1], rtol=1e-12)
    assert_allclose(model.score_steps(table), np.diff(totals), atol=1e-11)
    assert_allclose(model.predict_proba(table), paths.probs(), atol=1e-11)
    assert_allclose(model.filter_proba(table), filtered(paths), atol=1e-11)
    if setup.memory:
        with pytest.raises(ValueError, match="depends on earlier states"):
            model.log_emissions(table)
    else:
        assert_allclose(model.log_emissions(table), setup.log_emit(table), 1e-12, 1e-12)


def numbers(setup, states):
    """The places of paths in the enumeration."""
    return states @ setup.n_states ** np.arange(states.shape[-1])[::-1]


@every_setup
def test_paths_are_in_the_users_states(name):
    setup, table, paths = small(name)
    model, joint = setup.model(), paths.joint()
    log_prob, best = model.decode(table)
    assert_allclose([log_prob, joint[numbers(setup, best)]], joint.max(), rtol=1e-12)
    log_prob, each = model.decode(table, algorithm="map")
    assert_array_equal(each, paths.probs().argmax(axis=1))
    assert_allclose(log_prob, joint[numbers(setup, each)], rtol=1e-12)

    log_probs, found = model.best_paths(table, n=40)
    assert len(set(numbers(setup, found))) == 40
    assert_allclose([log_probs, joint[numbers(setup, found)]], [np.sort(joint)[:-41:-1]] * 2, 1e-12)
    drawn = numbers(setup, model.sample_paths(table, n=10_000, random_state=0))
    assert_allclose(np.bincount(drawn, minlength=len(joint)) / 10_000, paths.given(), atol=0.02)


@every_setup
def test_a_stream_takes_any_chunks_and_can_be_copied(name):
    setup, table, paths = small(name)
    expected = filtered(paths)
    for stops in range(1, len(expected) + 1), [0, 1, 1, 5, 99]:
        stream, first = setup.model().stream(), 0
        for stop in stops:
            chunk = rows(table, slice(first, stop))
            branch, stream = copy.copy(stream), pickle.loads(pickle.dumps(stream))
            for each in branch, stream:
                assert_allclose(each.update(chunk), expected[first:stop], atol=1e-11)
            first = stop
        assert_allclose(stream.log_prob, logsumexp(paths.joint()), rtol=1e-12)
        assert stream.n_steps == len(expected)
    assert private_modules(stream) == []


@every_setup
def test_sequences_in_any_form_are_each_as_alone(name):
    setup, table, _ = small(name)
    lengths, model = [len(table["a"]), 0, 1, 4, 2], setup.model()
    tables = [rows(table, slice(len(table["a"]) - n, None)) for n in lengths]
    each = [setup.paths(own) for own in tables if len(own["a"])]
    scores = np.insert([logsumexp(paths.joint()) for paths in each], 1, 0)
    probs, whole = np.vstack([paths.probs() for paths in each]), joined(tables)
    assert_allclose(model.score_sequences(whole, lengths), scores, atol=1e-11)
    assert_allclose(hmmfast.score_models([model, model], tables).T, [scores] * 2, atol=1e-11)
    assert_allclose(np.vstack(model.predict_proba(tables)), probs, atol=1e-11)
    assert [*map(len, model.predict(tables))] == lengths
    assert model.score(tables[1]) == 0
    assert model.predict_proba(tables[1]).shape == (0, setup.n_states)

    order = np.concatenate([*map(np.arange, lengths)]).argsort(kind="stable")
    mixed = rows(whole | {"id": np.repeat([*"vwxyz"], lengths)}, order)
    by_column = setup.model(sequence_column="id")
    assert_allclose(by_column.score_sequences(mixed), np.delete(scores, 1), atol=1e-11)
    assert_allclose(by_column.predict_proba(mixed), probs[order], atol=1e-11)
    ours, theirs = by_column.pseudo_residuals(mixed), model.pseudo_residuals(tables)
    assert_allclose(ours["y"], np.concatenate(theirs["y"])[order], atol=1e-11)


@every_setup
def test_criteria_count_the_rows_that_have_an_observation(name):
    setup, table, _ = small(name)
    model = setup.model()
    n_parameters = model.aic(table) / 2 + model.score(table)
    penalty = np.log(setup.counts(table).sum()) * n_parameters
    assert_allclose(model.bic(table), penalty - 2 * setup.score(table))


@pytest.mark.parametrize("name", ["full", "Gamma", "centred", *OF_TRANSITIONS, *COMBINED])
def test_a_long_sequence_is_exact_and_the_same_on_any_threads(name):
    setup = SETUPS[name]
    short = setup.with_gaps(setup.simulate(300))
    table = joined([short | {"time": short["time"] + 400 * n} for n in range(22)])
    one, two = (setup.model(n_threads=n) for n in (1, 2))
    for method in "score", "score_steps", "predict", "predict_proba", "filter_proba":
        assert_array_equal(getattr(one, method)(table), getattr(two, method)(table))
    # The oracle for stays is quadratic, so a stream links it to the whole.
    known = 300 if isinstance(setup.moves, Durations) else None
    assert_allclose(one.score_steps(table)[:known].sum(), setup.score(rows(table, slice(known))))
    stream = one.stream()
    probs = [stream.update(rows(table, slice(n, n + 1100))) for n in range(0, 6600, 1100)]
    assert_allclose(np.vstack(probs), one.filter_proba(table), atol=1e-9)
    assert_allclose(stream.log_prob, one.score(table), rtol=1e-12)
