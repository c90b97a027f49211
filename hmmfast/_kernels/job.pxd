# What the workers are given: the job, shared and read-only, and a workspace for each thread.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from hmmfast._kernels.arrays cimport Array
from hmmfast._kernels.call cimport RUNNING, Call, CallStatus, goes_on
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.lookahead cimport Lookahead
from hmmfast._kernels.packs cimport Pack
from hmmfast._kernels.semiring cimport Number
from hmmfast._kernels.transitions cimport SPARSE, Matrix
from hmmfast._kernels.vec cimport mask, vec, word


cdef enum Task:
    SCORE
    FORWARD                     # log alpha; in max-plus, each row less a constant
    BACKWARD                    # log beta: the same recursion, on the chain and the data reversed
    FILTER
    STEPS                       # each step's share of the log-probability
    SMOOTH                      # posteriors, and expected counts if asked
    DECODE
    SAMPLE
    ENUMERATE                   # the n best paths, from a lattice
    EVALUATE                    # the emissions alone
    COLLECT                     # a family's statistics alone, from given posteriors

cdef struct Weights:
    const double* values
    Py_ssize_t size
    bint is_log

cdef struct Chain:
    # The caller's own numbers.
    Weights start
    Weights trans               # or the target of jumps
    Weights end                 # no values if all last states weigh the same
    Py_ssize_t n_nonzero
    const int32_t* rows         # of each value, if the matrix is sparse
    const int32_t* columns
    Array moves                 # stepwise matrices, or the probabilities of staying
    bint has_jumps
    bint is_steady              # those probabilities are the same at all steps
    double floor                # max-plus only: a log-weight that is as cheap to hold as a zero

cdef struct Layout:
    Py_ssize_t width            # vecs that hold all states
    Py_ssize_t block            # steps taken through each stage at a time, while they are in cache
    Py_ssize_t chunk            # steps whose lattice is kept for the pass back
    double cycles               # the rough cost of a step

cdef struct Cursor:
    # With its row of alpha, all that a forward pass needs to go on from where it is.
    vec peak                    # of the last alpha
    vec level                   # the log of the factor taken out of alpha so far
    vec level_error             # what rounding took from that sum
    mask has_tiny               # lanes that have met a tiny number
    vec lowest                  # the least number that the check has seen
    Number mass                 # the sum of each run's last alpha
    vec last_level

cdef struct Workspace:
    Cursor cursor
    bint is_coarse              # the pack's Wide exponents have been too large to be exact
    Lookahead ahead
    const Pack* next_pack       # or NULL
    vec* opening                # rows
    vec* prior
    vec* alpha
    vec* carry
    vec* emissions              # chunks
    vec* filtered
    vec* predicted              # blocks
    vec* results
    vec* levels
    vec* gains
    vec* columns                # a solo block of the columns that states share
    vec* densities              # blocks by lanes
    vec* shifts
    vec* spare[2]
    vec* scratch
    vec* plain_moves            # a block of stepwise matrices, by lanes
    vec* moves
    vec* move_offsets
    Py_ssize_t first_move
    Py_ssize_t n_moves
    Py_ssize_t stays_size
    vec* odds
    vec* path_states
    char* checkpoints
    double* statistics
    bint is_caller              # this thread can handle signals

cdef struct Job

ctypedef void (*Worker)(const Job* job, Workspace* work, const Pack* pack) noexcept nogil

cdef struct Job:
    Call* call
    Task task
    bint is_max_plus
    bint is_literal             # Viterbi as a plain loop has it: no rescaling, ties to the lowest
    word seed
    Py_ssize_t n_states
    Chain chain
    Family family
    const int32_t* emit_index   # each state's place among the family's columns, or NULL
    Py_ssize_t n_reported       # the model's states, if the chain has several for each; or 0
    bint drops_levels           # FORWARD or BACKWARD gives its priors, less a constant per step
    Array labels                # the known state of each step, or -1
    const double* weights       # one per sequence, on its posteriors and counts

    # Prepared for one ring.
    Worker worker
    Layout layouts[2]           # by lanes, and solo
    bint from_table             # the family's blocks are in the ring's form already
    const vec* start            # solo rows
    const vec* ending           # the start, where the recursion runs backwards, or NULL
    const vec* end              # or NULL
    Matrix forward
    Matrix backward
    double start_shift          # the logs of the factors taken out of them
    double ending_shift
    double move_shift
    bint has_tiny               # some parameter is

    # Results.
    double* log_prob            # one per run
    char* inexact               # runs that failed the check, and have no results yet
    Array output                # a column per state, or a path
    bint by_column              # the output has the columns of the data instead
    Array move_counts
    double* losses              # (sequence, path)
    double* seams               # (run, its own start or stop, [level, log predicted, posterior])
    bint wants_counts
    double* statistics          # the expected starts, transitions, and the family's own
    Py_ssize_t n_transitions
    Py_ssize_t n_statistics


cdef inline bint goes_back(const Job* job) noexcept nogil:
    return job.task == SMOOTH or job.task == DECODE or job.task == SAMPLE


cdef inline bint has_many_terms(const Job* job) noexcept nogil:
    """Whether a step's arithmetic outweighs the moving of its rows."""
    return job.chain.n_nonzero > 8 * job.n_states


cdef inline bint outgrows_cache(const Job* job, const Pack* pack) noexcept nogil:
    """Whether the pack's kept lattice is beyond the second-level cache, and its steps are dense."""
    cdef const Layout* layout = &job.layouts[pack.solo]
    cdef Py_ssize_t n_bytes = min(layout.chunk, pack.longest) * layout.width * sizeof(vec)
    return n_bytes > (512 << 10) and has_many_terms(job)


cdef inline bint has_floor(const Job* job) noexcept nogil:
    return job.forward.structure == SPARSE and job.chain.floor > -INFINITY


cdef inline bint carry_on(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t n_steps
) noexcept nogil:
    if work.is_caller:
        return goes_on(job.call, n_steps * job.layouts[pack.solo].cycles)
    return job.call.status == RUNNING


cdef inline bint refuse(const Job* job, CallStatus status) noexcept nogil:
    job.call.status = status
    return False
