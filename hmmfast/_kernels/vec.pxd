# The primitives of vec.h. Cython takes a vec for a double, so + and * on it become SIMD.

from libc.stdint cimport int32_t


cdef extern from "vec.h" nogil:
    enum:
        LANES
        MOST_SUMS
    ctypedef void void_apart
    ctypedef bint bint_apart
    ctypedef void void_inlined
    ctypedef double vec
    ctypedef unsigned long long ivec
    ctypedef unsigned long long mask
    ctypedef unsigned long long word

    vec splat(double x)
    double in_lane(vec v, Py_ssize_t lane)
    ivec to_bits(vec v)
    vec from_bits(ivec v)
    void prefetch(const void* address)
    vec lane_numbers()
    vec load_strided(const double* p, Py_ssize_t stride)
    ivec load_indices(const int32_t* p)
    vec gather(const double* p, const int32_t* index)
    mask less(vec a, vec b)
    mask at_most(vec a, vec b)
    mask equal(vec a, vec b)
    vec where(mask m, vec a, vec b)
    vec zero_unless(mask m, vec a)
    bint any_lane(mask m)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec pick(vec p, ivec index)
    vec pick_from_two(vec a, vec b, ivec index)
    vec load_first(const double* p, Py_ssize_t count)
    void store_between(double* p, vec v, Py_ssize_t start, Py_ssize_t stop)
    void transpose(vec* v)
    vec sum_across(vec v)
    vec max_across(vec v)
    int cpu_level()
    bint cpu_maxes_on_adders()


# Sizes known at compile time: a function that takes a `Count*` is compiled once for each, with
# its loops unrolled and its rows in registers. `Many` stands for a size known only at run time.
cdef struct One:
    char n[1]
cdef struct Two:
    char n[2]
cdef struct Three:
    char n[3]
cdef struct Four:
    char n[4]
cdef struct Five:
    char n[5]
cdef struct Six:
    char n[6]
cdef struct Seven:
    char n[7]
cdef struct Eight:
    char n[8]
cdef struct Many:
    char n[9]

ctypedef fused Count:
    One
    Two
    Three
    Four
    Five
    Six
    Seven
    Eight
    Many


cdef inline Py_ssize_t size_of(Count* count, Py_ssize_t otherwise) noexcept nogil:
    if Count is Many:
        return otherwise
    else:
        return sizeof(Count)


cdef inline Py_ssize_t states_of(Count* count, Py_ssize_t n_states) noexcept nogil:
    """The number of states, as a constant if the width of a row tells it. One is a solo row."""
    return n_states if Count is One else size_of(count, n_states)


cdef inline Py_ssize_t vecs_for(Py_ssize_t n_doubles) noexcept nogil:
    return (n_doubles + LANES - 1) // LANES


cdef inline Py_ssize_t clamp(Py_ssize_t x, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return max(low, min(x, high))


cdef inline double total(vec v) noexcept nogil:
    return in_lane(sum_across(v), 0)


cdef inline vec spread(vec v, Py_ssize_t lane) noexcept nogil:
    return pick(v, to_bits(splat(0)) + <word>lane)


cdef inline vec vabs(vec v) noexcept nogil:
    return from_bits(to_bits(v) & ~to_bits(splat(-0.0)))


cdef inline void fill(vec* out, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = splat(value)


cdef inline void copy(vec* out, const vec* source, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = source[i]


cdef inline mask no_lanes() noexcept nogil:
    return less(splat(0), splat(0))


cdef inline void_inlined look_up(
    Count* count, const vec* table, const word* rows, Py_ssize_t n, vec* out
) noexcept nogil:
    """out[k] = table[rows[lane]][k] in each lane, for k < n <= count."""
    cdef vec square[LANES]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        square[lane] = table[rows[lane]]
    transpose(square)
    for lane in range(min(size_of(count, LANES), LANES)):
        if lane < n:
            out[lane] = square[lane]
