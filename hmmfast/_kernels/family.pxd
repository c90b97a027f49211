# What the engine asks of an emission family. Blocks are by lanes: block[row * n_states + k].

cimport numpy as cnp
from libc.stdint cimport int64_t

from hmmfast._kernels.arrays cimport Array
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.vec cimport vec


cdef enum:
    # Kernels may take rows four at a time: blocks and scratch have room for the extra ones.
    ROW_TILE = 4
    MOST_PARAMETERS = 8

cdef struct Family

# Write log P(x_t given state k) for a window of the data. False means a value that is refused.
ctypedef bint (*Evaluate)(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil

# Add a window's sufficient statistics, given its posteriors. Those of padding are zero.
ctypedef void (*Collect)(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil

cdef struct Family:
    Evaluate evaluate
    Collect collect
    Array data
    bint allows_missing
    bint minus_one_is_missing   # among symbols
    Py_ssize_t n_states
    Py_ssize_t n_components     # a state
    Py_ssize_t scratch_per_row  # in vecs
    double cycles_per_row       # a rough cost, to share out the work
    const double* parameters[MOST_PARAMETERS]
    Py_ssize_t model_strides[MOST_PARAMETERS]  # from one model's parameter to the next model's
    Py_ssize_t model
    const int64_t* chosen       # the columns of the data that are read, if not all
    void* functions             # a Python object, for a family written in Python
    # A sum of terms, each a family with its own columns of the data.
    Family* terms
    Py_ssize_t n_terms
    Py_ssize_t first_statistic  # of a term, among the sum's
    # A family of symbols gives its probabilities (n_states, n_symbols) as parameters[0]. The
    # engine turns them into `table`, already in the ring's form, and `evaluate` copies from it.
    Py_ssize_t n_symbols
    const vec* table
    const vec* columns          # the same by state, four vecs each, if it is small enough
    Py_ssize_t n_planes


cdef inline int take_parameters(Family* family, tuple parameters, tuple shapes) except -1:
    """Point the family at its parameters, C-ordered float64 arrays that must have these shapes."""
    cdef cnp.ndarray array
    cdef Py_ssize_t i
    for i in range(len(shapes)):
        array = parameters[i]
        if (<object>array).shape != shapes[i]:
            raise ValueError(
                f"emission parameter {i} has shape {(<object>array).shape}, but the model and "
                f"the data call for {shapes[i]}"
            )
        family.parameters[i] = <const double*>cnp.PyArray_DATA(array)
    family.n_states = shapes[0][0]
    return 0
