"""Standard errors from second differences of `score`, which knows nothing of gradients."""

import copy
import itertools

import numpy as np
from numpy.testing import assert_allclose
from regressions import stationary
from scipy import sparse

from hmmfast import HMM, hmm

SIMPLICES = ("startprob", "transmat", "probs", "weights", "emissionprob")
#: A probability or a rate below this is on the boundary.
EDGE = 1e-4


def dense(values):
    return values.toarray() if sparse.issparse(values) else np.array(values, float)


def entry(shape, *indices):
    change = np.zeros(shape)
    for index in indices:
        change[index] = 1
    return change


def directions(key, values, is_tied, is_held, has_matrices):
    """The ways in which a parameter is free, each with whether it is on the boundary."""
    name = key.rpartition(".")[2]
    for index in np.ndindex(values.shape):
        change, is_small = entry(values.shape, index), abs(values[index]) < EDGE
        if is_held[index] or values[index] in (0, -np.inf):
            continue
        if name in SIMPLICES:
            largest = (*index[:-1], values[index[:-1]].argmax())
            if index != largest:
                yield change - entry(values.shape, largest), is_small
        elif name == "rates":
            if index[0] != index[1]:
                yield change - entry(values.shape, (index[0],) * 2), is_small
        elif name in ("cov", "covars") and has_matrices:
            if index[-1] <= index[-2]:
                yield np.maximum(change, change.swapaxes(-1, -2)), False
        elif not is_tied[index]:
            yield change, False
        elif index[0] == 0:
            yield entry(values.shape, (slice(None), *index[1:])), False


class Surface:
    """The log-likelihood about a fit. `ties` and `held` are masks, by key."""

    def __init__(self, model, X, ties=None, is_stationary=False, held=None, lengths=None):
        self.errors = {key: dense(own) for key, own in model.stderr_.items()}
        self.model, self.data, self.is_stationary = (
            copy.deepcopy(model),
            (X, lengths),
            is_stationary,
        )
        self.values = {key: dense(self._get(key)) for key in self.errors}
        if isinstance(model, hmm.GaussianHMM):  # it shows whole matrices, but takes less
            own = np.s_[:, range(model.n_features), range(model.n_features)]
            forms = {"full": ..., "tied": 0, "diag": own, "spherical": np.s_[:, 0, 0]}
            for each in self.errors, self.values:
                each["covars"] = each["covars"][forms[model.covariance_type]]
        self.has_kind = any(key.startswith(("transitions.", "durations.")) for key in self.values)
        # What follows from the other parameters
        self.derived = {"startprob"} if is_stationary else set()
        self.derived |= {"transmat" for key in self.values if key.startswith("transitions.")}
        self.steps, self.n_parameters = [], 0
        for key, values in self.values.items():
            masks = [np.broadcast_to((m or {}).get(key, False), values.shape) for m in (ties, held)]
            has_matrices = values.ndim > 1 and np.array_equal(values, values.swapaxes(-1, -2))
            for change, is_edge in directions(key, values, *masks, has_matrices):
                self.n_parameters += key not in self.derived
                if not (
                    is_edge or key in self.derived
                ):  # the size only has to be of the right order
                    self.steps.append((key, change * 2e-4 * self.errors[key][change > 0].max()))

    def _get(self, key):
        if isinstance(self.model, HMM) and key in self.model.params_:
            return self.model.params_[key]
        return getattr(self.model, f"{key}_")

    def _score(self, point):
        values = dict(self.values)
        for n in np.flatnonzero(point):
            key, change = self.steps[n]
            values[key] = values[key] + point[n] * change
        if self.is_stationary and not self.has_kind:
            values["startprob"] = stationary(values["transmat"])
        for key, own in values.items():
            if key in getattr(self.model, "params_", ()):
                self.model.params_[key] = own
            else:
                setattr(self.model, f"{key}_", own)
        return self.model.score(*self.data)

    def check(self):
        """The fit is within 0.01 of its optimum, and its standard errors within 2%."""
        units = np.eye(len(self.steps))
        centre, hessian = self._score(0 * units[0]), np.empty(units.shape)
        up, down = (np.array([*map(self._score, sign * units)]) for sign in (1, -1))
        bends, gradient = up + down - 2 * centre, (up - down) / 2
        for i, j in itertools.combinations(range(len(units)), 2):
            both = self._score(units[i] + units[j])
            hessian[i, j] = hessian[j, i] = both - up[i] - up[j] + centre
        np.fill_diagonal(hessian, bends)
        assert (np.linalg.eigvalsh(hessian) < 0).all()
        covariance = np.linalg.inv(-hessian)
        assert gradient @ covariance @ gradient / 2 < 0.01
        for key in self.values.keys() - self.derived:
            slopes = np.array(
                [
                    (c if k == key else np.zeros(self.values[key].shape)).ravel()
                    for k, c in self.steps
                ]
            )
            expected = np.sqrt(np.einsum("ia,ij,ja->a", slopes, covariance, slopes))
            assert_allclose(self.errors[key].ravel(), expected, 0.02, 1e-9, err_msg=key)
