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
    #define HMMFAST_POOL_BYTES (32 << 20)
    #endif
    static void *spare_pools[8];
    #define swap_spare_pool(i, pool) __atomic_exchange_n(spare_pools + (i), pool, __ATOMIC_ACQ_REL)
    """
    void ask_for_huge_pages(void* address, size_t size)
    # A call's arrays come from a pool that later calls reuse, since fresh pages can cost more than
    # the work on them. A checked build sets 0, to give each array its own bounds.
    enum: POOL_BYTES "HMMFAST_POOL_BYTES"
    enum: N_SPARE_POOLS "8"
    char* swap_spare_pool(Py_ssize_t i, char* pool)


cdef enum CallStatus:
    RUNNING
    INTERRUPTED
    OUT_OF_MEMORY
    BAD_DATA
    BAD_TRANSITIONS

cdef struct Call:
    volatile CallStatus status
    char apart[128]             # all threads read the status, and only the caller writes the rest
    bint (*is_interrupted)() noexcept nogil
    double unpolled_cycles
    double polled_at
    void* blocks                # each begins with a link to the one before
    char* pool
    Py_ssize_t pool_used


cdef inline char* new_block(Py_ssize_t size) noexcept nogil:
    cdef void* block = NULL
    if posix_memalign(&block, 64, size) != 0:
        return NULL
    if size >= 4 << 20:
        ask_for_huge_pages(<void*>(<size_t>block & ~(<size_t>4095)), size)
    return <char*>block


cdef inline void* allocate(Call* call, double n_items, Py_ssize_t item_size) noexcept nogil:
    """Uninitialised memory on a cache line, or NULL. The count is a double, and can't overflow."""
    cdef Py_ssize_t size = <Py_ssize_t>min(n_items * item_size, 1e18), i = 0
    cdef char* block
    if call.pool_used + size < POOL_BYTES:
        while call.pool == NULL and i <= N_SPARE_POOLS:
            call.pool = swap_spare_pool(i, NULL) if i < N_SPARE_POOLS else new_block(POOL_BYTES)
            i += 1
        if call.pool != NULL:
            block = call.pool + call.pool_used
            call.pool_used += (size + 63) & -64
            return block
    block = new_block(64 + size)
    if block == NULL:
        call.status = OUT_OF_MEMORY
        return NULL
    (<void**>block)[0], call.blocks = call.blocks, block
    return block + 64


cdef inline void rewind(Call* call) noexcept nogil:
    """Give up all that has been allocated, but keep the pool."""
    cdef void* block
    while call.blocks != NULL:
        block, call.blocks = call.blocks, (<void**>call.blocks)[0]
        free(block)
    call.pool_used = 0


cdef inline void release(Call* call) noexcept nogil:
    cdef Py_ssize_t i = 0
    rewind(call)
    while call.pool != NULL and i < N_SPARE_POOLS:
        call.pool = swap_spare_pool(i, call.pool)
        i += 1
    free(call.pool)


cdef inline double seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline bint goes_on(Call* call, double cycles) noexcept nogil:
    """Account for work on the calling thread, and look for Ctrl-C ten times a second."""
    cdef double now
    call.unpolled_cycles += cycles
    if call.unpolled_cycles > 1e6 and call.is_interrupted != NULL and call.status == RUNNING:
        call.unpolled_cycles, now = 0, seconds()
        if call.polled_at == 0:
            call.polled_at = now
        elif now - call.polled_at > 0.1:
            call.polled_at = now
            if call.is_interrupted():
                call.status = INTERRUPTED
    return call.status == RUNNING
