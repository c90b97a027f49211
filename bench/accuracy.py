"""Which libraries get the hard cases right. The cases and their answers are those of the tests."""

import sys
from dataclasses import replace
from pathlib import Path

import adapters
import numpy as np
from cases import N_SYMBOLS, Workload, generate
from measure import agree, tolerances_for

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from problems import problem_named

HARD_CASES = {
    "late evidence, 1,401 steps": "late-evidence",
    "late evidence, 60,001 steps": "long-late-evidence",
    "an observation 50 deviations out": "fifty-deviations",
    "the best state can't be reached": "unreachable-best-one",
    "the identity": "long-identity",
    "a pure cycle": "long-cycle",
    "two closed classes": "long-two-classes",
    "an observation that no state emits": "impossible-one",
}
# The other adapters go round their libraries' checks of input, for speed.
WITH_THEIR_CHECKS = ["hmmfast", "hmmlearn", "hmmlearn_scaling"]


def verdict(name: str, operation: str, work: Workload, expected: object) -> str | None:
    """Either "right" or what went wrong. With nothing `expected`, a ValueError is right."""
    try:
        job = adapters.load(name).prepare(operation, work)
        if job is None:
            return None
        answer = np.asarray(job.answer(job.run()))
    except Exception as error:  # a failure is a result here
        refused = expected is None and isinstance(error, ValueError)
        return "right" if refused else type(error).__name__
    if np.isnan(answer).any():
        return "NaN"
    if expected is None:
        return "accepted"
    return "right" if agree(operation, work, answer, expected, tolerances_for(name)) else "wrong"


def first_fault(name: str, work: Workload, answers: dict[str, object]) -> str:
    verdicts = {op: verdict(name, op, work, expected) for op, expected in answers.items()}
    faults = [f"{op}: {found}" for op, found in verdicts.items() if found not in (None, "right")]
    return faults[0] if faults else "right" if any(verdicts.values()) else ""


def hard_cases() -> dict[str, tuple[Workload, dict[str, object]]]:
    found = {}
    for title, name in HARD_CASES.items():
        problem = problem_named(name)
        (truth,) = problem.truths
        chain = {"startprob_": problem.start, "transmat_": problem.trans}
        answers = {
            "score": truth.log_prob,
            "posteriors": truth.posteriors,
            "viterbi": truth.best_path,
        }
        found[title] = Workload(chain, problem.log_emit, problem.lengths), answers
    return found


def bad_input() -> dict[str, tuple[Workload, dict[str, object]]]:
    work, refusal = generate("categorical", 2, [10]), dict.fromkeys(["score", "viterbi"])
    return {
        "logs in place of probabilities": (work.with_params(transmat_=np.log(work.trans)), refusal),
        "a symbol beyond the alphabet": (replace(work, X=work.X + N_SYMBOLS), refusal),
    }


@np.errstate(all="ignore")
def accuracy(names: list[str]) -> dict[str, dict[str, str]]:
    return {
        title: {name: first_fault(name, *case) if name in judged else "" for name in names}
        for cases, judged in [(hard_cases(), names), (bad_input(), WITH_THEIR_CHECKS)]
        for title, case in cases.items()
    }
