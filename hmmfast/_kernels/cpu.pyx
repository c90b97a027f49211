"""What this machine offers. Compiled for the baseline, so that it can be asked first."""

from hmmfast._kernels.vec cimport cpu_level


cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define omp_get_max_threads() 1
    #define HAS_OPENMP 0
    #endif
    """
    int omp_get_max_threads()
    bint HAS_OPENMP


def level():
    """The x86-64 level: 3 has AVX2 and 4 has AVX-512. Other processors give 1."""
    return cpu_level()


def has_openmp():
    return HAS_OPENMP


def openmp_threads():
    """OpenMP's limit as it is now, which OMP_NUM_THREADS and threadpoolctl set."""
    return omp_get_max_threads()
