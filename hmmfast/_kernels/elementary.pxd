# Branch-free exp and log on vectors, within two ulps of libm; and cos and sin, within 1e-15.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY

from hmmfast._kernels.vec cimport (
    LANES, equal, from_bits, ivec, lane_numbers, less, mask, pick_from_two, splat, to_bits, vec,
    vmax, vmin, void_inlined, where, zero_unless,
)


cdef extern from *:
    """
    static const double SIXTEENTHS[16] __attribute__((aligned(64))) = {
        1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916, 1.189207115002721,
        1.241857812073484, 1.2968395546510096, 1.3542555469368927, 1.4142135623730951,
        1.4768261459394993, 1.5422108254079407, 1.6104903319492543, 1.681792830507429,
        1.7562521603732995, 1.8340080864093424, 1.9152065613971474,
    };
    static const double TAYLOR_COSINE[11] = {
        1, -1 / 2., 1 / 24., -1 / 720., 1 / 40320., -1 / 3628800., 1 / 479001600.,
        -1 / 87178291200., 1 / 20922789888000., -1 / 6402373705728000., 1 / 2432902008176640000.,
    };
    static const double TAYLOR_SINE[11] = {
        1, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880., -1 / 39916800., 1 / 6227020800.,
        -1 / 1307674368000., 1 / 355687428096000., -1 / 121645100408832000.,
        1 / 51090942171709440000.,
    };
    """
    const double* TAYLOR_COSINE
    const double* TAYLOR_SINE
    const double* SIXTEENTHS    # 2^(i / 16)
    const double LN2 "0.6931471805599453"
    const double LOG2E "1.4426950408889634"
    # LN2 in two parts. The first has 30 bits, so that its multiples are exact.
    const double LN2_HIGH "0.6931471796706319"
    const double LN2_LOW "8.893134238886677e-10"
    # Adding this rounds to an integer, and leaves the integer in the low bits.
    const double ROUNDER "0x1.8p52"
    # Smaller probabilities are flushed to zero, which keeps subnormals out of the loops.
    const double FLUSH "0x1p-720"
    const double LOG_FLUSH "(-499.0659700031606)"


cdef inline ivec to_integer(vec whole) noexcept nogil:
    return to_bits(whole + ROUNDER) - to_bits(splat(ROUNDER))


cdef inline vec from_integer(ivec small) noexcept nogil:
    return from_bits(small + to_bits(splat(ROUNDER))) - ROUNDER


cdef inline vec power_of_two(vec n) noexcept nogil:
    """2^n, for whole n from -1022 to 1023."""
    return from_bits(to_bits(n + (ROUNDER + 1023)) << 52)


cdef inline vec exponent_of(vec x) noexcept nogil:
    """floor(log2 x), for a normal positive x; -1023 for zero."""
    return from_bits((to_bits(x) >> 52) | to_bits(splat(ROUNDER))) - (ROUNDER + 1023)


cdef inline vec mantissa_of(vec x) noexcept nogil:
    """x / 2^exponent_of(x), in [1, 2)."""
    return from_bits((to_bits(x) & ~to_bits(splat(INFINITY))) | to_bits(splat(1)))


cdef inline vec inverse_power_of(vec x) noexcept nogil:
    """2^-exponent_of(x)."""
    return from_bits(2 * to_bits(splat(1)) - (to_bits(x) & to_bits(splat(INFINITY))))


cdef inline vec expm1_near_zero(vec r) noexcept nogil:
    """e^r - 1 for |r| <= ln(2) / 2: a Chebyshev fit, in two halves that run side by side."""
    cdef vec square = r * r
    cdef vec even = square * 2.7620201591031547e-07 + 2.4801521057868204e-05
    cdef vec odd = square * 2.5100472505694996e-08 + 2.7557268276905696e-06
    even = even * square + 0.0013888888917367081
    odd = odd * square + 0.00019841269863171557
    even = even * square + 0.041666666666623824
    odd = odd * square + 0.008333333333330039
    even = even * square + 0.5000000000000001
    odd = odd * square + 0.16666666666666669
    return (odd * r + even) * square + r


cdef inline vec expm1_nearer_zero(vec r) noexcept nogil:
    """The same for |r| <= ln(2) / 32."""
    cdef vec square = r * r
    cdef vec tail = r * 0.008333449934107185 + 0.04166666666495362 + square * 0.0013889034639665864
    return (tail * square + (r * 0.16666666665296223 + 0.5)) * square + r


cdef inline vec power_in_sixteenths(ivec n) noexcept nogil:
    """2^(n / 16). Shifted, n spills into the mantissa, so the table has that taken off."""
    cdef const vec* table = <const vec*>SIXTEENTHS
    cdef vec low = from_bits(to_bits(table[0]) - (to_integer(lane_numbers()) << 48))
    cdef vec high = from_bits(to_bits(table[1]) - (to_integer(lane_numbers() + 8.0) << 48))
    return from_bits(to_bits(pick_from_two(low, high, n)) + (n << 48))


cdef inline void_inlined exp_each(vec* x, Py_ssize_t count) noexcept nogil:
    """`vexp` of up to four vecs in place, stage by stage, so that none waits for its own results.

    e^x = 2^n e^r. Where 16 powers of two can be picked from registers, n goes in sixteenths, and
    the polynomial is shorter. With AVX2 the picking costs as much as it saves.
    """
    cdef double rounder = ROUNDER / 16 if LANES == 8 else ROUNDER + 1023
    cdef vec biased[4]
    cdef vec r[4]
    cdef vec n, power
    cdef Py_ssize_t u
    for u in range(count):
        biased[u] = x[u] * LOG2E + rounder
    for u in range(count):
        n = biased[u] - rounder
        r[u] = x[u] - n * LN2_HIGH - n * LN2_LOW
    for u in range(count):
        r[u] = expm1_nearer_zero(r[u]) if LANES == 8 else expm1_near_zero(r[u])
    for u in range(count):
        if LANES == 8:
            power = power_in_sixteenths(to_bits(biased[u]))
        else:
            power = from_bits(to_bits(biased[u]) << 52)
        x[u] = zero_unless(less(splat(LOG_FLUSH), x[u]), r[u] * power + power)


cdef inline vec vexp(vec x) noexcept nogil:
    """e^x for x <= 709, and zero where that is below FLUSH."""
    exp_each(&x, 1)
    return x


cdef inline vec exp_split(vec x, vec* exponent) noexcept nogil:
    """The m of e^x = m * 4^exponent, for any x. In base 4, no finite x overflows the exponent."""
    exponent[0] = (x * (LOG2E / 2) + ROUNDER / 2) - ROUNDER / 2
    cdef vec r = x - exponent[0] * (2 * LN2_HIGH) - exponent[0] * (2 * LN2_LOW)
    # Beyond 2^52, x has no fraction, and r is noise.
    return expm1_near_zero(vmin(vmax(r, splat(-1)), splat(1))) + 1.0


cdef inline vec vlog(vec x) noexcept nogil:
    """ln x for a finite x >= 0."""
    cdef mask is_small = less(x, splat(FLUSH))
    cdef ivec root = to_bits(splat(0.7071067811865476))
    # x = 2^n (1 + f), with 1 + f from the root of 1/2 to that of 2.
    cdef ivec bits = to_bits(where(is_small, x * 2.0**100, x)) + (to_bits(splat(1)) - root)
    cdef vec n = exponent_of(from_bits(bits)) - zero_unless(is_small, splat(100))
    cdef vec f = from_bits((bits & (to_bits(splat(DBL_MIN)) - 1)) + root) - 1.0
    # ln(1 + f) = 2 atanh(s), whose series is taken in two halves that run side by side.
    cdef vec s = f / (f + 2.0)
    cdef vec z = s * s
    cdef vec square = z * z
    cdef vec even = square * 0.14617807153417325 + 0.1818289243253687
    cdef vec odd = square * 0.15331611722055008 + 0.22222211089379496
    even = even * square + 0.28571428626253836
    odd = odd * square + 0.3999999999989889
    cdef vec tail = even * square + (odd * z + 0.666666666666667)
    cdef vec result = n * LN2_HIGH + (f + (n * LN2_LOW - s * (f - z * tail)))
    return where(equal(x, splat(0)), splat(-INFINITY), result)


cdef inline vec cos_or_sin(vec x, bint is_sine) noexcept nogil:
    """For x within a few turns of zero: Taylor's series about the nearest multiple of pi."""
    cdef vec biased = x * 0.3183098861837907 + ROUNDER
    cdef vec n = biased - ROUNDER
    cdef vec r = (x - n * 3.141592653589793) - n * 1.2246467991473532e-16
    cdef vec square = r * r, result = splat(0)
    cdef const double* terms = TAYLOR_SINE if is_sine else TAYLOR_COSINE
    cdef Py_ssize_t i
    for i in range(10, -1, -1):
        result = result * square + terms[i]
    return from_bits(to_bits(result * r if is_sine else result) ^ (to_bits(biased) << 63))
