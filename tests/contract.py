"""The numerical contract, as a check of any function on any problem against the oracle."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import oracles
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hmmfast

FUNCTIONS = ("score", "forward", "backward", "filtered", "posteriors", "viterbi", "expected_counts")


def assert_logs_close(actual, expected):
    """To 1e-10, relative or absolute near zero, with -inf in exactly the same places."""
    assert np.shape(actual) == np.shape(expected)
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    finite = np.isfinite(expected)
    assert_array_equal(actual[~finite], expected[~finite])
    scale = np.maximum(np.abs(expected[finite]), 1)
    assert_allclose(actual[finite] / scale, expected[finite] / scale, rtol=0, atol=1e-10)


def assert_probs_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=1e-9, equal_nan=False)


def assert_counts_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9, equal_nan=False)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def fields(result):
    """Any function's result as a dictionary."""
    return result._asdict() if isinstance(result, tuple) else {"log_prob": result}


def assert_identical(result, other):
    for (name, value), twin in zip(fields(result).items(), fields(other).values(), strict=True):
        assert_array_equal(dense(value), dense(twin), err_msg=name, strict=True)


@dataclass
class Problem:
    """A model and a batch. `trans` is a matrix, or a list with a (T, K, K) array a sequence.

    A sequence that stands in the batch many times is solved once, so batches can be large.
    """

    start: np.ndarray
    trans: object
    sequences: list
    log: bool = False

    @property
    def per_step(self):
        return isinstance(self.trans, list)

    @cached_property
    def lengths(self):
        return np.array([len(sequence) for sequence in self.sequences])

    @cached_property
    def log_emit(self):
        return np.concatenate(self.sequences)

    @cached_property
    def log_models(self):
        """The oracle's arguments for each sequence."""
        as_log = np.asarray if self.log else oracles.log_of
        if self.per_step:
            log_trans = [as_log(matrices) for matrices in self.trans]
        else:
            log_trans = [as_log(dense(self.trans))] * len(self.sequences)
        pairs = zip(log_trans, self.sequences, strict=True)
        return [(as_log(self.start), *pair) for pair in pairs]

    @cached_property
    def truths(self):
        keys = [(id(log_trans), id(log_emit)) for _, log_trans, log_emit in self.log_models]
        distinct = dict(zip(keys, self.log_models, strict=True))
        solved = {key: oracles.by_recursion(*model) for key, model in distinct.items()}
        return [solved[key] for key in keys]

    def truth(self, field, join=np.concatenate):
        return join([getattr(truth, field) for truth in self.truths])

    def run(self, function, **options):
        trans = np.concatenate(self.trans) if self.per_step else self.trans
        return getattr(hmmfast, function)(
            self.start, trans, self.log_emit, self.lengths, log=self.log, **options
        )

    def check(self, function, **options):
        """Call the function, hold all that it returns to the contract, and return it."""
        result = self.run(function, **options)
        log_prob = self.truth("best_log_prob" if function == "viterbi" else "log_prob", np.array)
        assert_logs_close(fields(result)["log_prob"], log_prob)
        match function:
            case "forward":
                assert_logs_close(result.log_alpha, self.truth("log_alpha"))
            case "backward":
                assert_logs_close(result.log_beta, self.truth("log_beta"))
            case "filtered" | "posteriors":
                assert_probs_close(result.probs, self.truth(function))
            case "viterbi":
                self._check_paths(result.path)
            case "expected_counts":
                self._check_counts(result)
        return result

    def check_all(self, **options):
        for function in FUNCTIONS:
            self.check(function, **options)

    def _check_paths(self, joined):
        assert joined.shape == (self.lengths.sum(),)
        paths = np.split(joined, self.lengths.cumsum()[:-1])
        for model, truth, path in zip(self.log_models, self.truths, paths, strict=True):
            if not np.array_equal(path, truth.best_path):  # then it has to be as good
                assert truth.best_log_prob > -np.inf
                assert path.min() >= 0
                assert_logs_close(oracles.path_log_prob(*model, path), truth.best_log_prob)

    def _check_counts(self, counts):
        assert_probs_close(counts.probs, self.truth("posteriors"))
        assert_counts_close(counts.start, sum(t.posteriors[:1].sum(axis=0) for t in self.truths))
        assert sparse.issparse(counts.trans) == sparse.issparse(self.trans)
        if self.per_step:
            assert_probs_close(counts.trans, self.truth("moves"))
        else:
            assert_counts_close(dense(counts.trans), self.truth("moves", sum))
            forbidden = self.log_models[0][1] == -np.inf
            assert not dense(counts.trans)[forbidden].any()
