# Single non-negative numbers with a double's precision and no overflow or underflow.
#
# The exponent moves in large steps, so that most sums and products cost one comparison more.

from libc.math cimport INFINITY, ldexp
from libc.stdint cimport int64_t


cdef extern from *:
    const double BASE "0x1p512"
    const double ROOT_OF_BASE "0x1p256"


cdef struct Extended:
    # value * BASE^exponent. The value is 0, or within a factor of ROOT_OF_BASE of 1.
    double value
    int64_t exponent


cdef inline Extended extended(double value, int64_t exponent) noexcept nogil:
    """Anything but a finite positive value is taken as zero."""
    if not 0 < value < INFINITY:
        return Extended(0, 0)
    while value < 1 / ROOT_OF_BASE:
        value, exponent = value * BASE, exponent - 1
    while value >= ROOT_OF_BASE:
        value, exponent = value / BASE, exponent + 1
    return Extended(value, exponent)


cdef inline Extended product(Extended a, Extended b) noexcept nogil:
    return extended(a.value * b.value, a.exponent + b.exponent)


cdef inline Extended quotient(Extended a, Extended b) noexcept nogil:
    return extended(a.value / b.value, a.exponent - b.exponent)


cdef inline Extended added(Extended a, Extended b) noexcept nogil:
    if a.exponent == b.exponent:
        return extended(a.value + b.value, a.exponent)
    if a.value == 0 or (b.value != 0 and a.exponent < b.exponent):
        a, b = b, a
    return extended(a.value + b.value / BASE, a.exponent) if b.exponent + 1 == a.exponent else a


cdef inline double to_double(Extended x) noexcept nogil:
    """For x of at most about 1."""
    return x.value if x.exponent == 0 else ldexp(x.value, 512 * max(x.exponent, -4))
