"""A default fit finds the best sound model, in one order of states, with nothing impossible."""

import importlib.util
import io
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import textbooks
from models import allow_early_stop, assert_learned_alike, blank, by_hand, data, learned, levels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hmmfast
from hmmfast import hmm, vhmm
from hmmfast._inference.batch import Batch
from hmmfast._model import search
from hmmfast._model.data import Sequences
from hmmfast._model.stack import LONGEST_WHOLE

pytestmark = allow_early_stop
SEEDS = range(3)


@pytest.fixture(scope="module")
def generators():
    path = Path(__file__).parents[1] / "bench" / "fit_problems.py"
    spec = importlib.util.spec_from_file_location("fit_problems", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.GENERATORS


@pytest.mark.parametrize("settings", [{}, {"n_iter": 100}], ids=str)
@pytest.mark.parametrize(
    "name",
    [
        "five levels",
        "variances",
        "correlations",
        "rare level",
        "alternating",
        "twenty levels",
        "stages, many",
        "stages, one",
        "symbol stages, many",
        "multinomial",
        "mixtures in 1-D",
        "tied",
        "spherical",
        "missing values",
        "short sequences",
        "three units",
        "close rates",
        "three states of symbols",
        "100 rows",
    ],
)
def test_the_search_does_as_well_as_em_from_the_truth(generators, name, settings):
    problem = generators[name](np.random.default_rng(0))
    model = problem.model(hmm, random_state=0, **settings).fit(problem.X, problem.lengths)
    assert model.score(problem.X, problem.lengths) > problem.best - 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("n_states", [2, 3])
def test_the_published_models_of_earthquakes_are_found(n_states, seed):
    minus_log_prob, rates, *_ = textbooks.EARTHQUAKE_TABLES[n_states][200]
    model = hmm.PoissonHMM(n_states, random_state=seed).fit(textbooks.EARTHQUAKES)
    assert model.converged_
    assert_allclose(model.lambdas_[:, 0], rates, atol=0.1)
    assert_allclose(model.monitor_.history[-1], model.score(textbooks.EARTHQUAKES), atol=0.01)
    model.startprob_ = np.eye(n_states)[0]  # as in the book
    assert_allclose(model.score(textbooks.EARTHQUAKES), -minus_log_prob, atol=0.02)


def test_the_default_tolerance_leaves_little_to_gain(generators):
    problem = generators["close rates"](np.random.default_rng(0))
    model = problem.model(hmm, random_state=0).fit(problem.X)
    reached = model.score(problem.X)
    model.set_params(init_params="", params="tl", n_iter=500, tol=1e-9).fit(problem.X)
    assert model.score(problem.X) - reached < 0.01


@pytest.mark.parametrize("kind", ["Categorical", "Gaussian full", "GMM diag", "Multinomial"])
def test_given_parameters_are_trained_one_plain_iteration_at_a_time(kind):
    flat = {"covars_prior": 0} if kind.startswith("Gaussian") else {}
    X, stepwise = data(kind), by_hand(kind, n_iter=1, **flat)
    history = [stepwise.fit(X).monitor_.history[0] for _ in range(12)]
    at_once = by_hand(kind, n_iter=12, tol=-np.inf, **flat).fit(X)
    assert_allclose(at_once.monitor_.history, history, rtol=1e-11)
    assert_learned_alike(at_once, stepwise, 1e-8)


@pytest.mark.parametrize("n_rows", [300, 30_000])
@pytest.mark.parametrize("kind", ["Categorical", "Gaussian full", "VariationalGaussian diag"])
def test_the_search_is_the_same_on_any_number_of_threads(kind, n_rows):
    X = data(kind, n_rows)
    one, *more = (blank(kind, random_state=0, n_iter=30, n_threads=n).fit(X) for n in (1, 2, 3))
    for other in more:
        assert_learned_alike(other, one)
        assert list(other.monitor_.history) == list(one.monitor_.history)


@pytest.mark.parametrize("lengths", [[50_000], [26_000, 20_000], [65_536], [7_000, 33_000]])
def test_long_sequences_race_as_one_stack(lengths):
    X = np.zeros((sum(lengths), 1))
    stretches = search._cut(Sequences(Batch(X, lengths))).lengths
    assert stretches.max() <= LONGEST_WHOLE
    assert set(np.cumsum(lengths)) <= set(stretches.cumsum())


@pytest.mark.parametrize("seed", SEEDS)
def test_known_states_leave_mixtures_their_components(seed):
    X, components = levels([-3, 3, 27, 33], stay=25, n_rows=1000)
    model = hmm.GMMHMM(2, n_mix=2, random_state=seed).fit(X, states=components // 2)
    assert_allclose(np.sort(model.means_[..., 0]), [[-3, 3], [27, 33]], atol=0.25)


@pytest.mark.parametrize("n_init", [8, "auto"])
@pytest.mark.parametrize("seed", range(4))
def test_a_collapsed_fit_never_beats_a_sound_one(seed, n_init):
    X, _ = levels([[0, 0, 0], [5, 5, 5]], stay=25, n_rows=150, seed=seed)
    model = hmm.GMMHMM(2, 2, covariance_type="full", n_init=n_init, random_state=0).fit(X)
    assert np.linalg.eigvalsh(model.covars_).min() > 1e-3
    assert (model.predict_proba(X).sum(axis=0)[:, None] * model.weights_).min() > 2 * (3 + 1) - 0.5


def test_tied_values_give_a_sound_fit_or_a_warning(shared_data):
    X = np.loadtxt(shared_data / "old_faithful_geyser.csv", delimiter=",", skiprows=1)[:, 1:]
    for seed in SEEDS:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = hmm.GaussianHMM(4, random_state=seed).fit(X)
        warned = any("collapsed" in str(warning.message) for warning in caught)
        assert warned == (model.covars_.min() < 1e-4)


def test_a_collapse_with_no_sound_rival_names_the_state():
    X, states = levels([0, 10, 20])
    X[states == 2] = 20
    model = hmm.GaussianHMM(3, init_params="")
    model.startprob_, model.transmat_ = np.full(3, 1 / 3), np.full((3, 3), 1 / 3)
    model.means_, model.covars_ = [[0], [10], [20]], np.ones((3, 1))
    with pytest.warns(RuntimeWarning, match=r"(?is)(?=.*collapsed).*states? \[?2\b"):
        model.fit(X)
    assert 0 < model.covars_[2, 0, 0] < 1e-4


def test_one_sequence_does_not_settle_the_start():
    model = hmm.PoissonHMM(3, random_state=0).fit(textbooks.EARTHQUAKES)
    probs = model.predict_proba(textbooks.EARTHQUAKES)
    assert_allclose(model.startprob_, (probs[0] + probs.mean(axis=0)) / 2, atol=0.01)
    for count in 28, 41:
        assert model.filter_proba([[count]])[0, 0] < 0.05


def test_the_start_gets_one_pseudo_observation():
    X, _ = levels([0, 50, 50, 50], stay=10, n_rows=120)
    model = hmm.GaussianHMM(2, random_state=0).fit(X, [40] * 3)
    assert_allclose(model.startprob_, np.array([3 + 0.25, 0.75]) / 4, rtol=1e-6)


def test_an_unseen_move_is_merely_improbable():
    X, _ = levels([0, 50], stay=100, n_rows=200)
    model = hmm.GaussianHMM(2, random_state=0).fit(X)
    assert 1e-4 / 99 < model.transmat_[1, 0] <= 1e-3 / 99
    assert_array_equal(model.predict([[50], [0]]), [1, 0])
    assert_allclose(model.monitor_.history[-1], model.score(X), atol=1e-3)


@pytest.mark.parametrize("cls", [hmm.CategoricalHMM, hmm.MultinomialHMM])
def test_an_unseen_symbol_is_merely_improbable(cls):
    X = np.repeat([0, 2], 100)[:, None]
    X = X if cls is hmm.CategoricalHMM else np.eye(3, dtype=int)[X[:, 0]]
    unseen = cls(2, random_state=0).fit(X).emissionprob_[:, 1]
    assert ((unseen > 1e-9) & (unseen < 1e-3 / 99)).all()


def test_structural_zeros_get_no_pseudo_counts():
    model = hmm.GaussianHMM(3, init_params="mc", random_state=0)
    model.startprob_, model.transmat_ = [1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    model.fit(levels([8, 0, 4], n_rows=150)[0])
    assert_array_equal(model.startprob_, [1, 0, 0])
    assert_array_equal(model.transmat_ > 0, [[1, 1, 0], [0, 1, 1], [0, 0, 1]])
    assert_allclose(model.means_[:, 0], [8, 0, 4], atol=0.4)  # the zeros settle the order


def test_a_start_that_is_not_trained_is_even():
    model = hmm.GaussianHMM(3, params="tmc", random_state=0).fit(levels([0, 4, 8])[0])
    assert_allclose(model.startprob_, 1 / 3)


@pytest.mark.parametrize("weight", [1e-6, 1e6])
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM, hmm.PoissonHMM, hmm.CategoricalHMM])
def test_only_the_ratios_of_weights_matter(cls, weight):
    X, lengths = abs(levels([3, 9])[0]).round().astype(int), [200] * 3
    weighted = cls(2, random_state=0).fit(X, lengths, sample_weight=[weight] * 3)
    assert_learned_alike(weighted, cls(2, random_state=0).fit(X, lengths), 1e-3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM, vhmm.VariationalGaussianHMM])
def test_states_are_ordered_by_the_mean_of_the_first_feature(cls, seed):
    X, states = levels([[3, -9], [-3, 9]], stay=100, n_rows=200)
    assert_array_equal(cls(2, random_state=seed).fit(X / 100).predict(X / 100), 1 - states)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("drift", [0.05, -0.05])
def test_calm_comes_before_volatile_where_the_means_are_alike(drift, seed):
    volatile, calm = stats.zscore(np.random.default_rng(0).normal(size=(2, 300, 1)), axis=1)
    model = hmm.GaussianHMM(2, random_state=seed).fit(np.vstack([3 * volatile, calm + drift]))
    assert_allclose(model.covars_.ravel(), [1, 9], rtol=0.05)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cls", [hmm.CategoricalHMM, vhmm.VariationalCategoricalHMM])
def test_symbols_order_states_by_their_index(cls, seed):
    states = np.repeat([1, 2, 0, 2, 1, 0], 60)
    X = (2 * states + np.random.default_rng(0).integers(2, size=360))[:, None]
    assert_array_equal(cls(3, random_state=seed).fit(X).predict(X), states)


@pytest.mark.parametrize("by", ["values", "labels", "priors"])
def test_what_the_user_says_of_the_states_settles_their_order(by):
    X, states = levels([8, 0, 4])
    model = hmm.GaussianHMM(3, random_state=0)
    if by == "values":
        model.set_params(init_params="stc").means_ = [[7], [1], [4]]
    if by == "priors":
        model.set_params(means_prior=np.array([[8], [0], [4]]), means_weight=5)
    labels = np.where(np.arange(600) % 40, -1, states) if by == "labels" else None
    assert_allclose(model.fit(X, states=labels).means_[:, 0], [8, 0, 4], atol=0.3)


@pytest.mark.parametrize("seed", SEEDS)
def test_variational_fits_prune_the_states_that_they_do_not_need(seed):
    X, _ = levels([0, 5, 10], n_rows=900)
    model = vhmm.VariationalGaussianHMM(6, random_state=seed).fit(X)
    used = model.predict_proba(X).sum(axis=0) > 1
    assert_allclose(model.means_[used, 0], [0, 5, 10], atol=0.2)


@pytest.mark.parametrize("verbose", [False, True])
def test_verbose_shows_progress_and_changes_nothing(verbose, capsys):
    X, _ = levels([0, 4, 8])
    model = hmm.GaussianHMM(3, random_state=0, verbose=verbose).fit(X)
    out, err = capsys.readouterr()
    assert (out, bool(err)) == ("", verbose)
    if verbose:
        numbers = np.array(re.findall(r"-\d+\.\d+", err.replace(",", "")), float)
        assert abs(numbers - model.score(X)).min() < 0.1
    assert_learned_alike(model, hmm.GaussianHMM(3, random_state=0).fit(X))


def test_an_interrupt_keeps_the_best_so_far(monkeypatch):
    class Impatient(io.StringIO):
        """Presses Ctrl-C, once, at the third line of progress."""

        def write(self, text):
            before, written = self.getvalue().count("\n"), super().write(text)
            if before < 3 <= self.getvalue().count("\n"):
                raise KeyboardInterrupt
            return written

    X, _ = levels([0, 4, 8])
    model = hmm.GaussianHMM(3, random_state=0, verbose=True, tol=-np.inf, n_iter=200)
    monkeypatch.setattr(sys, "stderr", Impatient())
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert not model.converged_
    assert_allclose(np.sort(learned(model)["means_"][:, 0]), [0, 4, 8], atol=0.5)
    assert model.score(X) >= model.monitor_.history[-1] - 1e-3


def test_fits_in_two_threads_lose_no_later_warning(python):
    code = """
        import sys, warnings
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        from hmmfast import hmm

        def fit(seed):
            X = np.random.default_rng(seed).poisson(5, (2000 + 500 * (seed % 3), 1))
            hmm.PoissonHMM(3, n_init=3, n_iter=20, random_state=seed).fit(X)

        fit(0)
        sys.setswitchinterval(1e-5)
        sys.stderr, filters = sys.stdout, list(warnings.filters)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fit, range(20)))
        assert warnings.filters == filters
        warnings.warn("still heard")
    """
    assert "still heard" in python(code=code)


@pytest.mark.parametrize(
    "kind", ["Categorical", "Gaussian full", "GMM diag", "Poisson", "VariationalGaussian diag"]
)
def test_each_of_many_fits_is_the_lone_fit(kind):
    sequences = np.split(data(kind, 1000), [100, 300, 350, 550])
    model = blank(kind, n_components=2, random_state=0, n_iter=50)
    fits = hmmfast.fit_each(model, sequences)
    assert not learned(model)
    for fit, X in zip(fits, sequences, strict=True):
        alone = blank(kind, n_components=2, random_state=0, n_iter=50).fit(X)
        assert (type(fit), fit.converged_) == (type(alone), alone.converged_)
        assert_learned_alike(fit, alone, 1e-6)


def test_many_fits_start_from_given_parameters_and_take_batches():
    X, model = data("Poisson"), by_hand("Poisson", n_iter=3)
    entries = [X[:100], [X[100:150], X[150:]]]
    for fit, entry in zip(hmmfast.fit_each(model, entries), entries, strict=True):
        assert_learned_alike(fit, by_hand("Poisson", n_iter=3).fit(entry), 1e-9)
    assert_learned_alike(model, by_hand("Poisson"))
    assert hmmfast.fit_each(model, []) == []


def test_entries_that_cannot_be_fitted_are_none_with_one_warning():
    good, _ = levels([0, 5], n_rows=200)
    sequences = [good, good + 1, good[:0], good + 2, np.vstack([good, [np.nan]])]
    with pytest.warns(Warning, match=r"(?s)\b2\b.*\b4\b.*NaN") as caught:
        fits = hmmfast.fit_each(hmm.GaussianHMM(2, random_state=0), sequences)
    assert len(caught) == 1
    assert [n for n, fit in enumerate(fits) if fit is None] == [2, 4]
    assert_allclose(fits[3].means_[:, 0], [2, 7], atol=0.25)


@pytest.mark.parametrize("kind", ["Categorical", "Gaussian full", "GMM diag"])
def test_the_order_of_the_sequences_does_not_matter(kind):
    sequences = np.split(data(kind, 300), [40, 100, 200])
    one, other = (blank(kind, random_state=0, n_iter=9).fit(sequences[::n]) for n in (1, -1))
    assert_allclose(other.monitor_.history, one.monitor_.history, rtol=1e-8)


@pytest.mark.parametrize("n_threads", [0, -1, 1.5])
def test_a_fit_refuses_a_bad_number_of_threads(n_threads):
    with pytest.raises(ValueError, match="n_threads must be a positive integer"):
        blank("Gaussian full", n_threads=n_threads).fit(data("Gaussian full"))
