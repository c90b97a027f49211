# The paths that n_best.pxd has found or may yet find, of which only the best n are kept.
#
# Detours lie in the order in which they were offered, so those of one parent are neighbours. A
# heap orders the ones that wait. When there are 3 n, all but the best n are dropped.

from libc.math cimport INFINITY


cdef enum Standing:
    WAITING
    SPARED                      # it waits, and is among the best n
    TAKEN

cdef struct Detour:
    double loss                 # of the path, against the best
    double own_loss             # against its parent
    Py_ssize_t parent           # by its rank
    Py_ssize_t step
    int state
    Standing standing

cdef struct Ranking:
    Detour* detours
    Py_ssize_t size
    Py_ssize_t* waiting         # a heap of places in `detours`
    Py_ssize_t n_waiting
    Py_ssize_t n_paths
    double bound                # a path that loses this much or more has no place
    Py_ssize_t effort           # terms read and detours moved, since Ctrl-C was last looked for


cdef inline Py_ssize_t bytes_per_path() noexcept nogil:
    return 3 * (sizeof(Detour) + sizeof(Py_ssize_t))


cdef inline Ranking new_ranking(void* memory, Py_ssize_t n_paths) noexcept nogil:
    cdef Detour* detours = <Detour*>memory
    return Ranking(detours, 0, <Py_ssize_t*>(detours + 3 * n_paths), 0, n_paths, INFINITY, 0)


cdef inline bint precedes(const Ranking* ranking, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Of equal losses, the one that was offered first."""
    cdef double loss = ranking.detours[a].loss, other = ranking.detours[b].loss
    return loss < other or (loss == other and a < b)


cdef inline void push(Ranking* ranking, Py_ssize_t place) noexcept nogil:
    cdef Py_ssize_t* heap = ranking.waiting
    cdef Py_ssize_t node = ranking.n_waiting
    while node > 0 and precedes(ranking, place, heap[(node - 1) // 2]):
        heap[node], node = heap[(node - 1) // 2], (node - 1) // 2
    heap[node] = place
    ranking.n_waiting += 1


cdef inline Py_ssize_t pop(Ranking* ranking) noexcept nogil:
    cdef Py_ssize_t* heap = ranking.waiting
    cdef Py_ssize_t n = ranking.n_waiting - 1, best = heap[0], node = 0, child = 1
    while child < n:
        child += child + 1 < n and precedes(ranking, heap[child + 1], heap[child])
        if precedes(ranking, heap[n], heap[child]):
            break
        heap[node], node, child = heap[child], child, 2 * child + 1
    heap[node], ranking.n_waiting = heap[n], n
    ranking.effort += 50
    return best


cdef inline Detour take_best(Ranking* ranking) noexcept nogil:
    """The next path. It stays among the detours, for its siblings to inherit."""
    cdef Detour* best = ranking.detours + pop(ranking)
    best.standing = TAKEN
    if ranking.size - ranking.n_waiting == ranking.n_paths:  # it is the last
        ranking.bound = 0
    return best[0]


cdef inline void keep(Ranking* ranking, Detour detour) noexcept nogil:
    ranking.detours[ranking.size] = detour
    if detour.standing != TAKEN:
        ranking.detours[ranking.size].standing = WAITING
        push(ranking, ranking.size)
    ranking.size += 1


cdef inline void drop_the_worst(Ranking* ranking) noexcept nogil:
    """Of more than n detours, keep the best n."""
    cdef Py_ssize_t size = ranking.size, place, _
    for _ in range(ranking.n_paths - (size - ranking.n_waiting)):
        place = pop(ranking)
        ranking.detours[place].standing, ranking.bound = SPARED, ranking.detours[place].loss
    ranking.size = ranking.n_waiting = 0
    for place in range(size):
        if ranking.detours[place].standing != WAITING:
            keep(ranking, ranking.detours[place])


cdef inline void offer(Ranking* ranking, Detour detour) noexcept nogil:
    if detour.loss < ranking.bound:
        if ranking.size == 3 * ranking.n_paths:
            drop_the_worst(ranking)
        keep(ranking, detour)


cdef inline Py_ssize_t first_from(const Ranking* ranking, Py_ssize_t parent) noexcept nogil:
    """Where the detours from this parent and from later ones begin."""
    cdef Py_ssize_t low = 0, high = ranking.size, middle
    while low < high:
        middle = (low + high) // 2
        if ranking.detours[middle].parent < parent:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline void inherit(
    Ranking* ranking, Detour path, Py_ssize_t rank, Py_ssize_t rejoined
) noexcept nogil:
    """Offer a path its parent's detours, from before the step at which it has rejoined that."""
    cdef Py_ssize_t count = first_from(ranking, path.parent + 1) - first_from(ranking, path.parent)
    if ranking.size + count > 3 * ranking.n_paths:  # now, since dropping moves the detours
        drop_the_worst(ranking)
    cdef Py_ssize_t place
    cdef Detour detour
    for place in range(first_from(ranking, path.parent), first_from(ranking, path.parent + 1)):
        detour = ranking.detours[place]
        if detour.step < rejoined:
            detour.loss, detour.parent, detour.standing = path.loss + detour.own_loss, rank, WAITING
            offer(ranking, detour)
    ranking.effort += count
