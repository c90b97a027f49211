"""Stationary distributions by state reduction (Grassmann, Taksar and Heyman).

Taking state k out of a chain leaves one on the other states, in the same proportions:

    A[i, j] += A[i, k] A[k, j] / leaving[k]        leaving[k] = sum of A[k, j] over the others

The states then come back in reverse order, each from its balance:

    pi[k] = sum over i of pi[i] A[i, k] / leaving[k]

The diagonal is never read and nothing is subtracted, so every entry of pi keeps its digits.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport INT32_MAX, int32_t, uint64_t
from libc.string cimport memset

from hmmfast._kernels.extended cimport Extended, added, extended, product, quotient, to_double

cnp.import_array()


cdef extern from *:
    const uint64_t GOLDEN "0x9e3779b97f4a7c15ULL"


cdef void* resized(void* block, Py_ssize_t n_items, Py_ssize_t item_size) except NULL:
    block = PyMem_Realloc(block, max(n_items, 1) * item_size)
    if block == NULL:
        raise MemoryError("no memory for the stationary distribution")
    return block


cdef int reduce_doubles(double* a, Py_ssize_t n) except -1:
    """Take out states from the last, with `leaving` on the diagonal. 0 if that could underflow."""
    cdef Py_ssize_t k, i, j
    cdef double leaving, least, weight
    cdef double* row
    for k in range(n - 1, 0, -1):
        row, leaving, least = a + k * n, 0, 1
        for j in range(k):
            leaving += row[j]
        row[k] = leaving
        for j in range(k):
            if row[j] > 0:
                row[j] /= leaving
                least = min(least, row[j])
        for i in range(k):
            weight = a[i * n + k]
            if weight > 0:
                if weight * least < 1e-290:
                    return 0
                for j in range(k):
                    a[i * n + j] += weight * row[j]
        if k > 100:
            PyErr_CheckSignals()
    return 1


cdef int reduce_extended(Extended* a, Py_ssize_t n) except -1:
    """`reduce_doubles` for any range, at several times the cost."""
    cdef Py_ssize_t k, i, j
    cdef Extended weight
    cdef Extended* row
    for k in range(n - 1, 0, -1):
        row = a + k * n
        row[k] = Extended(0, 0)
        for j in range(k):
            row[k] = added(row[k], row[j])
        for i in range(k):
            weight = quotient(a[i * n + k], row[k])
            if weight.value > 0:
                for j in range(k):
                    a[i * n + j] = added(a[i * n + j], product(weight, row[j]))
        PyErr_CheckSignals()
    return 0


cdef int balance(Extended* a, double* doubles, Py_ssize_t n, Extended* pi) except -1:
    """Write a multiple of the stationary distribution of `a`. Both matrices are overwritten."""
    cdef Py_ssize_t k, i
    cdef bint fits = True
    for i in range(n * n):
        doubles[i] = to_double(a[i])
        fits &= a[i].exponent >= -1
    if fits and reduce_doubles(doubles, n):
        for i in range(n * n):
            a[i] = extended(doubles[i], 0)
    else:
        reduce_extended(a, n)
    for k in range(n):
        if k == 0 or a[k * n + k].value == 0:  # no way leads from k to the states before it
            memset(pi, 0, k * sizeof(Extended))
            pi[k] = Extended(1, 0)
            continue
        pi[k] = Extended(0, 0)
        for i in range(k):
            pi[k] = added(pi[k], product(pi[i], a[i * n + k]))
        pi[k] = quotient(pi[k], a[k * n + k])
    return 0


cdef void normalise(const Extended* pi, Py_ssize_t n, double* out) noexcept:
    cdef Extended total = Extended(0, 0)
    cdef Py_ssize_t k
    for k in range(n):
        total = added(total, pi[k])
    for k in range(n):
        out[k] = to_double(quotient(pi[k], total))


cdef Extended* new_dense_work(Py_ssize_t n) except NULL:
    """Room for the arguments of `balance`: pi, then the matrix, then the doubles."""
    return <Extended*>resized(NULL, (n + n * n) * sizeof(Extended) + n * n * sizeof(double), 1)


def solve_dense(trans):
    """The (M, K) stationary distributions of (M, K, K) matrices."""
    cdef cnp.ndarray stack = cnp.PyArray_FROM_OTF(trans, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)
    if stack.ndim != 3 or not 0 < stack.shape[1] == stack.shape[2]:
        raise ValueError(f"trans must have shape (M, K, K), not {(<object>stack).shape}")
    cdef Py_ssize_t n = stack.shape[1], m, i
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, stack.shape, cnp.NPY_FLOAT64, 0)
    cdef Extended* pi = new_dense_work(n)
    cdef Extended* a = pi + n
    try:
        for m in range(stack.shape[0]):
            for i in range(n * n):
                a[i] = extended((<double*>stack.data)[m * n * n + i], 0)
            balance(a, <double*>(a + n * n), n, pi)
            normalise(pi, n, <double*>result.data + m * n)
    finally:
        PyMem_Free(pi)
    return result


cdef struct Move:
    Extended weight
    int32_t source
    int32_t target
    int32_t next_out            # the source's next move, or -1
    int32_t next_in             # the next move into the target

cdef struct State:
    Extended leaving            # zero until the state is taken out
    int32_t first_out
    int32_t first_in
    int32_t n_out               # moves to and from the states that are left
    int32_t n_in
    int32_t place               # among the states that are left at the end


cdef class Graph:
    """A sparse chain that gains moves as it loses states."""

    cdef State* states
    cdef int32_t* order
    cdef Extended* pi
    cdef Move* moves
    cdef int32_t* slots         # a hash table of the moves, twice as large as their capacity
    cdef Py_ssize_t n_states, n_gone, n_moves, n_moves_left, capacity, effort

    def __cinit__(self, Py_ssize_t n_states):
        cdef Py_ssize_t k
        self.n_states = n_states
        self.states = <State*>resized(NULL, n_states, sizeof(State))
        self.order = <int32_t*>resized(NULL, n_states, sizeof(int32_t))
        self.pi = <Extended*>resized(NULL, n_states, sizeof(Extended))
        for k in range(n_states):
            self.states[k], self.pi[k] = State(Extended(0, 0), -1, -1, 0, 0, -1), Extended(0, 0)

    def __dealloc__(self):
        PyMem_Free(self.states)
        PyMem_Free(self.order)
        PyMem_Free(self.pi)
        PyMem_Free(self.moves)
        PyMem_Free(self.slots)


cdef inline bint is_left(Graph graph, int32_t k) noexcept:
    return graph.states[k].leaving.value == 0


cdef inline int32_t* slot_of(Graph graph, int32_t source, int32_t target) noexcept:
    """The slot that holds the move, or the empty one where it belongs."""
    cdef uint64_t slot = ((<uint64_t>source << 32) + target) * GOLDEN
    cdef const Move* move
    slot = ((slot ^ (slot >> 32)) * GOLDEN) >> 32
    while True:
        slot &= 2 * graph.capacity - 1
        if graph.slots[slot] < 0:
            return graph.slots + slot
        move = graph.moves + graph.slots[slot]
        if move.source == source and move.target == target:
            return graph.slots + slot
        slot += 1


cdef int grow(Graph graph) except -1:
    cdef Py_ssize_t capacity = max(2 * graph.capacity, 16), e
    cdef const Move* move
    if capacity > INT32_MAX:
        raise MemoryError("no memory for the stationary distribution")
    graph.moves = <Move*>resized(graph.moves, capacity, sizeof(Move))
    graph.slots = <int32_t*>resized(graph.slots, 2 * capacity, sizeof(int32_t))
    graph.capacity = capacity
    memset(graph.slots, -1, 2 * capacity * sizeof(int32_t))
    for e in range(graph.n_moves):
        move = graph.moves + e
        if is_left(graph, move.source) and is_left(graph, move.target):
            slot_of(graph, move.source, move.target)[0] = e
    return 0


cdef int add_move(Graph graph, int32_t i, int32_t j, Extended weight) except -1:
    graph.effort += 1
    if graph.effort & 0xffff == 0:
        PyErr_CheckSignals()
    if i == j or weight.value == 0:
        return 0
    if graph.n_moves == graph.capacity:
        grow(graph)
    cdef int32_t* slot = slot_of(graph, i, j)
    cdef State* source = graph.states + i
    cdef State* target = graph.states + j
    if slot[0] >= 0:
        graph.moves[slot[0]].weight = added(graph.moves[slot[0]].weight, weight)
        return 0
    graph.moves[graph.n_moves] = Move(weight, i, j, source.first_out, target.first_in)
    slot[0] = source.first_out = target.first_in = graph.n_moves
    source.n_out += 1
    target.n_in += 1
    graph.n_moves += 1
    graph.n_moves_left += 1
    return 0


cdef int take_out(Graph graph, int32_t k) except -1:
    cdef State* state = graph.states + k
    cdef int32_t* link = &state.first_out
    cdef Extended leaving = Extended(0, 0), weight
    cdef Move into, onward
    cdef int32_t e = state.first_in, f
    while link[0] >= 0:  # drop the moves to states that are gone, and sum the rest
        onward = graph.moves[link[0]]
        if is_left(graph, onward.target):
            leaving = added(leaving, onward.weight)
            graph.states[onward.target].n_in -= 1
            link = &graph.moves[link[0]].next_out
        else:
            link[0] = onward.next_out
    if leaving.value == 0:
        raise ValueError("the chain is not irreducible")
    state.leaving, graph.order[graph.n_gone] = leaving, k
    graph.n_gone += 1
    graph.n_moves_left -= state.n_in + state.n_out
    while e >= 0:
        into = graph.moves[e]
        if is_left(graph, into.source):
            graph.states[into.source].n_out -= 1
            weight, f = quotient(into.weight, leaving), state.first_out
            while f >= 0:
                onward = graph.moves[f]
                add_move(graph, into.source, onward.target, product(weight, onward.weight))
                f = onward.next_out
        e = into.next_in
    return 0


cdef inline bint is_sparse(Graph graph) noexcept:
    cdef Py_ssize_t n_left = graph.n_states - graph.n_gone
    return n_left > 1 and 16 * graph.n_moves_left < n_left * n_left


cdef int thin_out(Graph graph) except -1:
    """Take out the states that add the fewest moves, until those that are left are dense."""
    cdef double most_added = 1
    cdef Py_ssize_t k, n_before
    while is_sparse(graph):
        n_before = graph.n_gone
        for k in range(graph.n_states):
            if (
                is_left(graph, k) and is_sparse(graph)
                and <double>graph.states[k].n_in * graph.states[k].n_out <= most_added
            ):
                take_out(graph, k)
        if 32 * (graph.n_gone - n_before) < graph.n_states - n_before:
            most_added *= 1.25
    return 0


cdef int balance_the_rest(Graph graph) except -1:
    cdef Py_ssize_t n = 0, k, e
    cdef State* states = graph.states
    cdef Move move
    for k in range(graph.n_states):
        if is_left(graph, k):
            states[k].place, n = n, n + 1
    cdef Extended* pi = new_dense_work(n)
    cdef Extended* a = pi + n
    try:
        memset(a, 0, n * n * sizeof(Extended))
        for e in range(graph.n_moves):
            move = graph.moves[e]
            if is_left(graph, move.source) and is_left(graph, move.target):
                a[states[move.source].place * n + states[move.target].place] = move.weight
        balance(a, <double*>(a + n * n), n, pi)
        for k in range(graph.n_states):
            if is_left(graph, k):
                graph.pi[k] = pi[states[k].place]
    finally:
        PyMem_Free(pi)
    return 0


cdef void bring_back(Graph graph, int32_t k) noexcept:
    """The states that went before k still have a pi of zero, so their moves add nothing."""
    cdef Extended arriving = Extended(0, 0)
    cdef int32_t e = graph.states[k].first_in
    while e >= 0:
        arriving = added(arriving, product(graph.pi[graph.moves[e].source], graph.moves[e].weight))
        e = graph.moves[e].next_in
    graph.pi[k] = quotient(arriving, graph.states[k].leaving)


def solve_sparse(
    cnp.npy_intp n_states, const int32_t[::1] sources, const int32_t[::1] targets,
    const double[::1] weights
):
    """The stationary distribution of an irreducible chain, from its moves."""
    cdef Graph graph = Graph(n_states)
    cdef Py_ssize_t e, k
    for e in range(weights.shape[0]):
        add_move(graph, sources[e], targets[e], extended(weights[e], 0))
    thin_out(graph)
    balance_the_rest(graph)
    for k in range(graph.n_gone - 1, -1, -1):
        bring_back(graph, graph.order[k])
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, &n_states, cnp.NPY_FLOAT64, 0)
    normalise(graph.pi, n_states, <double*>result.data)
    return result
