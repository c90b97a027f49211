# Exponential families: log P(x given k) = sum over columns and features of weight[k] feature(x).
#
# The statistics are the features' sums. All the features of a missing value are zero.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport cos_or_sin, vlog
from hmmfast._kernels.families.counts cimport NEVER, WHOLE
from hmmfast._kernels.families.gaps cimport is_seen
from hmmfast._kernels.family cimport ROW_TILE, Family, take_parameters
from hmmfast._kernels.packs cimport Window, is_real
from hmmfast._kernels.products cimport Factor, add_products
from hmmfast._kernels.vec cimport (
    any_lane, at_most, equal, fill, less, mask, no_lanes, splat, vec, vmax, void_apart, where,
)


cdef enum:
    WEIGHTS
    FEATURES
    SUPPORT

# In the order of FEATURES in emissions/_terms.py.
cdef enum Feature:
    ONE
    X
    LOG_X
    LOG_1_MINUS_X
    COS_X
    SIN_X
    IS_ZERO
    IS_NONZERO


cdef inline bint in_support(
    const Family* family, const Window* window, const vec* x
) noexcept nogil:
    cdef const double* support = family.parameters[<int>SUPPORT]
    cdef Py_ssize_t n = family.data.n_columns, t, d
    cdef mask bad = no_lanes(), fine
    cdef vec value
    for t in range(window.n_rows):
        for d in range(n):
            value = x[t * n + d]
            fine = at_most(splat(support[0]), value) & at_most(value, splat(support[1]))
            if support[2]:
                fine &= equal((value + WHOLE) - WHOLE, value)
            if family.allows_missing:
                fine |= ~is_seen(value)
            if any_lane(~fine):
                bad |= ~fine & is_real(window, t)
    return not any_lane(bad)


cdef inline vec feature_of(Feature feature, vec x) noexcept nogil:
    if feature == ONE:
        return splat(1)
    if feature == X:
        return x
    if feature == LOG_X:  # padding is zero, and must leave no infinity
        return where(less(splat(0), x), vlog(x), splat(0))
    if feature == LOG_1_MINUS_X:
        return vlog(1.0 - x)
    if feature == COS_X or feature == SIN_X:
        return cos_or_sin(x, feature == SIN_X)
    return where(equal(x, splat(0)), splat(feature == IS_ZERO), splat(feature == IS_NONZERO))


cdef inline void_apart write_features(
    const Family* family, Py_ssize_t n_values, const vec* x, vec* out
) noexcept nogil:
    cdef Py_ssize_t n_features = family.n_components, f, i
    cdef Feature feature
    for f in range(n_features):
        feature = <Feature><int>family.parameters[<int>FEATURES][f]
        for i in range(n_values):
            out[i * n_features + f] = where(is_seen(x[i]), feature_of(feature, x[i]), splat(0))


cdef inline vec* read_values(const Family* family, const Window* window, vec* x) noexcept nogil:
    """Read the data into x, and return where their features go."""
    cdef vec* features = x + (window.n_rows + ROW_TILE) * family.data.n_columns
    read_lanes(&family.data, window, features, x)
    return features


cdef inline bint evaluate_linear(
    const Family* family, const Window* window, vec* x, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns * family.n_components, n_states = family.n_states
    cdef Py_ssize_t t, k, f, u
    cdef vec* features = read_values(family, window, x)
    cdef vec weight
    cdef vec sums[ROW_TILE]
    if not in_support(family, window, x):
        return False
    write_features(family, window.n_rows * family.data.n_columns, x, features)
    fill(features + window.n_rows * n, ROW_TILE * n, 0)
    for t from 0 <= t < window.n_rows by ROW_TILE:
        for k in range(n_states):
            fill(sums, ROW_TILE, 0)
            for f in range(n):
                weight = vmax(splat(family.parameters[<int>WEIGHTS][k * n + f]), splat(NEVER))
                for u in range(ROW_TILE):
                    sums[u] += features[(t + u) * n + f] * weight
            for u in range(ROW_TILE):
                out[(t + u) * n_states + k] = where(
                    less(splat(NEVER / 2), sums[u]), sums[u], splat(-INFINITY)
                )
    return True


cdef inline void collect_linear(
    const Family* family, const Window* window, vec* x, const vec* posteriors, double* statistics
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns
    cdef vec* features = read_values(family, window, x)
    write_features(family, window.n_rows * n, x, features)
    add_products(
        Factor(posteriors, family.n_states), Factor(features, n * family.n_components),
        window.n_rows, NULL, statistics,
    )


cdef inline tuple set_up_linear(Family* family, tuple parameters):
    """Parameters: weights (K, D, F), the F features, and the support: least, most, whole or not.

    Statistics: the sums of the posteriors times the features (K, D, F).
    """
    cdef Py_ssize_t n_states = len(parameters[0]), n_features = len(parameters[1])
    cdef Py_ssize_t n = family.data.n_columns
    shape = (n_states, n, n_features)
    take_parameters(family, parameters, (shape, (n_features,), (3,)))
    family.evaluate, family.collect = evaluate_linear, collect_linear
    family.n_components = n_features
    family.scratch_per_row = n * (1 + n_features)
    family.cycles_per_row = n * n_features * (6 + n_states)
    return (shape,)
