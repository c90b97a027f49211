"""Real vectors: P(x given state k) = N(x; means[k], covars[k])."""

from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from hmmfast._em import Statistics
from hmmfast._families import covariance, scale
from hmmfast._families.family import Family, Sums, refuse
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Emitter
from hmmfast._markov import States, Walk, visits
from hmmfast._parameters import NO_EVIDENCE, Floats, as_floats, broadcast, ratio_or, shaped


class Gaussian(Family):
    """Gaussian emissions, from (K, D) means and covariances as their type stores them.

    `log_weights` (K,) are added to the log-densities.
    """

    def __init__(
        self,
        means: ArrayLike,
        covars: ArrayLike,
        covariance_type: str,
        n_states: int,
        missing: bool,
        log_weights: Floats | float = 0.0,
    ) -> None:
        self._means = shaped("means_", means, n_components=n_states, n_features=None)
        self.n_columns = self._means.shape[1]
        stored = as_floats("covars_", covars)
        self._covars = covariance.per_state(stored, covariance_type, *self._means.shape)
        self.emitter, self.sum_shapes = components_emitter(
            np.reshape(log_weights, (-1, 1)), self._means[:, None], self._covars[:, None], missing
        )

    def statistics(self, sums: Sums) -> Statistics:
        centred = Moments(self._means, *(one_component[:, 0] for one_component in sums))
        raw = centred.about(np.zeros_like(self._means))
        squares = {"obs**2": raw.second}
        if raw.has_matrices:
            squares = {"obs**2": covariance.diagonal(raw.second).copy(), "obs*obs.T": raw.second}
        return {
            "post": raw.total,
            "obs": raw.first,
            **squares,
            "centred obs": centred.first,
            "centred obs**2": centred.second,
            **({} if centred.observed is None else {"observed": centred.observed}),
        }

    def expectation(self, probs: Floats) -> Floats:
        return probs @ self._means

    def sample(self, walk: Walk, rng: RandomState) -> tuple[NDArray[Any], States]:
        noise, states = walk.interleave(rng, lambda _: rng.standard_normal(self.n_columns))
        return colour(np.array(noise), states, self._means, self._covars), states


def components_emitter(
    log_weights: Floats, means: Floats, covars: Floats, missing: bool
) -> tuple[Emitter, tuple[tuple[int, ...], ...]]:
    """The kernel, and its sums' shapes, for (K, C, D) means with variances or matrices."""
    matrices = covars.ndim > means.ndim
    scales, log_det = covariance.whiten(covars, matrices=matrices)
    constants = log_weights + log_det - means.shape[-1] / 2 * np.log(2 * np.pi)
    kernel = "gaussian_full" if matrices else "gaussian_diag"
    parameters, shapes = [constants, means, scales], [constants.shape, means.shape, covars.shape]
    if missing and matrices:  # as `whiten` has read them, and perhaps made them regular
        parameters.append(covariance.from_whitening(scales))
    elif missing:
        parameters.append(np.log(2 * np.pi) - 2 * np.log(scales))
        shapes.append(means.shape)
    refusal = partial(refuse_non_finite, missing=missing)
    return Emitter(kernel, tuple(parameters), refusal, missing), tuple(shapes)


def refuse_non_finite(batch: Batch, missing: bool) -> NoReturn:
    """The refusal of the families that emit real numbers."""
    rule = "Observations and their squares must be finite"
    refuse(batch, lambda block: ~np.isfinite(block), rule, missing)


def colour(noise: Floats, labels: States, means: Floats, covars: Floats) -> Floats:
    """Turn (T, D) standard normal noise into draws from the Gaussian of each row's label."""
    for label, steps in visits(labels):
        matrix = covars[label] if covars.ndim == 3 else np.diag(covars[label])
        # Of the many square roots, this is the one that NumPy's multivariate_normal takes.
        _, variances, axes = np.linalg.svd(matrix)
        noise[steps] = noise[steps] @ (np.sqrt(variances)[:, None] * axes) + means[label]
    return noise


class Moments(NamedTuple):
    """Σγ, Σγ(x − centre), and Σγ(x − centre)² as (K, D) squares or (K, D, D) products.

    Squares leave out missing values, and `observed` is then each feature's own (K, D) Σγ.
    """

    centre: Floats
    total: Floats
    first: Floats
    second: Floats
    observed: Floats | None = None

    @classmethod
    def from_statistics(cls, stats: Statistics, means: ArrayLike, *, matrices: bool) -> Self:
        """The moments about the E-step's `means`, which keep their digits far from the origin.

        A subclass may have edited or made the statistics that hmmlearn knows, which are about
        the origin. Then those count.
        """
        centre = np.asarray(means, dtype=np.float64)
        second = stats["obs*obs.T" if matrices else "obs**2"]
        observed = stats.get("observed")
        raw = cls(np.zeros_like(centre), stats["post"], stats["obs"], second, observed)
        if "centred obs" not in stats:
            return raw
        centred = cls(
            centre, stats["post"], stats["centred obs"], stats["centred obs**2"], observed
        )
        implied = centred.about(raw.centre)
        agree = _agree(implied.first, raw.first) and _agree(implied.second, raw.second)
        return centred if agree else raw

    @property
    def has_matrices(self) -> bool:
        return self.second.ndim == 3

    @property
    def counts(self) -> Floats:
        """The (K, 1) or (K, D) Σγ behind each feature."""
        return self.total[:, None] if self.observed is None else self.observed

    def completed(self, variances: Floats) -> Self:
        """With the expected squares of the missing values, whose mean is `centre`."""
        if self.observed is None:
            return self
        unobserved = np.maximum(self.total[:, None] - self.observed, 0)
        return self._replace(second=self.second + unobserved * variances, observed=None)

    def about(self, centre: Floats) -> Self:
        """The same moments about another (K, D) centre."""
        shift = self.centre - centre
        first = self.first + self.counts * shift
        # Σγ(y + s)² = Σγy² + s·Σγ(y + s) + Σγy·s
        if self.has_matrices:
            cross = shift[:, :, None] * first[:, None] + self.first[:, :, None] * shift[:, None]
        else:
            cross = shift * (first + self.first)
        return self._replace(centre=centre, first=first, second=self.second + cross)

    def mean(self, previous: Floats, prior: Floats, weight: Floats) -> Floats:
        """The weighted mean, with `weight` more observations at `prior`."""
        pull = self.first + weight * (prior - self.centre)
        return self.centre + ratio_or(previous - self.centre, pull, self.counts + weight)

    def scatter(self, means: Floats, prior: Floats, weight: Floats) -> Floats:
        """Σγ(x − means)², with `weight` more observations at `prior`."""
        offset = np.sqrt(weight) * (means - prior)
        extra = covariance.outer(offset) if self.has_matrices else offset**2
        return self.about(means).second + extra

    def variances(self, means: Floats, covariance_type: str) -> tuple[Floats, Floats]:
        """The states' own (K, D) variances about `means`, pooled as the type says, and counts."""
        second, count = self.about(means).second, self.counts
        squares = covariance.diagonal(second) if self.has_matrices else second
        if covariance_type == "tied":
            squares, count = squares.sum(axis=0, keepdims=True), count.sum(axis=0, keepdims=True)
        elif covariance_type == "spherical":
            squares = np.full(squares.shape, squares.mean(axis=1, keepdims=True))
            count = count.mean(axis=1, keepdims=True)
        return ratio_or(0.0, squares, count), count


def _agree(a: Floats, b: Floats) -> bool:
    return bool((np.abs(a - b) <= 1e-10 * np.abs(b)).all())


def reestimate_covars(
    previous: Floats,
    covariance_type: str,
    count: Floats,
    scatter: Floats,
    prior: ArrayLike,
    weight: float,
    floor: Floats,
) -> Floats:
    """The M-step for the stored covariances: (prior + scatter) / (excess weight + count)."""
    n_states, n_features = scatter.shape[:2]
    if covariance_type == "tied":
        scatter, count = scatter.sum(axis=0), count.sum(axis=0)
    scatter = scatter + broadcast("covars_prior", prior, scatter.shape)
    if covariance.has_matrices(covariance_type):
        evidence = np.maximum(weight - n_features, 0) + count[..., None]
        return scale.apply_floor(ratio_or(previous, scatter, evidence), floor, matrices=True)
    evidence = np.maximum(weight - 1, 0) + count
    if covariance_type == "spherical":
        evidence = evidence.mean(axis=1, keepdims=True)
    variances = scatter / np.maximum(evidence, 1e-5)  # hmmlearn's least divisor
    variances = scale.apply_floor(variances, floor, matrices=False)
    if covariance_type == "spherical":
        variances[:] = variances.mean(axis=1, keepdims=True)
    previous = covariance.per_state(previous, covariance_type, n_states, n_features)
    return np.where(evidence > NO_EVIDENCE, variances, previous)


def initial_covariance(
    batch: Batch, covariance_type: str, min_covar: float, floor: Floats, missing: bool
) -> Floats:
    """The (D, D) covariance of all the rows, or for "diag" its diagonal, padded to be regular."""
    full = covariance_type != "diag"
    with np.errstate(all="ignore"):
        template = _rows.scatter(batch, _rows.mean(batch), full=full) / max(batch.n_rows - 1, 1)
    if not np.isfinite(template).all():
        refuse_non_finite(batch, missing)
    variances = covariance.diagonal(template) if full else template
    variances += scale.padding(min_covar, variances)
    return scale.apply_floor(template, floor, matrices=full)
