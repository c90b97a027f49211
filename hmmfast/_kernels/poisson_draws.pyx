"""Poisson draws from a RandomState's stream, without the microseconds that its method costs."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_poisson


cdef class PoissonDraws:
    """Called with a state, fills the next row of `counts` as `rng.poisson(rates[state])` would."""

    cdef object bit_generator, lock
    cdef bitgen_t* stream
    cdef const double[:, :] rates
    cdef int64_t[:, :] counts
    cdef Py_ssize_t step

    def __cinit__(self, rng, const double[:, :] rates, int64_t[:, :] counts):
        self.bit_generator = rng._bit_generator
        self.lock = self.bit_generator.lock
        self.stream = <bitgen_t*> PyCapsule_GetPointer(self.bit_generator.capsule, "BitGenerator")
        self.rates, self.counts = rates, counts

    def __call__(self, Py_ssize_t state):
        cdef Py_ssize_t d
        if not (0 <= state < self.rates.shape[0] and self.step < self.counts.shape[0]):
            raise IndexError(f"no state {state} to draw from, or no row left to fill")
        with self.lock:
            for d in range(self.counts.shape[1]):
                self.counts[self.step, d] = random_poisson(self.stream, self.rates[state, d])
        self.step += 1
