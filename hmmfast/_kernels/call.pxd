# What lasts for one call: its memory, and whether it is to go on.

from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from * nogil:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define ask_for_huge_pages(address, size) madvise(address, size, MADV_HUGEPAGE)
    #else
    #define ask_for_huge_pages(address, size)
    #endif
    #ifndef HMMFAST_POOL_BYTES
    #define HMMFAST_POOL_BYTES (64 << 10)
    #endif
    """
    void ask_for_huge_pages(void* address, size_t size)
    # Small arrays share blocks of this size. A checked build sets 0, to give each its own bounds.
    enum: POOL_BYTES "HMMFAST_POOL_BYTES"


cdef enum Verdict:
    RUNNING
    INTERRUPTED
    OUT_OF_MEMORY
    BAD_DATA
    BAD_TRANSITIONS

cdef struct Call:
    volatile Verdict verdict
    char apart[128]             # all threads read the verdict, and only the caller writes the rest
    bint (*is_interrupted)() noexcept nogil
    double unpolled_cycles
    double polled_at
    void* blocks                # each begins with a link to the one before
    char* pool
    Py_ssize_t pool_left


cdef inline void* allocate(Call* call, double n_items, Py_ssize_t item_size) noexcept nogil:
    """Uninitialised memory on a cache line, or NULL. The count is a double, and can't overflow."""
    cdef Py_ssize_t size = <Py_ssize_t>min(n_items * item_size, 1e18)
    cdef bint pooled = size < POOL_BYTES
    cdef void* block = NULL
    if not pooled or size >= call.pool_left:
        if posix_memalign(&block, 64, 64 + (POOL_BYTES if pooled else size)) != 0:
            call.verdict = OUT_OF_MEMORY
            return NULL
        (<void**>block)[0], call.blocks = call.blocks, block
        if size >= 4 << 20:
            ask_for_huge_pages(<void*>(<size_t>block & ~(<size_t>4095)), size)
        if not pooled:
            return <char*>block + 64
        call.pool, call.pool_left = <char*>block + 64, POOL_BYTES
    size = (size + 63) & -64
    call.pool += size
    call.pool_left -= size
    return call.pool - size


cdef inline void release(Call* call) noexcept nogil:
    cdef void* block
    while call.blocks != NULL:
        block, call.blocks = call.blocks, (<void**>call.blocks)[0]
        free(block)


cdef inline double seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline bint goes_on(Call* call, double cycles) noexcept nogil:
    """Account for work on the calling thread, and look for Ctrl-C ten times a second."""
    cdef double now
    call.unpolled_cycles += cycles
    if call.unpolled_cycles > 1e6 and call.is_interrupted != NULL and call.verdict == RUNNING:
        call.unpolled_cycles, now = 0, seconds()
        if call.polled_at == 0:
            call.polled_at = now
        elif now - call.polled_at > 0.1:
            call.polled_at = now
            if call.is_interrupted():
                call.verdict = INTERRUPTED
    return call.verdict == RUNNING
