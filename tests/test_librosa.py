"""hmmfast.librosa gives librosa's results to the last bit."""

import inspect
import itertools

import numpy as np
import pytest
from problems import band, sticky, stochastic

from hmmfast import librosa as ours

NAMES = ["viterbi", "viterbi_discriminative", "viterbi_binary"]
EVEN = np.full((2, 2), 0.5)
MATRICES = {
    "dense": lambda n, rng: stochastic(rng.random((n, n))),
    "uniform": lambda n, rng: np.full((n, n), 1 / n),
    "identity": lambda n, rng: np.eye(n),
    "loop": lambda n, rng: sticky(n, 0.3),
    "band": lambda n, rng: stochastic(1.0 * band(n, 2, 1)),
    "scattered": lambda n, rng: stochastic((rng.random((n, n)) < 0.05) + np.eye(n)[::-1]),
}


@pytest.fixture(scope="module")
def librosa():
    return pytest.importorskip("librosa")


def assert_same(librosa, name, *arguments, **options):
    results = (
        getattr(module, name)(*arguments, return_logp=True, **options)
        for module in (ours, librosa.sequence)
    )
    for found, expected in zip(*results, strict=True):
        assert type(found) is type(expected)
        np.testing.assert_array_equal(found, expected, strict=True)


def likelihoods(rng, shape):
    """Smooth values; a few levels, which tie; and mostly zeros, which force forbidden steps."""
    return rng.random(shape), rng.integers(3, size=shape) / 2, 1.0 * (rng.random(shape) < 0.03)


@pytest.mark.parametrize("name", NAMES)
def test_signatures(librosa, name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    theirs = described(librosa.sequence)
    assert described(ours)[: len(theirs)] == theirs
    assert [name for name, *_ in described(ours)[len(theirs) :]] in ([], ["transition_min_prob"])


@pytest.mark.parametrize("n_states", [1, 2, 3, 8, 13, 40, 131])
@pytest.mark.parametrize("matrix", MATRICES)
def test_paths_and_scores(librosa, isa, matrix, n_states):
    rng = np.random.default_rng(n_states)
    transition = MATRICES[matrix](n_states, rng)
    for *channels, n_steps in [(1,), (300,), (1, 1, 2), (3, 3, 40)]:
        for prob in likelihoods(rng, (*channels, n_states, n_steps)):
            assert_same(librosa, "viterbi", prob, transition)
            prob[..., 0, :] += prob.sum(axis=-2) == 0
            prob /= prob.sum(axis=-2, keepdims=True)
            options = {"p_init": np.eye(n_states)[-1], "p_state": stochastic(rng.random(n_states))}
            assert_same(librosa, "viterbi_discriminative", prob, transition, **options)


@pytest.mark.parametrize(("n_states", "n_steps"), [(2, 300_000), (40, 20_000)])
def test_a_long_sequence(librosa, isa, n_states, n_steps):
    rng = np.random.default_rng(0)
    for prob in likelihoods(rng, (n_states, n_steps)):
        assert_same(librosa, "viterbi", prob, MATRICES["band"](n_states, rng))


@pytest.mark.parametrize("shape", [(50,), (1, 1), (5, 200), (2, 3, 11, 30)])
def test_binary(librosa, isa, shape):
    rng = np.random.default_rng(0)
    n = shape[-2] if len(shape) > 1 else 1
    matrices = [EVEN, np.eye(2), sticky(2, 0.2), stochastic(rng.random((n, 2, 2)))]
    for prob, transition in itertools.product(likelihoods(rng, shape), matrices):
        assert_same(librosa, "viterbi_binary", prob, transition)
        options = {"p_state": rng.random(n).squeeze(), "p_init": rng.integers(3, size=n) / 2}
        assert_same(librosa, "viterbi_binary", prob, transition, **options)


@pytest.mark.parametrize("name", NAMES)
def test_every_mix_of_precisions(librosa, name):
    rng = np.random.default_rng(0)
    prob = stochastic(rng.random((60, 2)) * [1, 0.7]).T
    prob[:, ::7] = [[1], [0]]
    for types in itertools.product("fd", repeat=4):
        arrays = prob, np.array([[0.3, 0.7], [0, 1]]), np.array([0.4, 0.6]), np.array([0.9, 0.1])
        *arguments, p_init, p_state = map(np.asarray, arrays, types)
        options = {} if name == "viterbi" else {"p_state": p_state}
        assert_same(librosa, name, *arguments, p_init=p_init, **options)
    for dtype in (int, np.uint8, bool):
        assert_same(librosa, name, (prob > 0.5).astype(dtype), np.eye(2, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
def test_unlikely_transitions_are_pruned_as_by_librosa(librosa, isa, name, dtype):
    if "transition_min_prob" not in inspect.signature(librosa.sequence.viterbi).parameters:
        pytest.skip("needs librosa 1.0")
    rng = np.random.default_rng(0)
    for matrix, n in itertools.product(MATRICES, [2] if name == "viterbi_binary" else [3, 40]):
        transition = MATRICES[matrix](n, rng).astype(dtype)
        highest = transition.max(axis=0).min()  # any higher would cut a state off
        for prob in likelihoods(rng, (2, n, 50)):
            prob[..., 0, :] += prob.sum(axis=-2) == 0
            prob = (prob / prob.sum(axis=-2, keepdims=True)).astype(dtype)
            for least in (0, 1e-320, 1e-4, 0.3, highest, float(highest), 2, np.inf, -1, np.nan):
                try:
                    getattr(librosa.sequence, name)(prob, transition, transition_min_prob=least)
                except librosa.ParameterError:
                    with pytest.raises(ours.ParameterError):
                        getattr(ours, name)(prob, transition, transition_min_prob=least)
                else:
                    assert_same(librosa, name, prob, transition, transition_min_prob=least)


@pytest.mark.parametrize("name", NAMES)
def test_a_pruned_transition_is_never_taken(name):
    function, prob, transition = getattr(ours, name), np.eye(2)[:, [0, 0, 1]], sticky(2, 0.02)
    assert np.diff(function(prob, transition, transition_min_prob=0.01)).any()
    assert not np.diff(function(prob, transition, transition_min_prob=0.02)).any()
    for least, message in [(1, "no transition into state 0"), (-1, "at least 0")]:
        with pytest.raises(ours.ParameterError, match=message):
            function(prob, transition, transition_min_prob=least)


def test_pyin_finds_the_same_pitches(librosa, monkeypatch):
    sweep = librosa.chirp(fmin=110, fmax=440, sr=22050, duration=0.6)
    noise = np.random.default_rng(0).normal(size=4000)
    sound = np.concatenate([sweep, np.zeros(4000), noise, sweep]).astype(np.float32)
    stereo = np.stack([sound, sound[::-1]])
    expected = librosa.pyin(stereo, fmin=100, fmax=500)
    monkeypatch.setattr(librosa.sequence, "viterbi", ours.viterbi)
    np.testing.assert_equal(librosa.pyin(stereo, fmin=100, fmax=500), expected)
    assert 0.5 < expected[1].mean() < 1


def test_ties_go_to_the_lowest_state(isa):
    assert ours.viterbi(np.ones((3, 4)), np.full((3, 3), 1 / 3)).tolist() == [0, 0, 0, 0]


def test_a_forbidden_step_costs_the_smallest_float(isa):
    prob = np.eye(50)[:, [3, 3, 3, 40, 40, 40]]
    states, logp = ours.viterbi(prob, np.eye(50), return_logp=True)
    assert states.tolist() == [3, 3, 3, 40, 40, 40]
    assert logp == pytest.approx([np.log(1 / 50) - 1022 * np.log(2)], rel=1e-14)


@pytest.mark.parametrize("name", NAMES)
def test_inputs_may_be_read_only_or_empty(name):
    function = getattr(ours, name)
    prob, p_init = (np.broadcast_to(np.float32(0.5), shape) for shape in [(2, 5), 2])
    assert not function(prob, EVEN, p_init=p_init).any()
    assert function(np.empty((2, 0)), EVEN).shape[-1] == 0
    assert len(function(np.empty((0, 2, 5)), EVEN)) == 0


REFUSALS = [
    (NAMES, {"transition": np.eye(3)}, r"transition has shape \(3, 3\)"),
    (NAMES, {"transition": np.array([[1, 0], [0.5, 0.6]])}, r"transition\[1, :\] .* sums to 1.1"),
    (NAMES, {"transition": np.array([[1, 0], [2, -1]])}, r"transition\[1, 1\] = -1 is not"),
    (NAMES, {"prob": -EVEN}, r"prob\[0, 0\] = -0.5 is not a probability"),
    (NAMES, {"prob": 3 * EVEN}, r"prob\[(0, 0\] = 1.5|:, 0\] must sum to 1)"),
    (NAMES, {"p_init": np.ones(3) / 3}, r"p_init has shape \(3,\)"),
    (NAMES, {"p_init": np.array([0.5, 1.5])}, r"p_init\[(1\] = 1.5|:\] must sum to 1)"),
    (NAMES[1:], {"p_state": np.ones(1)}, r"p_state has shape \(1,\)"),
    (NAMES[1:], {"p_state": np.array([-1, 2])}, r"p_state\[0\] = -1 is not"),
]
EACH_REFUSAL = [(name, *refusal) for names, *refusal in REFUSALS for name in names]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        *EACH_REFUSAL,
        *[(name, {"prob": EVEN * [1, np.nan]}, r"prob\[0, 1\] = nan") for name in NAMES],
        ("viterbi", {"prob": np.ones(2)}, r"\(..., n_states, n_steps\)"),
    ],
)
def test_bad_input_is_named(name, change, message):
    with pytest.raises(ValueError, match=message):
        getattr(ours, name)(**{"prob": EVEN, "transition": EVEN} | change)


def test_errors_are_those_that_librosa_raises(librosa):
    for (name, change, _), module in itertools.product(EACH_REFUSAL, (ours, librosa.sequence)):
        with pytest.raises(librosa.ParameterError):
            getattr(module, name)(**{"prob": EVEN, "transition": EVEN} | change)


def test_librosa_itself_is_not_needed(python):
    code = """
        import sys
        sys.modules["librosa"] = None
        from hmmfast.librosa import viterbi
        print(viterbi([[0.9, 0.1], [0.1, 0.9]], [[0.5, 0.5], [0.5, 0.5]]))
    """
    assert python(code=code) == "[0 1]\n"
