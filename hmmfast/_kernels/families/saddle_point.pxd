# The saddle-point form of a Poisson probability (Loader, "Fast and accurate computation of
# binomial probabilities"):
#
#   log P(x given mean) = -(log x! - x log x + x) - (x log(x / mean) - x + mean)
#
# Both brackets are small near the mean, where the plain form cancels terms of size x log x.

from hmmfast._kernels.vec cimport from_bits, less, splat, to_bits, vabs, vec, where


cdef struct Pair:
    # high + low, with twice the digits of a double.
    vec high
    vec low


cdef inline Pair pair_plus(Pair a, vec b) noexcept nogil:
    """Knuth's two-sum, which keeps what the addition rounds away."""
    cdef vec high = a.high + b
    cdef vec taken = high - a.high
    return Pair(high, a.low + ((a.high - (high - taken)) + (b - taken)))


cdef inline Pair halves(vec x) noexcept nogil:
    cdef vec high = from_bits((to_bits(x) >> 27) << 27)
    return Pair(high, x - high)


cdef inline vec less_product(vec x, vec a, vec b) noexcept nogil:
    """x - a b, without rounding the product first: halves of doubles multiply exactly."""
    cdef Pair p = halves(a), q = halves(b)
    return x - p.high * q.high - p.high * q.low - p.low * q.high - p.low * q.low


cdef inline vec stirling_rest(vec x, vec log_x) noexcept nogil:
    """log x! - x log x + x. From 256 on, the series' next term is below 1e-20."""
    cdef vec inverse = splat(1) / x
    cdef vec square = inverse * inverse
    return (
        0.5 * log_x + 0.9189385332046728
        + inverse * (1.0 / 12 - square * (1.0 / 360 - square * (1.0 / 1260)))
    )


cdef inline vec deviance(vec x, vec excess, vec log_ratio) noexcept nogil:
    """x log(x / mean) - x + mean, given the excess x - mean and log(x / mean)."""
    # With v = (x - mean) / (x + mean), log(x / mean) = 2 (v + v^3 / 3 + v^5 / 5 + ...).
    cdef vec v = 0.5 * excess / (x - 0.5 * excess)
    cdef vec square = v * v
    cdef vec series = square * (2.0 / 13) + 2.0 / 11
    series = series * square + 2.0 / 9
    series = series * square + 2.0 / 7
    series = series * square + 2.0 / 5
    series = series * square + 2.0 / 3
    return where(
        less(vabs(v), splat(0.1)), v * (excess + x * square * series), x * log_ratio - excess
    )
