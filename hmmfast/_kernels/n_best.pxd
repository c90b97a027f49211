# The n best paths, from Viterbi's lattice delta. Only differences within its rows are used.
#
# Followed backwards, every path but the best is an earlier one, its parent, up to some step; there
# it takes a detour to another state, and from there on it takes the best way back. The loss of a
# detour can be read off the lattice, so the paths come in order from one ranking of detours,
# of which only the best n matter (after Eppstein, "Finding the k shortest paths").
#
# A path soon rejoins its parent. From there it has the parent's states and the parent's detours,
# so only the best path is ever traced in full.

from libc.math cimport INFINITY, log
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from hmmfast._kernels.arrays cimport row_address, widen_any
from hmmfast._kernels.call cimport goes_on
from hmmfast._kernels.detours cimport (
    WAITING, Detour, Ranking, inherit, new_ranking, offer, take_best,
)
from hmmfast._kernels.job cimport Job, Workspace, carry_on
from hmmfast._kernels.packs cimport Pack, Run
from hmmfast._kernels.transitions cimport Column, column_of, is_loaded
from hmmfast._kernels.vec cimport LANES


cdef inline Column column_at(
    const Job* job, Workspace* work, const Run* run, Py_ssize_t step, Py_ssize_t state
) noexcept nogil:
    """The log-weights of the moves out of a step, into one state."""
    if not is_loaded(&job.forward):
        return column_of(&job.forward, state, 0)
    cdef Py_ssize_t n = job.n_states, stride = job.chain.moves.column_stride, i
    cdef double* weights = <double*>work.prior
    cdef const char* row = row_address(&job.chain.moves, run, step)
    cdef double jump
    if job.chain.has_jumps:
        widen_any(job.chain.moves.dtype, row, stride * (job.chain.moves.n_columns > 1), n, weights)
        for i in range(n):
            jump = (1 - weights[i]) * job.chain.trans.values[state]
            weights[i] = jump + (i == state) * weights[i]
    else:
        widen_any(job.chain.moves.dtype, row + state * stride, n * stride, n, weights)
    for i in range(0 if job.chain.trans.is_log else n):
        weights[i] = log(weights[i]) if weights[i] > 0 else -INFINITY
    return Column(n, weights, 1, NULL)


cdef inline Py_ssize_t step_back(
    Ranking* ranking, Py_ssize_t rank, double loss, Py_ssize_t step, Column column,
    const double* delta
) noexcept nogil:
    """The best source of a column. The others are offered as detours from path `rank`."""
    cdef double best = -INFINITY, second = -INFINITY, score
    cdef Py_ssize_t k, i, state = 0
    for k in range(column.n_terms):
        i = column.sources[k * LANES] if column.sources != NULL else k
        score = delta[i] + column.weights[k * column.stride]
        # As in Viterbi, ties go to the highest state, or at the last step to the lowest.
        state = i if (score > best) | ((score == best) & (column.stride != 0)) else state
        second, best = max(second, min(score, best)), max(score, best)
    if loss + (best - second) < ranking.bound:
        for k in range(column.n_terms):
            i = column.sources[k * LANES] if column.sources != NULL else k
            score = best - (delta[i] + column.weights[k * column.stride])
            if i != state:
                offer(ranking, Detour(loss + score, score, rank, step, i, WAITING))
    return state


cdef inline int64_t* path_of(const Job* job, const Run* run, Py_ssize_t rank) noexcept nogil:
    return <int64_t*>(row_address(&job.output, run, 0) + rank * job.output.column_stride)


cdef inline bint keeps_on(
    const Job* job, Workspace* work, const Pack* pack, Ranking* ranking, Py_ssize_t effort
) noexcept nogil:
    ranking.effort += effort
    if ranking.effort < 1 << 18:
        return True
    ranking.effort = 0
    return goes_on(job.call, 1e6) if work.is_caller else carry_on(job, work, pack, 0)


cdef inline bint trace_path(
    const Job* job, Workspace* work, const Pack* pack, Ranking* ranking, Py_ssize_t rank
) noexcept nogil:
    cdef const Run* run = &pack.runs[0]
    cdef const double* deltas = <const double*>row_address(&job.family.data, run, 0)
    cdef Detour detour = take_best(ranking)
    cdef int64_t* path = path_of(job, run, rank)
    cdef Py_ssize_t n = job.n_states, step = detour.step, state = detour.state
    cdef double no_move = 0
    job.losses[run.sequence * ranking.n_paths + rank] = detour.loss
    if rank == 0:
        state = step_back(ranking, 0, 0, step, Column(n, &no_move, 0, NULL), deltas + step * n)
    else:
        memcpy(path, path_of(job, run, detour.parent), run.length * sizeof(int64_t))
    while step >= 0 and (rank == 0 or path[step] != state):
        path[step] = state
        step -= 1
        if step >= 0:
            state = step_back(
                ranking, rank, detour.loss, step, column_at(job, work, run, step, state),
                deltas + step * n,
            )
        if not keeps_on(job, work, pack, ranking, n):
            return False
    if rank > 0:
        inherit(ranking, detour, rank, step)
    return keeps_on(job, work, pack, ranking, run.length)


cdef inline void run_n_best(const Job* job, Workspace* work, const Pack* pack) noexcept nogil:
    """The data are the lattice. Each path's loss against the best goes to job.losses."""
    cdef const Run* run = &pack.runs[0]
    cdef Ranking ranking = new_ranking(work.path_states, job.output.n_columns)
    cdef Py_ssize_t rank
    offer(&ranking, Detour(0, 0, -1, run.length - 1, 0, WAITING))
    for rank in range(ranking.n_paths):
        if ranking.n_waiting == 0 or not trace_path(job, work, pack, &ranking, rank):
            break
    carry_on(job, work, pack, run.length)
