# The three arithmetics that the recursions are written over.
#
#   Scaled   sum-product on plain doubles, rescaled at each step. The fastest, and exact only
#            while the check in forward.pxd holds.
#   Wide     sum-product on m * 4^e, with e a double. It has the range of log-sum-exp and needs
#            no exp or log in a step. Zero is e = -inf, whatever m.
#   MaxPlus  max and + on logs, for Viterbi.
#
# In memory, a row of Wide numbers is all the mantissas and then, `plane` vecs on, the exponents.

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from hmmfast._kernels.elementary cimport (
    FLUSH, LN2, exp_each, exp_split, exponent_of, mantissa_of, power_of_two, vexp, vlog,
)
from hmmfast._kernels.lookahead cimport Lookahead, fetch
from hmmfast._kernels.vec cimport (
    equal, fill, from_bits, gather, in_lane, less, mask, max_across, no_lanes, splat, sum_across,
    to_bits, vec, vmax, vmin, void_apart, void_inlined, where, zero_unless,
)


cdef extern from *:
    # A product of two factors above TINY and one above forward.pxd's FLOOR can't underflow.
    const double TINY "0x1p-190"
    const double LOG_TINY "(-131.69796430638962)"


cdef struct Scaled:
    char tag
cdef struct Wide:
    char tag
cdef struct MaxPlus:
    char tag

ctypedef fused Ring:
    Scaled
    Wide
    MaxPlus

cdef struct Number:
    vec value
    vec exponent  # Wide only


cdef inline Py_ssize_t planes(Ring* ring) noexcept nogil:
    return 2 if Ring is Wide else 1


cdef inline Number zero(Ring* ring) noexcept nogil:
    if Ring is Scaled:
        return Number(splat(0), splat(0))
    elif Ring is Wide:
        return Number(splat(1), splat(-INFINITY))
    else:
        return Number(splat(-INFINITY), splat(0))


cdef inline void zero_planes(Ring* ring, double* padding) noexcept nogil:
    padding[0], padding[1] = in_lane(zero(ring).value, 0), in_lane(zero(ring).exponent, 0)


cdef inline Number one(Ring* ring) noexcept nogil:
    return Number(splat(0 if Ring is MaxPlus else 1), splat(0))


cdef inline Number load(Ring* ring, const vec* p, Py_ssize_t plane) noexcept nogil:
    return Number(p[0], p[plane] if Ring is Wide else splat(0))


cdef inline Number broadcast(Ring* ring, const double* p, Py_ssize_t plane) noexcept nogil:
    """The one number at p, in every lane."""
    if Ring is Wide:
        return Number(splat(p[0]), splat((<const double*>(<const vec*>p + plane))[0]))
    else:
        return Number(splat(p[0]), splat(0))


cdef inline Number gathered(
    Ring* ring, const vec* row, Py_ssize_t plane, const int32_t* index
) noexcept nogil:
    """In each lane, the entry of a solo row that its index names."""
    cdef vec exponent = gather(<const double*>(row + plane), index) if Ring is Wide else splat(0)
    return Number(gather(<const double*>row, index), exponent)


cdef inline void store(Ring* ring, vec* p, Py_ssize_t plane, Number x) noexcept nogil:
    p[0] = x.value
    if Ring is Wide:
        p[plane] = x.exponent


cdef inline Number choose(mask condition, Number a, Number b) noexcept nogil:
    return Number(where(condition, a.value, b.value), where(condition, a.exponent, b.exponent))


cdef inline vec aligned(Number x, vec exponent) noexcept nogil:
    """The mantissa of x under an exponent no smaller than its own. 4^-100 is as good as none."""
    return x.value * power_of_two(2.0 * vmax(x.exponent - exponent, splat(-100)))


cdef inline Number plus(Ring* ring, Number a, Number b) noexcept nogil:
    cdef vec exponent
    if Ring is Scaled:
        return Number(a.value + b.value, a.exponent)
    elif Ring is Wide:
        exponent = vmax(a.exponent, b.exponent)
        return Number(aligned(a, exponent) + aligned(b, exponent), exponent)
    else:
        return Number(vmax(a.value, b.value), a.exponent)


cdef inline Number times(Ring* ring, Number a, Number b) noexcept nogil:
    if Ring is MaxPlus:
        return Number(a.value + b.value, a.exponent)
    else:
        return Number(a.value * b.value, a.exponent + b.exponent)


cdef inline Number plus_across(Ring* ring, Number x) noexcept nogil:
    """The sum over the lanes, in every lane."""
    cdef vec exponent
    if Ring is Scaled:
        return Number(sum_across(x.value), x.exponent)
    elif Ring is Wide:
        exponent = max_across(x.exponent)
        return Number(sum_across(aligned(x, exponent)), exponent)
    else:
        return Number(max_across(x.value), x.exponent)


cdef inline Number tidy(Ring* ring, Number x) noexcept nogil:
    """The same number, with a Wide mantissa brought back into [1, 2)."""
    if Ring is Wide:
        return Number(mantissa_of(x.value), x.exponent + 0.5 * exponent_of(x.value))
    else:
        return x


cdef inline void store_prior(
    Ring* ring, vec* row, const vec* emission, Py_ssize_t j, Py_ssize_t width, Number prior
) noexcept nogil:
    """Store vec j of a row of priors or, given the step's emissions, of alpha."""
    if Ring is not Scaled and emission != NULL:
        prior = tidy(ring, times(ring, prior, load(ring, emission + j, width)))
    store(ring, row + j, width, prior)


cdef inline vec magnitude(Ring* ring, Number x) noexcept nogil:
    """The part of x that says how large it is."""
    return x.exponent if Ring is Wide else x.value


cdef inline mask is_positive(Ring* ring, Number x) noexcept nogil:
    return less(magnitude(ring, zero(ring)), magnitude(ring, x))


cdef inline Number reciprocal(Ring* ring, Number x) noexcept nogil:
    """1 / x in a sum-product ring, and zero for zero."""
    return choose(is_positive(ring, x), Number(splat(1) / x.value, -x.exponent), zero(ring))


cdef inline vec nats(vec exponent) noexcept nogil:
    """ln 4^exponent, which rounding must not take from finite to infinite."""
    cdef vec finite = vmax(exponent * (2 * LN2), splat(-DBL_MAX))
    return where(less(splat(-INFINITY), exponent), finite, exponent)


cdef inline vec to_log(Ring* ring, Number x) noexcept nogil:
    if Ring is Scaled:
        return vlog(x.value)
    elif Ring is Wide:
        return vlog(x.value) + nats(x.exponent)
    else:
        return x.value


cdef inline vec to_probability(Ring* ring, Number x) noexcept nogil:
    """A sum-product number of at most about 1, as a plain double."""
    cdef vec power
    if Ring is Wide:
        power = power_of_two(2.0 * vmin(x.exponent, splat(100)))
        return where(less(splat(-400), x.exponent), x.value * power, splat(0))
    else:
        return x.value


cdef inline Number from_log(Ring* ring, vec x) noexcept nogil:
    cdef Number result = Number(x, splat(0))
    if Ring is Scaled:
        result.value = vexp(x)
    elif Ring is Wide:
        result.value = exp_split(x, &result.exponent)
    return result


cdef inline Number from_probability(Ring* ring, vec p) noexcept nogil:
    cdef Number lifted  # clear of the subnormals
    if Ring is Scaled:
        return Number(where(less(splat(FLUSH), p), p, splat(0)), splat(0))
    elif Ring is Wide:
        lifted = Number(p * power_of_two(splat(100)), splat(-50))
        return choose(less(splat(0), p), tidy(ring, lifted), zero(ring))
    else:
        return Number(vlog(vmax(p, splat(0))), splat(0))


cdef inline mask encode(
    Ring* ring, const vec* plain, bint is_log, Py_ssize_t n, vec* out, Py_ssize_t plane
) noexcept nogil:
    """Write n probabilities or logs in the ring's form, maybe in place.

    Returns the lanes that hold a tiny number: one that is not zero, but that Scaled arithmetic
    may turn into zero.
    """
    cdef vec least = splat(0 if is_log else 1)
    cdef Py_ssize_t i
    for i in range(n):
        if is_log:
            least = lower_unless_infinite(least, plain[i])
            store(ring, out + i, plane, from_log(ring, plain[i]))
        else:
            least = vmin(where(less(splat(0), plain[i]), plain[i], least), least)
            store(ring, out + i, plane, from_probability(ring, plain[i]))
    if Ring is Scaled:
        return less(least, splat(LOG_TINY if is_log else TINY))
    else:
        return no_lanes()


cdef inline vec lower_unless_infinite(vec least, vec x) noexcept nogil:
    return vmin(from_bits(to_bits(x) + 1), least)  # the next double after -inf is a NaN


cdef inline void find_shifts(
    const vec* logs, Py_ssize_t n_rows, Py_ssize_t n, vec* shifts, vec* least
) noexcept nogil:
    """Each row's largest log, or 0 if all are -inf."""
    cdef Py_ssize_t t, i, u
    cdef const vec* rows[4]
    cdef vec shift[4]
    cdef vec largest = splat(0)
    for t in range(0, n_rows, 4):
        for u in range(4):
            rows[u] = logs + min(t + u, n_rows - 1) * n
            shift[u] = rows[u][0]
        for i in range(1, n):
            for u in range(4):
                shift[u] = vmax(rows[u][i], shift[u])
        for u in range(4):
            shifts[t + u] = zero_unless(less(splat(-INFINITY), shift[u]), shift[u])
            largest = vmax(shift[u], largest)
    least[0] = vmin(1e290 - largest, least[0])  # or a difference could overflow unseen


cdef inline void_inlined exponentiate_shifted(
    const vec* logs, Py_ssize_t n_rows, Py_ssize_t n, bint is_pair, vec* out, vec* shifts,
    vec* least, Lookahead* ahead
) noexcept nogil:
    """Four rows go side by side. The larger of a pair comes to 1, so a pair takes one exp."""
    cdef Py_ssize_t t, i, u
    cdef Py_ssize_t rows[4]
    cdef vec x[4]
    cdef mask is_largest[4][2]
    find_shifts(logs, n_rows, n, shifts, least)
    cdef vec lowest = least[0]
    for t in range(0, n_rows, 4):
        for u in range(4):
            rows[u] = min(t + u, n_rows - 1) * n
        for i in range(n - is_pair):
            fetch(ahead, 16)
            for u in range(4):
                x[u] = logs[rows[u] + i]
                if is_pair:
                    is_largest[u][0] = equal(x[u], shifts[t + u])
                    is_largest[u][1] = equal(logs[rows[u] + 1], shifts[t + u])
                    x[u] = vmin(x[u], logs[rows[u] + 1])
                x[u] -= shifts[t + u]
                lowest = lower_unless_infinite(lowest, x[u])
            exp_each(x, 4)
            for u in range(4):
                if is_pair:
                    out[rows[u] + 1] = where(is_largest[u][1], splat(1), x[u])
                    x[u] = where(is_largest[u][0], splat(1), x[u])
                out[rows[u] + i] = x[u]
    least[0] = lowest


cdef inline void_apart exponentiate_rows(
    const vec* logs, Py_ssize_t n_rows, Py_ssize_t n, vec* out, vec* shifts, vec* least,
    Lookahead* ahead
) noexcept nogil:
    """out = exp(logs - shifts), each row's shift being its largest."""
    if n == 2:
        exponentiate_shifted(logs, n_rows, 2, True, out, shifts, least, ahead)
    else:
        exponentiate_shifted(logs, n_rows, n, False, out, shifts, least, ahead)


cdef inline vec common_part(const vec* logs, Py_ssize_t n) noexcept nogil:
    """The number nearest to zero that lies between the least finite log and the largest."""
    cdef vec least = splat(INFINITY), largest = splat(-INFINITY)
    cdef Py_ssize_t i
    for i in range(n):
        least, largest = lower_unless_infinite(least, logs[i]), vmax(logs[i], largest)
    return where(less(splat(-INFINITY), largest), vmin(vmax(least, splat(0)), largest), splat(0))


cdef inline mask encode_rows(
    Ring* ring, const vec* plain, bint is_log, Py_ssize_t n_rows, Py_ssize_t n, vec* out,
    vec* shifts, Lookahead* ahead
) noexcept nogil:
    """Encode rows of n. From rows of logs a factor is taken out, whose log goes to `shifts`.

    For Scaled that is the largest. For Wide it is only what all have in common, since the largest
    may belong to a state that can't be reached, and would cost the others their digits.
    """
    cdef vec least = splat(0)
    cdef Py_ssize_t t, i
    if Ring is Scaled and is_log:
        exponentiate_rows(plain, n_rows, n, out, shifts, &least, ahead)
        return less(least, splat(LOG_TINY))
    fill(shifts, n_rows, 0)
    if Ring is Wide:
        for t in range(n_rows):
            if is_log:
                shifts[t] = common_part(plain + t * n, n)
            for i in range(n):
                out[2 * t * n + i] = plain[t * n + i] - shifts[t]
            encode(ring, out + 2 * t * n, is_log, n, out + 2 * t * n, n)
        return no_lanes()
    else:
        return encode(ring, plain, is_log, n_rows * n, out, 0)
