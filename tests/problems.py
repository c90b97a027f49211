"""The problems of the battery, each aimed at one way in which a fast engine goes wrong."""

from functools import cache, partial

import numpy as np
from contract import Problem
from scipy import sparse

# Around the sizes of a vector and of a block of steps.
RAGGED = (17, 1, 0, 130, 2, 33, 16, 3, 64, 15, 0, 65, 129, 7, 31, 1, 128, 32, 9)
SHORT = (5, 1, 0, 18, 2, 3, 9, 4, 2, 6, 1)


def stochastic(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def band(n_states, below, above):
    offset = np.arange(n_states) - np.arange(n_states)[:, None]
    return (-below <= offset) & (offset <= above)


def sticky(n_states, leave):
    return (1 - leave) * np.eye(n_states) + leave / n_states


def random_problem(n_states, lengths, *, allowed=True, spread=2.0, trans=None, seed=0):
    """`allowed` masks the transitions, and `spread` is the deviation of the log-likelihoods."""
    rng = np.random.default_rng([seed, n_states])
    start = stochastic(rng.random(n_states) + 0.01)
    if trans is None:
        trans = stochastic((rng.random((n_states, n_states)) + 0.01) * allowed)
    return Problem(start, trans, [spread * rng.normal(size=(n, n_states)) - 1 for n in lengths])


def left_to_right(n_states, lengths, spread=20.0):
    problem = random_problem(n_states, lengths, allowed=band(n_states, 0, 1), spread=spread)
    problem.start = np.eye(n_states)[0]
    return problem


def per_step(n_states, lengths, spread=2.0, zeros=0.0):
    problem = random_problem(n_states, lengths, spread=spread)
    rng = np.random.default_rng(1)
    shapes = [(n, n_states, n_states) for n in lengths]
    weights = [rng.random(shape) * (rng.random(shape) >= zeros) for shape in shapes]
    problem.trans = [stochastic(w + 0.01 * np.eye(n_states)) for w in weights]
    return problem


def per_step_weights(n_states, lengths, spread):
    problem = random_problem(n_states, lengths)
    rng = np.random.default_rng(2)
    trans = [spread * rng.normal(size=(n, n_states, n_states)) for n in lengths]
    return Problem(problem.start, trans, problem.sequences, log=True)


def log_weights(n_states, lengths, spread, shift=0.0):
    rng = np.random.default_rng(3)
    start = spread * rng.normal(size=n_states) - shift
    trans = spread * rng.normal(size=(n_states, n_states)) + shift
    trans[0, -1] = start[-1] = -np.inf
    return Problem(start, trans, random_problem(n_states, lengths).sequences, log=True)


def masked(lengths, mask):
    """A huge finite penalty in place of -inf, as code for neural networks writes it."""
    problem = log_weights(5, lengths, 1.0)
    problem.trans[1, 2] = problem.start[3] = mask
    for sequence in problem.sequences:
        sequence[::3, 1] = mask
    return problem


def paid_by_all(build, penalty):
    """Every path pays the same penalty, so the probabilities are as without it.

    The oracle would lose them to rounding, and is asked only for the logs.
    """
    problem = build(penalty)
    with np.errstate(over="ignore"):
        problem.truths = [
            truth._replace(filtered=free.filtered, posteriors=free.posteriors, moves=free.moves)
            for truth, free in zip(problem.truths, build(0.0).truths, strict=True)
        ]
    return problem


def one_path(penalty, level=3.0):
    """The only possible path has to take a masked transition."""
    trans = np.array([[0, penalty], [-np.inf, 0]])
    log_emit = np.repeat([[level, -np.inf], [-np.inf, level]], 10, axis=0)
    return Problem(np.array([0, -np.inf]), trans, [log_emit], log=True)


def too_wide_to_scale(where, penalty):
    """The penalty is on every start, every move out of one step, or every emission."""
    rng = np.random.default_rng(6)
    start, trans, log_emit = (rng.integers(-6, 6, s) * 1.0 for s in (3, (12, 3, 3), (12, 3)))
    trans[8, :, 0] = -2000
    if where == "emissions":
        log_emit += penalty
    else:
        {"start": start, "moves": trans[5]}[where][:] = penalty
    return Problem(start, [trans], [log_emit], log=True)


def late_evidence(n_against, n_for):
    """State 0 sinks far below the smallest double, and later turns out to be the one."""
    symbols = np.repeat([0, 1, 0], [1, n_against, n_for])
    log_emit = np.log([[0.9, 0.1], [0.1, 0.9]])[symbols]
    return Problem(np.array([1.0, 0.0]), np.array([[0.9, 0.1], [0.0, 1.0]]), [log_emit])


def sinking(n_states, lengths, rate):
    """With no way between states, each in turn leads; `rate` nats a step part them."""
    problem = random_problem(n_states, lengths, trans=np.eye(n_states), spread=0.01)
    for sequence in problem.sequences:
        share = len(sequence) // n_states
        sequence[np.arange(share * n_states), np.repeat(np.arange(n_states), share)] += rate
    return problem


def unreachable_best(lengths):
    """The state that fits best, by thousands of nats, can't be reached at that step."""
    problem = left_to_right(6, lengths, spread=1.0)
    for sequence in problem.sequences:
        sequence[:5, 5] += 5000
    return problem


def tiny_transitions(lengths, tiny):
    """The evidence forces moves whose probability is close to underflow."""
    problem = random_problem(3, lengths, trans=sticky(3, 3 * tiny), spread=400.0)
    problem.start = np.array([1.0, tiny, tiny])
    return problem


def shifted(lengths, shift):
    problem = random_problem(4, lengths)
    problem.sequences = [sequence + shift for sequence in problem.sequences]
    return problem


def with_holes(problem, share):
    """Some states can't emit some observations."""
    rng = np.random.default_rng(4)
    for sequence in problem.sequences:
        sequence[rng.random(sequence.shape) < share] = -np.inf
    return problem


def with_dead_step(problem, *where):
    """No state emits the observation at each (sequence, step)."""
    for sequence, step in where:
        problem.sequences[sequence][step] = -np.inf
    return problem


def with_outlier(problem, sequence, step):
    """One step that plain scaling can't take, in the midst of easy ones."""
    problem.sequences[sequence][step, 0] += 3000
    problem.sequences[sequence][step + 1, -1] += 3000
    return problem


def silent_stretch():
    """Evidence everywhere but in the middle, so that only some pieces forget their start."""
    problem = random_problem(2, (2 * LONG,), trans=sticky(2, 1e-5), spread=3.0)
    problem.sequences[0][15_000:27_000] = -1.0
    return problem


def fifty_deviations():
    """Unit Gaussians at 0 and 1, and one observation at 50."""
    log_emit = -0.5 * ((50.0 - np.array([[0.0, 1.0]])) ** 2 + np.log(2 * np.pi))
    return Problem(np.full(2, 0.5), np.full((2, 2), 0.5), [log_emit])


def as_sparse(problem):
    problem.trans = sparse.csr_array(problem.trans)
    return problem


def repeated(problem, times):
    problem.sequences *= times
    return problem


def scattered(n_states, share):
    """A mask with a cycle through all states, and random transitions besides."""
    chosen = np.random.default_rng(5).random((n_states, n_states)) < share
    return chosen | np.roll(np.eye(n_states, dtype=bool), 1, axis=1)


def no_way_in(n_states):
    allowed = scattered(n_states, 0.1)
    allowed[:, 0], allowed[:, 3] = True, False
    return allowed


def with_hubs(n_hubs, n_ages):
    """Each state leads on to the next, and to the first of every other line of ages."""
    lines = np.arange(n_hubs * n_ages) // n_ages
    allowed = np.eye(len(lines), k=1, dtype=bool)
    allowed[:, ::n_ages] = lines[:, None] != np.arange(n_hubs)
    return allowed


CYCLE = np.roll(np.eye(3), 1, axis=1)
TWO_CLASSES = np.kron(np.eye(2), np.ones((2, 2)))
BATCH_AND_ONE = {"batch": RAGGED, "one": (150,)}
LONG = 20_000

BUILDERS = {}
for k in (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13, 16, 17, 21):
    BUILDERS[f"dense-{k}-batch"] = partial(random_problem, k, RAGGED)
    BUILDERS[f"dense-{k}-one"] = partial(random_problem, k, (70,))
for k in (33, 45, 64, 100):
    BUILDERS[f"dense-{k}-batch"] = partial(random_problem, k, SHORT)
    BUILDERS[f"dense-{k}-one"] = partial(random_problem, k, (20,))
for shape, n in BATCH_AND_ONE.items():
    for name, builder in {
        "extreme-3": partial(random_problem, 3, n, spread=1000.0),
        "extreme-11": partial(random_problem, 11, n, spread=300.0),
        "far-below": partial(shifted, n, -1e5),
        "far-above": partial(shifted, n, 1e4),
        "left-to-right-4": partial(left_to_right, 4, n),
        "left-to-right-13": partial(left_to_right, 13, n),
        "unreachable-best": partial(unreachable_best, n),
        "sinking-slowly": partial(sinking, 2, n, 5.0),
        "sinking-fast": partial(sinking, 3, n, 40.0),
        "tiny-transitions": partial(tiny_transitions, n, 1e-130),
        "subnormal-transitions": partial(tiny_transitions, n, 1e-320),
        "cycle": partial(random_problem, 3, n, trans=CYCLE, spread=30.0),
        "holes": lambda n=n: with_holes(random_problem(5, n, allowed=band(5, 1, 1)), 0.15),
        "outlier": lambda n=n: with_outlier(random_problem(5, n, allowed=band(5, 1, 1)), 0, 9),
        "weights": partial(log_weights, 5, n, 3.0),
        "weights-wide": partial(log_weights, 5, n, 900.0),
        "weights-shifted": partial(log_weights, 3, n, 1.0, 1e4),
        "masked-1e9": partial(masked, n, -1e9),
        "masked-1e30": partial(masked, n, -1e30),
        "masked-1e300": partial(masked, n, -1e300),
        "sparse-small": lambda n=n: as_sparse(random_problem(3, n, allowed=band(3, 0, 1))),
        "sparse-left-to-right": lambda n=n: as_sparse(left_to_right(19, n)),
        "sparse-no-way-in": lambda n=n: as_sparse(random_problem(21, n, allowed=no_way_in(21))),
        "per-step-2": partial(per_step, 2, n),
        "per-step-9": partial(per_step, 9, n),
        "per-step-zeros": partial(per_step, 4, n, spread=200.0, zeros=0.6),
        "per-step-weights": partial(per_step_weights, 3, n, 2.0),
        "per-step-weights-wide": partial(per_step_weights, 3, n, 900.0),
    }.items():
        BUILDERS[f"{name}-{shape}"] = builder
for shape, n in {"batch": SHORT, "one": (40,)}.items():
    for name, spread in {"": 2.0, "-wide": 300.0, "-drifting": 1e5}.items():
        for way, allowed in {"into": with_hubs(3, 29), "out-of": with_hubs(3, 29).T}.items():
            BUILDERS[f"{way}-hubs{name}-{shape}"] = partial(
                random_problem, 87, n, allowed=allowed | np.eye(87, dtype=bool), spread=spread
            )
BUILDERS |= {
    "dense-257-one": partial(random_problem, 257, (4,)),
    "three-sequences": partial(random_problem, 12, (40, 300, 7)),
    "single-steps": partial(random_problem, 3, (1,) * 20),
    "all-empty": partial(random_problem, 3, (0, 0, 0)),
    "many": lambda: repeated(random_problem(4, RAGGED), 40),
    "many-hard": lambda: repeated(left_to_right(5, RAGGED), 20),
    "impossible-some": lambda: with_dead_step(random_problem(3, RAGGED), (0, 0), (3, 70), (8, -1)),
    "impossible-one": lambda: with_dead_step(random_problem(9, (50,)), (0, 20)),
    "impossible-by-structure": lambda: with_holes(left_to_right(4, RAGGED), 0.1),
    "mask-on-the-only-path": partial(paid_by_all, one_path, -1e30),
    "mask-on-the-only-unlikely-path": partial(paid_by_all, partial(one_path, level=-3.0), -1e30),
    "mask-on-every-start": partial(paid_by_all, partial(too_wide_to_scale, "start"), -1e30),
    "mask-on-every-move": partial(paid_by_all, partial(too_wide_to_scale, "moves"), -1e30),
    "mask-on-every-emission": partial(paid_by_all, partial(too_wide_to_scale, "emissions"), -1e12),
    "fifty-deviations": fifty_deviations,
    "late-evidence": partial(late_evidence, 400, 1000),
    "late-evidence-batch": lambda: repeated(late_evidence(400, 1000), 11),
    "noticed-band-batch": partial(random_problem, 70, SHORT, allowed=band(70, 2, 3)),
    "noticed-band-one": partial(random_problem, 131, (30,), allowed=band(131, 7, 7), spread=50.0),
    "noticed-scatter-batch": partial(random_problem, 50, SHORT, allowed=scattered(50, 0.04)),
    "noticed-scatter-one": partial(random_problem, 90, (30,), allowed=scattered(90, 0.03)),
    "sparse-full": lambda: as_sparse(random_problem(10, SHORT)),
    "long-quick-to-forget": partial(random_problem, 4, (LONG + 1,)),
    "long-slow-to-forget": partial(
        random_problem, 2, (2 * LONG,), trans=sticky(2, 4e-4), spread=0.1
    ),
    "long-barely-forgets": partial(random_problem, 2, (LONG,), trans=sticky(2, 1e-9), spread=0.01),
    "long-silent-stretch": silent_stretch,
    "long-identity": partial(sinking, 2, (LONG,), 0.5),
    "long-cycle": partial(random_problem, 3, (LONG,), trans=CYCLE, spread=0.01),
    "long-two-classes": partial(random_problem, 4, (LONG,), allowed=TWO_CLASSES, spread=0.02),
    "long-left-to-right": partial(left_to_right, 3, (LONG,), spread=1.0),
    "long-late-evidence": partial(late_evidence, 15_000, 45_000),
    "long-outlier": lambda: with_outlier(
        random_problem(3, (LONG,), allowed=band(3, 1, 1)), 0, 9000
    ),
    "long-impossible": lambda: with_dead_step(random_problem(2, (LONG,)), (0, 13_001)),
    "long-among-short": partial(random_problem, 3, (*RAGGED, LONG, *SHORT, LONG // 3)),
    "long-sparse": lambda: as_sparse(random_problem(5, (LONG // 2,), allowed=band(5, 1, 1))),
    "long-per-step": partial(per_step, 2, (LONG,)),
    "long-weights": partial(log_weights, 3, (LONG,), 2.0, 50.0),
}


@cache
def problem_named(name):
    return BUILDERS[name]()
