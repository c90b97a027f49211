"""That the fast routes are taken, and the safe ones where they are needed.

Results can't tell: an engine that never cut a sequence, or was always wide, would be right too.
"""

import numpy as np
import problems
import pytest

import hmmfast
from hmmfast import _runtime
from hmmfast._inference import pieces
from hmmfast._inference.pieces import START, STOP

SUMS = ["score", "forward", "backward", "filtered", "posteriors", "expected_counts"]


@pytest.fixture
def tables(monkeypatch):
    """The tables of pieces that go to the kernels, apart from the probes."""
    seen, run = [], pieces._run

    def recording(request, table):
        if (table[:, STOP] > table[:, START]).all():
            seen.append(table.copy())
        return run(request, table)

    monkeypatch.setattr(pieces, "_run", recording)
    return seen


def wide_runs(problem, function):
    before = _runtime.kernels.count_wide_runs()
    problem.check(function)
    return _runtime.kernels.count_wide_runs() - before


def test_a_long_sequence_is_cut_and_run_once(isa, function, tables):
    problem = problems.problem_named("long-quick-to-forget")
    problem.check(function)
    (table,) = tables
    assert len(table) >= 16
    assert (table[:, STOP] - table[:, START]).sum() == problem.lengths.sum()


@pytest.fixture(scope="module")
def silent_stretch():
    """No evidence arrives in a stretch that the probes miss, so its pieces keep their guess."""
    problem = problems.random_problem(2, (40_000,), trans=problems.sticky(2, 1e-3), spread=3.0)
    problem.sequences[0][11_000:16_000] = -1.0
    return problem


def test_a_seam_that_disagrees_is_repaired(isa, function, tables, silent_stretch):
    silent_stretch.check(function)
    first, *repairs = tables
    longest = [(table[:, STOP] - table[:, START]).max() for table in tables]
    assert len(first) >= 16
    assert repairs
    assert longest[0] < max(longest[1:]) < 40_000  # pieces were joined, but not all


def test_a_chain_that_never_forgets_runs_whole(isa, function, tables):
    problems.problem_named("long-identity").check(function)
    assert [len(table) for table in tables] == [1]


@pytest.mark.parametrize("function", SUMS)
@pytest.mark.parametrize(
    "name",
    [
        "dense-3-batch",
        "dense-21-one",
        "extreme-11-batch",
        "far-below-one",
        "sparse-no-way-in-batch",
        "per-step-9-batch",
        "impossible-some",
        "long-quick-to-forget",
    ],
)
def test_easy_data_stay_in_scaled_arithmetic(isa, name, function):
    assert wide_runs(problems.problem_named(name), function) == 0


@pytest.mark.parametrize("function", SUMS)
def test_only_late_evidence_goes_to_wide_arithmetic(isa, function):
    problem = problems.late_evidence(400, 1000)
    problem.sequences += [np.zeros((30, 2))] * 10
    assert wide_runs(problem, function) == 1


@pytest.mark.parametrize("seed", range(20))
def test_a_gap_that_shrinks_only_by_rounding_leaves_the_sequence_whole(tables, seed):
    start, log_emit = [0.47, 0.53], np.random.default_rng(seed).normal(size=(100_000, 1))
    found = hmmfast.score(start, np.eye(2), log_emit + np.array([0, 1e-17]))
    assert found == pytest.approx(log_emit.sum(), abs=1e-8)
    assert [len(table) for table in tables] == [1]


@pytest.mark.parametrize("function", [hmmfast.filtered, hmmfast.posteriors])
def test_a_chain_that_forgets_slowly_is_cut_in_two(tables, monkeypatch, function):
    trans = 0.99 * np.eye(16) + 0.01 / 16
    arguments = np.full(16, 1 / 16), trans, np.random.default_rng(0).normal(0, 0.01, (20_000, 16))
    found = function(*arguments)
    assert [len(table) for table in tables] == [2]
    monkeypatch.setattr(pieces, "ALWAYS_WHOLE", 10**9)
    whole = function(*arguments)
    for own, other in zip(found, whole, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-11, atol=1e-11)
