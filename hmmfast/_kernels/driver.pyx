"""The kernels as Python sees them: turn a request into a job, run it, and raise if it failed."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memset

import numpy as np

from hmmfast._kernels cimport checks
from hmmfast._kernels.arrays cimport FLOAT64, Array, dtype_of
from hmmfast._kernels.call cimport (
    BAD_DATA, BAD_TRANSITIONS, OUT_OF_MEMORY, RUNNING, Call, allocate, release,
)
from hmmfast._kernels.elementary cimport vexp, vlog
from hmmfast._kernels.emitter cimport doubles, set_up_emitter, split_statistics
from hmmfast._kernels.execute cimport execute, n_wide_runs
from hmmfast._kernels.families.given cimport set_up_given
from hmmfast._kernels.interface cimport (
    BAD_LOG_EMIT, BAD_SIZES, BAD_START, BAD_TRANS, MAX_DENSE_STATES, NO_MEMORY, SOLVED, Outcome,
    Problem,
)
from hmmfast._kernels.job cimport (
    BACKWARD, COLLECT, DECODE, ENUMERATE, EVALUATE, FILTER, FORWARD, SAMPLE, SCORE, SMOOTH, STEPS,
    Job, Weights,
)
from hmmfast._kernels.schedule cimport Piece, Schedule, list_runs
from hmmfast._kernels.sharing cimport expand_states, share_columns
from hmmfast._kernels.stack cimport Stack, execute_stack
from hmmfast._kernels.vec cimport cpu_maxes_on_adders, in_lane, splat

cnp.import_array()


cdef extern from "Python.h":
    int leave_signal_error "PyErr_CheckSignals"() noexcept


# Each of a request's tasks, and whether it is in max-plus arithmetic or plain logs.
cdef dict TASKS = {
    "score": (SCORE, False),
    "forward": (FORWARD, False),
    "backward": (BACKWARD, False),
    "priors": (FORWARD, False),
    "futures": (BACKWARD, False),
    "filter": (FILTER, False),
    "steps": (STEPS, False),
    "smooth": (SMOOTH, False),
    "count": (SMOOTH, False),
    "sample": (SAMPLE, False),
    "decode": (DECODE, True),
    "decode_literally": (DECODE, True),
    "best_score": (SCORE, True),
    "best_prefixes": (FORWARD, True),
    "enumerate": (ENUMERATE, True),
    "evaluate": (EVALUATE, True),
    "collect": (COLLECT, True),
}
cdef double MAX_PLUS_UNIT = cpu_maxes_on_adders()


cdef void* data_of(object array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef object zeros(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_FLOAT64, 0)


cdef int describe_array(Job* job, Array* array, object rows) except -1:
    """`rows` is None, (rows[, columns]), (sequences, rows, columns), or a list of like arrays."""
    if rows is None or (type(rows) is list and not rows):
        return 0
    cdef cnp.ndarray first = rows[0] if type(rows) is list else rows
    cdef int axis = first.ndim == 3
    cdef Py_ssize_t i
    array.data, array.dtype, array.backwards = first.data, dtype_of(first), job.task == BACKWARD
    array.row_stride = first.strides[axis]
    array.n_columns = first.shape[axis + 1] if first.ndim > 1 else 1
    array.column_stride = first.strides[axis + 1] if array.n_columns > 1 else array.row_stride
    if type(rows) is list:
        array.sequences = <char**>allocate(job.call, len(rows), sizeof(char*))
        for i in range(len(rows) if array.sequences else 0):
            array.sequences[i] = (<cnp.ndarray?>rows[i]).data
    elif axis:
        array.padded_stride = first.strides[0]
    else:
        array.packed_stride = array.row_stride
    return 0


cdef int describe_chain(Job* job, object chain) except -1:
    cdef bint is_log = chain.log
    if chain.emit_index is not None and job.task != ENUMERATE:  # whose data are a lattice
        share_columns(job, integers(chain.emit_index), len(chain.emit_index))
    elif chain.n_reported and job.task != ENUMERATE:
        expand_states(job, chain.n_states, chain.n_reported)
    if chain.n_states != job.n_states:
        raise ValueError(
            f"the emissions are for {job.n_states} states, but {chain.names[0]} has "
            f"{chain.n_states}"
        )
    job.chain.start = Weights(<double*>data_of(chain.start), job.n_states, is_log)
    if chain.end is not None:
        job.chain.end = Weights(<double*>data_of(chain.end), job.n_states, True)
    job.chain.trans.is_log, job.chain.n_nonzero = is_log, chain.n_nonzero
    job.chain.floor, job.chain.moves.between_steps = chain.floor, True
    if chain.moves is not None:
        describe_array(job, &job.chain.moves, chain.moves)
        if not chain.has_jumps:
            return 0
        job.chain.has_jumps, job.chain.is_steady, is_log = True, chain.is_steady, False
    values = chain.values
    job.chain.trans = Weights(<double*>data_of(values), cnp.PyArray_SIZE(values), is_log)
    job.n_transitions = job.chain.trans.size
    if chain.entries is not None:
        job.chain.rows = <int32_t*>data_of(chain.entries[0])
        job.chain.columns = <int32_t*>data_of(chain.entries[1])
    return 0


cdef void begin_job(Job* job, Call* call) noexcept nogil:
    memset(job, 0, sizeof(Job))
    memset(call, 0, sizeof(Call))
    job.call, job.forward.unit, job.chain.floor = call, MAX_PLUS_UNIT, -INFINITY


cdef bint is_interrupted() noexcept with gil:
    """Run Python's signal handlers. An exception from one stays set, for `run` to raise."""
    return leave_signal_error() < 0


cdef list describe_emissions(Job* job, object emitter, object batch, Py_ssize_t n_models):
    """Returns what `set_up_emitter` does, which has to be kept for as long as the job."""
    describe_array(job, &job.family.data, batch.rows)
    job.family.data.n_columns = batch.n_features
    terms = set_up_emitter(&job.family, job.call, emitter, n_models, &job.n_statistics)
    job.n_states = job.family.n_states
    return terms


cdef void count_statistics(Job* job) noexcept:
    if job.wants_counts or job.task == COLLECT:
        job.n_statistics += job.n_states + job.n_transitions
    else:
        job.n_statistics = 0


cdef int threads_for(const Job* job, double n_rows, object request) except -1:
    """A call that is too small for a second thread need not ask how many it may have."""
    cdef double cycles = job.chain.n_nonzero + job.family.cycles_per_row + 50
    if job.family.functions != NULL or cycles * n_rows * (1 + job.output.n_columns) <= 1e5:
        return 1
    return min(request.thread_count(), 1024)


cdef int run_job(Job* job, object request, object pieces, int64_t longest) except -1:
    cdef Schedule schedule
    batch = request.batch
    lengths = batch.lengths
    list_runs(
        &schedule, job.call, <int64_t*>data_of(lengths), len(lengths), <Piece*>data_of(pieces),
        0 if pieces is None else len(pieces), longest,
    )
    cdef int n_threads = threads_for(job, batch.n_rows, request)
    with nogil:
        execute(job, &schedule, n_threads)
    return raise_if_failed(job, request)


cdef int raise_if_failed(const Job* job, object request) except -1:
    if PyErr_Occurred():
        return -1
    if job.call.status == OUT_OF_MEMORY:
        raise MemoryError(f"no memory for the work on {job.n_states} states")
    if job.call.status == BAD_DATA:
        request.emitter.refuse(request.batch)
    elif job.call.status == BAD_TRANSITIONS:
        request.chain.refuse_moves(request.batch)
    if job.call.status != RUNNING:
        raise ValueError("the input changed while it was being read")
    return 0


def run(request, pieces=None, int64_t longest=INT64_MAX):
    """Carry out a request on the given pieces, or on all whole sequences up to a length.

    Returns each run's log-probability, the flat statistics, what `term_sums` needs to split those,
    and the pieces' seams.
    """
    cdef Call call
    cdef Job job
    cdef Py_ssize_t n_runs
    cdef str task = request.task
    begin_job(&job, &call)
    call.is_interrupted = is_interrupted
    job.task, job.is_max_plus = TASKS[task]
    job.wants_counts, job.is_literal = task == "count", task == "decode_literally"
    job.drops_levels = task == "priors" or task == "futures"
    batch, chain = request.batch, request.chain
    try:
        terms = describe_emissions(&job, request.emitter, batch, 1)
        if chain is not None:
            describe_chain(&job, chain)
        job.by_column = job.emit_index != NULL and request.by_column
        describe_array(&job, &job.output, request.output)
        describe_array(&job, &job.labels, request.labels)
        describe_array(&job, &job.move_counts, request.move_counts)
        job.weights, job.seed = <double*>data_of(request.weights), request.seed
        job.losses = <double*>data_of(request.losses)

        n_runs = len(batch.lengths if pieces is None else pieces)
        log_prob, statistics, seams = zeros(n_runs), None, None
        count_statistics(&job)
        if job.n_statistics:
            statistics = zeros(job.n_statistics)
        if pieces is not None:
            seams = np.zeros((n_runs, 2, 1 + 2 * job.n_states))
        job.log_prob, job.statistics = <double*>data_of(log_prob), <double*>data_of(statistics)
        job.seams = <double*>data_of(seams)
        run_job(&job, request, pieces, longest)
    finally:
        release(&call)
    return log_prob, statistics, terms, seams


def term_sums(statistics, list terms):
    """Each term's arrays, from the end of (M, n) flat statistics."""
    return split_statistics(statistics, terms)


cdef const int64_t* integers(object array) except? NULL:
    if array is not None and not (
        cnp.PyArray_ISCARRAY_RO(<cnp.ndarray?>array) and cnp.PyArray_ISSIGNED(array)
        and cnp.PyArray_ITEMSIZE(array) == 8
    ):
        raise TypeError("expected C-ordered 64-bit integers")
    return <int64_t*>data_of(array)


def run_stack(request):
    """Carry out a request for each of M models, on whole sequences.

    Returns the (M,) weighted sums of log-probabilities, the (M, n) flat statistics and each term's
    part of those. A model whose chain is not valid gets NaN.
    """
    cdef Call call
    cdef Job job
    cdef Stack stack
    cdef cnp.npy_intp shape[2]
    cdef int n_threads
    cdef str task = request.task
    begin_job(&job, &call)
    memset(&stack, 0, sizeof(Stack))
    call.is_interrupted = is_interrupted
    job.task, job.is_max_plus = TASKS[task]
    job.wants_counts = task == "count"
    batch, (start, trans, entries, is_log, n_reported) = request.batch, request.chains
    start, trans = doubles(start), doubles(trans)
    stack.n_models = shape[0] = len(start)
    stack.lengths, stack.n_sequences = integers(batch.lengths), len(batch.lengths)
    stack.spans, stack.label_rows = integers(request.spans), integers(request.label_rows)
    try:
        terms = describe_emissions(&job, request.emitter, batch, stack.n_models)
        if job.task != COLLECT:
            if n_reported:
                expand_states(&job, start.shape[1], n_reported)
            job.n_transitions = job.n_states**2 if entries is None else len(entries[0])
            if (
                cnp.PyArray_SIZE(start) != stack.n_models * job.n_states
                or cnp.PyArray_SIZE(trans) != stack.n_models * job.n_transitions
            ):
                raise ValueError("the chains and the emissions differ in their states or models")
            job.chain.start = Weights(<double*>data_of(start), job.n_states, is_log)
            job.chain.trans = Weights(<double*>data_of(trans), job.n_transitions, is_log)
            job.chain.n_nonzero = job.n_transitions
            if entries is not None:
                job.chain.rows = <int32_t*>data_of(entries[0])
                job.chain.columns = <int32_t*>data_of(entries[1])
        labels = request.labels
        if stack.label_rows != NULL:
            stack.label_stride, labels = labels.strides[0], labels[0]
        describe_array(&job, &job.labels, labels)
        describe_array(&job, &job.output, request.output)
        job.weights = <double*>data_of(request.weights)
        count_statistics(&job)
        shape[1] = job.n_statistics
        totals, statistics = zeros(shape[0]), cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 0)
        stack.totals, job.statistics = <double*>data_of(totals), <double*>data_of(statistics)
        job.log_prob = <double*>data_of(request.scores)
        n_threads = threads_for(&job, 3.0 * batch.n_rows * stack.n_models, request)
        with nogil:
            execute_stack(&job, &stack, n_threads)
        raise_if_failed(&job, request)
    finally:
        release(&call)
    return totals, statistics, split_statistics(statistics, terms) if job.n_statistics else []


cdef void describe_packed(Array* array, const void* data, Py_ssize_t n_columns) noexcept nogil:
    array.data, array.dtype, array.n_columns = <char*>data, FLOAT64, n_columns
    array.column_stride = sizeof(double)
    array.row_stride = array.packed_stride = n_columns * sizeof(double)


cdef Outcome solve(
    const Problem* problem, double* log_prob, double* probs, int64_t* path
) noexcept nogil:
    cdef Py_ssize_t n = problem.n_states, rows_left = (1LL << 60) // max(n, 1), i
    cdef Call call
    cdef Job job
    cdef Schedule schedule
    if not 0 < n <= MAX_DENSE_STATES or problem.n_sequences < 0:
        return BAD_SIZES
    if not (problem.start and problem.trans and problem.log_emit and problem.lengths and log_prob):
        return BAD_SIZES
    for i in range(problem.n_sequences):
        if not 0 <= problem.lengths[i] <= rows_left:
            return BAD_SIZES
        rows_left -= problem.lengths[i]
        log_prob[i] = 0
    begin_job(&job, &call)
    job.chain.n_nonzero = checks.count_nonzero(problem.trans, n, n, problem.is_log)
    if checks.count_nonzero(problem.start, 1, n, problem.is_log) < 0:
        return BAD_START
    if job.chain.n_nonzero < 0:
        return BAD_TRANS

    job.task = DECODE if path else SMOOTH if probs else SCORE
    job.is_max_plus, job.n_states, job.log_prob = path != NULL, n, log_prob
    job.chain.start = Weights(problem.start, n, problem.is_log)
    job.chain.trans = Weights(problem.trans, n * n, problem.is_log)
    describe_packed(&job.family.data, problem.log_emit, n)
    describe_packed(&job.output, <void*>path if path else <void*>probs, 1 if path else n)
    set_up_given(&job.family)
    list_runs(&schedule, &call, problem.lengths, problem.n_sequences, NULL, 0, INT64_MAX)
    execute(&job, &schedule, 1)
    release(&call)
    if call.status == RUNNING:
        return SOLVED
    return NO_MEMORY if call.status == OUT_OF_MEMORY else BAD_LOG_EMIT


max_dense_states = MAX_DENSE_STATES
solver = PyCapsule_New(<void*>solve, "hmmfast.solver", NULL)


cdef bint is_plain(object array, int ndim, cnp.npy_intp n) noexcept:
    """Whether this is a C-ordered float64 array with so many axes, the last of size n."""
    return (
        type(array) is cnp.ndarray and cnp.PyArray_NDIM(array) == ndim
        and cnp.PyArray_DIM(array, ndim - 1) == n and cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64
        and cnp.PyArray_ISCARRAY_RO(array)
    )


def solve_small(str task, start, trans, log_emit, bint is_log):
    """Score, smooth or decode one short sequence of plain arrays, with no Python in between.

    Returns the log-probability and the task's rows, or None for any other input, bad or good.
    """
    cdef cnp.npy_intp shape[2]
    shape[1] = cnp.PyArray_SIZE(start) if type(start) is cnp.ndarray else 0
    if not (
        is_plain(start, 1, shape[1]) and is_plain(trans, 2, shape[1])
        and is_plain(log_emit, 2, shape[1]) and cnp.PyArray_DIM(trans, 0) == shape[1]
    ):
        return None
    cdef int64_t length = cnp.PyArray_DIM(log_emit, 0)
    if length > 512 or shape[1] > 32:
        return None
    shape[0] = length
    probs = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0) if task == "smooth" else None
    path = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INT64, 0) if task == "decode" else None
    cdef double log_prob
    cdef Problem problem = Problem(
        <double*>data_of(start), <double*>data_of(trans), <double*>data_of(log_emit), &length, 1,
        shape[1], is_log,
    )
    if solve(&problem, &log_prob, <double*>data_of(probs), <int64_t*>data_of(path)) != SOLVED:
        return None
    return log_prob, path if probs is None else probs


def count_nonzero(cnp.ndarray rows, bint is_log):
    """The non-zero weights in C-ordered float64 rows, or -1 if the rows are not valid."""
    cdef Py_ssize_t n = rows.shape[rows.ndim - 1]
    return checks.count_nonzero(<double*>rows.data, cnp.PyArray_SIZE(rows) // n, n, is_log)


def sum_tolerance(Py_ssize_t n_terms):
    """How far from one the kernels let a distribution sum."""
    return checks.sum_tolerance(n_terms)


def count_wide_runs():
    """How many runs have been done again in wide arithmetic so far, for tests to compare."""
    return n_wide_runs


def exp(double x):
    """The kernels' exp, to be tested against libm."""
    return in_lane(vexp(splat(x)), 0)


def log(double x):
    """The kernels' log, to be tested against libm."""
    return in_lane(vlog(splat(x)), 0)
