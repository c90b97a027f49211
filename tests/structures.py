"""Problems with end weights, shared emissions, StayOrJump or a model per sequence.

Each is solved by the oracle in its expanded dense form, and can be passed in any form of input.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import oracles
from contract import assert_counts_close, assert_logs_close, assert_probs_close, dense, fields
from numpy.testing import assert_array_equal
from oracles import log_of, logsumexp
from problems import LONG, RAGGED, SHORT, band, scattered, sticky, stochastic
from scipy import sparse

import hmmfast
from hmmfast import StayOrJump

CAUSAL = ("filtered", "score_steps")
FUNCTIONS = ("score", "forward", "backward", "posteriors", "viterbi", "expected_counts", *CAUSAL)
STAYS = ("scalar", "by-state", "by-step", "by-both")
KINDS = ("dense", "sparse", "per-step", *STAYS)
PADDING = {"log_alpha": -np.inf, "log_beta": -np.inf, "probs": 0, "path": -1, "steps": 0}


def pad(arrays, filler):
    padded = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), filler)
    padded = padded.astype(arrays[0].dtype)
    for rows, array in zip(padded, arrays, strict=True):
        rows[: len(array)] = array
    return padded


def join(arrays, form, filler=np.nan):
    """An array per sequence, in a form of input."""
    if form == "padded":
        return pad(arrays, filler)
    return list(arrays) if form == "list" else np.concatenate(arrays)


def summed_to(shape, counts):
    """(T, K) counts, summed over the axes along which a `stay` of this shape is repeated."""
    if not shape:
        return counts.sum()
    return counts.sum(tuple(a for a in (0, 1) if shape[a] != counts.shape[a]), keepdims=True)


@dataclass
class Chain:
    """One sequence and its model. `kind` is the form of `trans`."""

    kind: str
    start: np.ndarray
    trans: object
    log_emit: np.ndarray
    end: np.ndarray | None = None
    emit_index: np.ndarray | None = None
    log: bool = False

    def as_log(self, weights):
        return np.asarray(weights, np.longdouble) if self.log else log_of(weights)

    @cached_property
    def log_trans(self):
        if self.kind == "sparse" and self.log:
            stored, matrix = self.trans.tocoo(), np.full(self.trans.shape, -np.inf)
            matrix[stored.row, stored.col] = stored.data
            return matrix
        if self.kind not in STAYS:
            return self.as_log(dense(self.trans))
        stay = np.atleast_2d(self.trans.stay).astype(np.longdouble)[..., None]
        matrices = log_of(stay * np.eye(len(self.start)) + (1 - stay) * self.trans.target)
        return matrices[0] if self.kind in STAYS[:2] else matrices

    @cached_property
    def by_state(self):
        columns = slice(None) if self.emit_index is None else self.emit_index
        return self.log_emit[:, columns].astype(np.longdouble)

    @cached_property
    def log_end(self):
        return np.zeros(len(self.start)) if self.end is None else self.as_log(self.end)

    @cached_property
    def expanded(self):
        """The oracle's arguments, with the end weights as part of the last emission."""
        log_emit = self.by_state.copy()
        log_emit[-1:] += self.log_end
        return self.as_log(self.start), self.log_trans, log_emit

    @cached_property
    def truth(self):
        """Every function's results, by the names that they have there."""
        whole = oracles.by_recursion(*self.expanded)
        log_beta = whole.log_beta.copy()
        log_beta[-1:] = self.log_end
        steps, log_filtered = self._filter()
        return whole._asdict() | {
            "log_beta": log_beta,
            "log_alpha": log_filtered + steps.cumsum()[:, None],
            "filtered": np.exp(log_filtered).astype(float),
            "steps": steps,
            "open_log_prob": steps.sum(),
        }

    def _filter(self):
        """Normalised at each step, so that no step's share is the difference of two totals."""
        steps, rows = np.full_like(self.by_state[:, 0], -np.inf), self.by_state - np.inf
        prior = self.as_log(self.start)
        for t, log_emit in enumerate(self.by_state):
            steps[t] = logsumexp(prior + log_emit)
            if steps[t] == -np.inf:
                break
            rows[t] = prior + log_emit - steps[t]
            matrix = self.log_trans if self.log_trans.ndim == 2 else self.log_trans[t]
            prior = logsumexp(rows[t, :, None] + matrix, axis=0)
        return steps, rows

    @cached_property
    def moves(self):
        """The expected transitions, in the form of `trans`."""
        moves = self.truth["moves"]
        if self.kind not in STAYS:
            return moves
        moves = moves if moves.ndim == 3 else moves[None]
        stay, target = np.asarray(self.trans.stay, float), self.trans.target
        either = stay + (1 - stay) * target
        stays = np.diagonal(moves, 0, 1, 2) * stay / np.where(either > 0, either, 1)
        return StayOrJump(summed_to(stay.shape, stays), moves.sum((0, 1)) - stays.sum(0))

    def assert_best(self, path):
        if not np.array_equal(path, self.truth["best_path"]):  # then it has to be as good
            assert self.truth["best_log_prob"] > -np.inf
            assert path.min() >= 0
            log_prob = oracles.path_log_prob(*self.expanded, path)
            assert_logs_close(log_prob, self.truth["best_log_prob"])


def assert_moves_close(actual, expected):
    assert isinstance(actual, StayOrJump) == isinstance(expected, StayOrJump)
    if isinstance(expected, list | StayOrJump):
        assert isinstance(actual, type(expected))
        for pair in zip(actual, expected, strict=True):
            assert_moves_close(*pair)
    else:
        assert_counts_close(dense(actual), expected)


def assert_same_bits(result, other):
    if isinstance(result, list | tuple):
        for pair in zip(result, other, strict=True):
            assert_same_bits(*pair)
    else:
        assert_array_equal(dense(result), dense(other), strict=True)


@dataclass
class Batch:
    """Chains that share the first one's model, or have `own` models."""

    chains: list
    own: bool = False

    @property
    def lengths(self):
        return [len(chain.log_emit) for chain in self.chains]

    @property
    def forms(self):
        if len({chain.log_emit.shape[1] for chain in self.chains}) > 1:
            return ("list",)
        return ("single",) * (len(self.chains) == 1 and not self.own) + ("packed", "padded", "list")

    def _shared(self, values, form, filler, merge):
        """Transitions, or their counts, of all chains as one argument or result."""
        kind = self.chains[0].kind
        if kind in STAYS:
            stays, targets = zip(*values, strict=True)
            if kind in STAYS[2:]:
                return StayOrJump(join(stays, form, filler), merge(targets))
            lifted = form == "padded" and kind == "by-state"
            return StayOrJump(merge(stays)[None] if lifted else merge(stays), merge(targets))
        return join(values, form, filler) if kind == "per-step" else merge(values)

    def run(self, function, form="packed", **options):
        def given(name):
            values = [getattr(chain, name) for chain in self.chains]
            return values if self.own and values[0] is not None else values[0]

        trans = [chain.trans for chain in self.chains]
        if not self.own:
            trans = self._shared(trans, form, np.nan, lambda values: values[0])
        if function not in CAUSAL:
            options["end"] = given("end")
        return getattr(hmmfast, function)(
            given("start"),
            trans,
            join([chain.log_emit for chain in self.chains], form),
            self.lengths if form in ("packed", "padded") else None,
            emit_index=given("emit_index"),
            log=self.chains[0].log,
            **options,
        )

    def _split(self, name, value, form):
        """A result's rows by sequence, once its form and padding have been checked."""
        unlike = len({len(chain.start) for chain in self.chains}) > 1
        if form == "list" or (unlike and name not in ("path", "steps")):
            assert isinstance(value, list)
            return value
        assert isinstance(value, np.ndarray)
        if form != "padded":
            return np.split(value, np.cumsum(self.lengths)[:-1])
        rows = [rows[:n] for rows, n in zip(value, self.lengths, strict=True)]
        assert_array_equal(value, pad(rows, PADDING[name]))
        return rows

    def check(self, function, form="packed", **options):
        """Call the function, hold all that it returns to the contract, and return it."""
        result = self.run(function, form, **options)
        found = {"steps": result} if function == "score_steps" else fields(result)
        if "log_prob" in found:
            name = {"viterbi": "best_log_prob", "filtered": "open_log_prob"}.get(function)
            log_prob = [chain.truth[name or "log_prob"] for chain in self.chains]
            assert_logs_close(found["log_prob"], log_prob[0] if form == "single" else log_prob)
        for name in found.keys() & PADDING.keys():
            for chain, rows in zip(self.chains, self._split(name, found[name], form), strict=True):
                if name == "path":
                    chain.assert_best(rows)
                elif name == "probs":
                    kind = "filtered" if function == "filtered" else "posteriors"
                    assert_probs_close(rows, chain.truth[kind])
                else:
                    assert_logs_close(rows, chain.truth[name])
        if function == "expected_counts":
            starts = [chain.truth["posteriors"][:1].sum(axis=0) for chain in self.chains]
            moves = [chain.moves for chain in self.chains]
            assert_moves_close(result.start, starts if self.own else sum(starts))
            expected = moves if self.own else self._shared(moves, form, 0.0, sum)
            assert_moves_close(result.trans, expected)
            entries = result.trans if self.own else [result.trans]
            for chain, counts in zip(self.chains, entries, strict=False):
                assert sparse.issparse(counts) == (chain.kind == "sparse")
        return result


def shared(kind, n_states, lengths, *, end=True, width=None, spread=2.0, log=False, seed=0):
    """A random batch. With a `width`, states share that many columns, and one more is unread."""
    rng = np.random.default_rng([seed, n_states])

    def weights(*shape, allowed=True):
        probs = stochastic((rng.random(shape) + 0.01) * allowed)
        return log_of(probs).astype(float) + rng.normal(2, 1, shape) if log else probs

    start, target = weights(n_states), stochastic(rng.random(n_states) + 0.01)
    last = 3 * weights(n_states, allowed=np.arange(n_states) % 3 != 1) if end else None
    index = None if width is None else rng.integers(1, width + 1, n_states)
    match kind:
        case "dense":
            trans = weights(n_states, n_states)
        case "sparse":
            allowed = scattered(n_states, 2 / n_states)
            stored = weights(n_states, n_states, allowed=allowed)[allowed]
            trans = sparse.csr_array((stored, allowed.nonzero()), shape=allowed.shape)
        case "scalar":
            trans = StayOrJump(0.8, target)
        case "by-state":
            trans = StayOrJump(rng.random((1, n_states)), target)
    chains = []
    for n in lengths:
        if kind == "per-step":
            trans = weights(n, n_states, n_states)
        elif kind in STAYS[2:]:
            trans = StayOrJump(rng.random((n, 1 if kind == "by-step" else n_states)), target)
        log_emit = spread * rng.normal(size=(n, n_states if width is None else width + 1)) - 1
        if width is not None:
            log_emit[:, 0] = np.nan
        chains.append(Chain(kind, start, trans, log_emit, last, index, log))
    return Batch(chains)


def own(kinds, sizes, lengths, **options):
    """A model per sequence, which takes the kinds and the numbers of states in turn."""
    batches = (
        shared(kinds[n % len(kinds)], sizes[n % len(sizes)], [length], seed=n, **options)
        for n, length in enumerate(lengths)
    )
    return Batch([batch.chains[0] for batch in batches], own=True)


def changed(batch, **changes):
    """Each change is a new value, or a function from a chain to one."""

    def change(chain):
        return replace(chain, **{k: v(chain) if callable(v) else v for k, v in changes.items()})

    return Batch([change(chain) for chain in batch.chains], batch.own)


def with_holes(batch, share):
    rng = np.random.default_rng(4)
    for chain in batch.chains:
        chain.log_emit[rng.random(chain.log_emit.shape) < share] = -np.inf
    return batch


def with_step(batch, sequence, step, shift):
    batch.chains[sequence].log_emit[step] += shift
    return batch


def with_stays(batch, values, target=None):
    """Every stay is one of a few values."""

    def trans(chain):
        stay = np.random.default_rng(5).choice(values, np.shape(chain.trans.stay))
        return StayOrJump(stay[()], chain.trans.target if target is None else np.array(target))

    return changed(batch, trans=trans)


def aligned(batch, as_matrix=sparse.csr_array):
    """Left to right from the first state to the last, which short sequences can't reach."""
    return changed(
        batch,
        start=lambda chain: np.eye(len(chain.start))[0],
        trans=lambda chain: as_matrix(stochastic(1.0 * band(len(chain.start), 0, 2))),
        end=lambda chain: np.eye(len(chain.start))[-1],
    )


def sunken_end(kind, trans, lengths):
    """The only state that may end the sequence has sunk far below the smallest double."""
    return changed(
        shared(kind, 2, lengths),
        trans=trans,
        log_emit=lambda chain: chain.log_emit / 10 - [0, 30],
        end=np.array([0.0, 1.0]),
    )


def in_float32(batch):
    return changed(batch, log_emit=lambda chain: chain.log_emit.astype(np.float32))


def repeated(batch, times):
    return Batch(batch.chains * times, batch.own)


HALVES = np.full(2, 0.5)
BUILDERS = {}
for shape, n in {"batch": RAGGED, "one": (150,)}.items():
    some = {
        "sunken-end": partial(sunken_end, "dense", np.eye(2), n),
        "sunken-end-scalar": partial(sunken_end, "scalar", StayOrJump(1.0, HALVES), n),
        "end-zero": lambda n=n: changed(shared("dense", 3, n), end=np.zeros(3)),
        "end-tiny": lambda n=n: changed(shared("dense", 3, n), end=np.array([1e-320, 0, 1e-300])),
        "end-huge": lambda n=n: changed(shared("scalar", 3, n), end=np.array([1e308, 1e308, 1])),
        "end-wide": lambda n=n: changed(
            shared("sparse", 4, n, log=True, spread=300.0), end=np.array([-900, 2e3, 0, -1e30])
        ),
        "aligned-sparse": lambda n=n: aligned(shared("sparse", 23, n, width=5, spread=20.0)),
        "aligned-dense": lambda n=n: aligned(shared("dense", 9, n, width=3), np.asarray),
        "stay-or-never": lambda n=n: with_stays(shared("by-both", 5, n, spread=200.0), [0.0, 1.0]),
        "stay-mostly": lambda n=n: with_stays(
            shared("by-step", 3, n, spread=100.0), [1, 1, 1, 1 - 1e-16, 1e-320]
        ),
        "stay-never": lambda n=n: with_stays(shared("scalar", 4, n), [0.0]),
        "target-zeros": lambda n=n: with_stays(
            shared("by-state", 4, n, spread=100.0), [0.5, 0.9], [0, 0.5, 0, 0.5]
        ),
        "target-tiny": lambda n=n: with_stays(
            shared("scalar", 3, n, spread=500.0), [0.9], [1e-320, 1, 1e-200]
        ),
        "index-only": partial(shared, "dense", 7, n, end=False, width=3),
        "index-wider": partial(shared, "dense", 3, n, width=40),
        "index-one-column": partial(shared, "sparse", 12, n, width=1),
    }
    for kind in KINDS:
        some |= {
            kind: partial(shared, kind, 5, n, end=kind not in STAYS),
            f"{kind}-index": partial(shared, kind, 11, n[:11], width=4),
            f"{kind}-extreme": partial(shared, kind, 4, n, spread=1000.0, width=6, log=True),
        }
    for kind in ("sparse", "by-step"):
        some |= {
            f"{kind}-holes": lambda k=kind, n=n: with_holes(shared(k, 9, n, width=8), 0.1),
            f"{kind}-dead-step": lambda k=kind, n=n: with_step(shared(k, 3, n), 0, 9, -np.inf),
            f"{kind}-outlier": lambda k=kind, n=n: with_step(shared(k, 3, n, width=3), 0, 9, -1e7),
            f"{kind}-float32": lambda k=kind, n=n: in_float32(shared(k, 9, n, width=5)),
        }
    BUILDERS |= {f"{name}-{shape}": builder for name, builder in some.items()}
for place, k in enumerate((1, 2, 3, 4, 6, 7, 8, 9, 16, 17, 33, 70)):
    for shape, n in {"batch": RAGGED if k < 9 else SHORT, "one": (20,)}.items():
        BUILDERS[f"jump-{k}-{shape}"] = partial(shared, STAYS[place % 4], k, n)
        BUILDERS[f"index-{k}-{shape}"] = partial(shared, KINDS[place % 2], k, n, width=k // 2 + 1)
BUILDERS |= {
    "jump-301": partial(shared, "by-both", 301, (4,)),
    "jump-203-extreme": partial(shared, "by-step", 203, (3, 4), spread=900.0, width=7),
    "sparse-301": partial(shared, "sparse", 301, (5,), width=3),
    "single-steps": partial(shared, "by-both", 3, (1,) * 20, width=2),
    "all-empty": partial(shared, "scalar", 3, (0, 0, 0), width=2),
    "many": lambda: repeated(shared("by-step", 4, RAGGED, width=3), 12),
    "many-aligned": lambda: repeated(aligned(shared("sparse", 9, RAGGED, width=3, spread=20.0)), 8),
    "own-plain": partial(own, ["dense"], [4], RAGGED, end=False),
    "own-one": partial(own, ["dense"], [4], (30,)),
    "own-as-many-as-states": partial(own, ["dense"], [3], (3, 3, 3)),
    "own-kinds": partial(own, KINDS, [5], RAGGED),
    "own-widths": partial(own, KINDS, [3, 1, 17, 8, 2], RAGGED),
    "own-sizes": partial(own, KINDS, [3, 1, 40, 8, 2], SHORT, width=4),
    "own-extreme": partial(own, KINDS, [3, 6], RAGGED, width=4, spread=1000.0, log=True),
    "own-holes": lambda: with_holes(own(KINDS, [2, 5], RAGGED, width=3), 0.1),
    "own-float32": lambda: in_float32(own(KINDS, [4, 9], SHORT, width=3)),
    "own-aligned": lambda: aligned(own(["sparse"], [5, 21, 12], RAGGED, width=6, spread=20.0)),
    "own-many": lambda: repeated(own(KINDS, [4, 7], RAGGED, width=3), 8),
    "own-long": partial(own, ["by-step", "dense"], [3, 2], (9, LONG // 2, 0, 40), width=2),
    "long-index": partial(shared, "dense", 4, (LONG + 1,), width=3),
    "long-by-step": partial(shared, "by-step", 3, (LONG,)),
    "long-among-short": partial(shared, "by-both", 3, (*SHORT, LONG // 2, *RAGGED), width=4),
    "long-barely-forgets": lambda: changed(
        shared("dense", 2, (LONG // 2,), spread=0.01), trans=sticky(2, 1e-9)
    ),
    "long-sunken-end": partial(sunken_end, "scalar", StayOrJump(1.0, HALVES), (LONG // 2,)),
    "long-impossible": lambda: with_step(shared("by-state", 2, (LONG // 2,)), 0, 7001, -np.inf),
}


@cache
def batch_named(name):
    return BUILDERS[name]()
