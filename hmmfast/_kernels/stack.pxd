# One job for each of a stack of models, such as the starts of a search or many separate fits.
#
# A model's run is the one that it would have alone, so its results depend neither on the other
# models nor on the threads.

from cython.parallel cimport prange
from libc.math cimport NAN
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memset

from hmmfast._kernels.arrays cimport skip_sequences
from hmmfast._kernels.call cimport RUNNING, Call, allocate, release, rewind, seconds
from hmmfast._kernels.checks cimport count_nonzero
from hmmfast._kernels.execute cimport execute, fetch_add, are_cores_busy, note_wait
from hmmfast._kernels.family cimport MOST_PARAMETERS, Family
from hmmfast._kernels.job cimport Job
from hmmfast._kernels.schedule cimport Schedule, list_runs


cdef enum:
    # A model that takes this long is shared among the threads, where smaller ones are dealt out.
    LARGE_MODEL_CYCLES = 20_000_000

cdef struct Stack:
    Py_ssize_t n_models
    const int64_t* lengths
    Py_ssize_t n_sequences
    const int64_t* spans        # each model's first sequence, last + 1 and first row; NULL for all
    const int64_t* label_rows   # each model's row of the labels, or NULL if there is one for all
    Py_ssize_t label_stride
    double* totals
    Py_ssize_t next             # the first model that no thread has taken
    double alone                # the seconds that the caller would have needed by itself


cdef inline void select_emissions(
    Family* family, Py_ssize_t model, Py_ssize_t first, Py_ssize_t first_row
) noexcept nogil:
    cdef Py_ssize_t i
    family.model = model
    skip_sequences(&family.data, first, first_row)
    for i in range(MOST_PARAMETERS):
        if family.model_strides[i]:
            family.parameters[i] += model * family.model_strides[i]


cdef inline bint select_chain(Job* job, Py_ssize_t model) noexcept nogil:
    """False if the model's start or dense transitions are not valid."""
    cdef Py_ssize_t n = job.n_states
    if job.chain.start.values == NULL:
        return True
    job.chain.start.values += model * n
    job.chain.trans.values += model * job.n_transitions
    if job.chain.rows == NULL:
        job.chain.n_nonzero = count_nonzero(job.chain.trans.values, n, n, job.chain.trans.is_log)
    return min(
        job.chain.n_nonzero, count_nonzero(job.chain.start.values, 1, n, job.chain.start.is_log)
    ) >= 0


cdef inline void run_model(
    const Job* first_job, const Stack* stack, Call* call, Py_ssize_t model, int n_threads
) noexcept nogil:
    cdef Job job = first_job[0]
    cdef Schedule schedule
    cdef Py_ssize_t first = 0, n = stack.n_sequences, first_row = 0, i
    cdef double total = 0
    if stack.spans != NULL:
        first, first_row = stack.spans[3 * model], stack.spans[3 * model + 2]
        n = stack.spans[3 * model + 1] - first
    job.call, job.statistics = call, job.statistics + model * job.n_statistics
    job.family.terms = <Family*>allocate(call, job.family.n_terms, sizeof(Family))
    job.log_prob = (
        job.log_prob + model * stack.n_sequences + first if job.log_prob
        else <double*>allocate(call, n, sizeof(double))
    )
    if call.status != RUNNING or not select_chain(&job, model):
        stack.totals[model] = NAN
        return
    memset(job.log_prob, 0, n * sizeof(double))
    select_emissions(&job.family, model, first, first_row)
    for i in range(job.family.n_terms):
        job.family.terms[i] = first_job.family.terms[i]
        select_emissions(job.family.terms + i, model, first, first_row)
    skip_sequences(&job.output, first, first_row)
    skip_sequences(&job.labels, first, first_row)
    if stack.label_rows != NULL:
        job.labels.data += stack.label_rows[model] * stack.label_stride
    if job.weights != NULL:
        job.weights += first
    list_runs(&schedule, call, stack.lengths + first, n, NULL, 0, INT64_MAX)
    execute(&job, &schedule, n_threads)
    for i in range(n):
        if job.weights == NULL:
            total += job.log_prob[i]
        elif job.weights[i] > 0:  # a sequence that does not count may be impossible
            total += job.weights[i] * job.log_prob[i]
    stack.totals[model] = total


cdef inline void take_models(
    const Job* job, Stack* stack, bint is_caller, int n_threads
) noexcept nogil:
    cdef Call call
    cdef Py_ssize_t chunk = 1 + stack.n_models // 256, n_taken = 0, first, model
    cdef double began = seconds() if is_caller and stack.n_models > 1 else 0
    memset(&call, 0, sizeof(Call))
    if is_caller:
        call.is_interrupted = job.call.is_interrupted
    first = fetch_add(&stack.next, chunk)
    while first < stack.n_models:
        for model in range(first, min(first + chunk, stack.n_models)):
            if job.call.status == RUNNING:
                run_model(job, stack, &call, model, n_threads)
                rewind(&call)
            if call.status != RUNNING:
                job.call.status = call.status
        first, n_taken = fetch_add(&stack.next, chunk), n_taken + chunk
    release(&call)
    if began:
        stack.alone = (seconds() - began) * stack.n_models / max(n_taken, 1)


cdef inline void execute_stack(const Job* job, Stack* stack, int n_threads) noexcept nogil:
    """The job describes the first model. Its call's status says whether all went well."""
    cdef double n_rows = 0, began
    cdef Py_ssize_t i
    cdef int thread
    for i in range(stack.n_sequences if stack.spans == NULL and n_threads > 1 else 0):
        n_rows += stack.lengths[i]
    cdef double cycles = n_rows * (job.chain.n_nonzero + job.family.cycles_per_row + 50)
    if n_threads == 1 or stack.n_models == 1 or cycles > LARGE_MODEL_CYCLES:
        take_models(job, stack, True, n_threads)
        return
    began = seconds()
    if stack.n_models < 256 and are_cores_busy(began):
        take_models(job, stack, True, 1)
        return
    n_threads = min(n_threads, stack.n_models)
    for thread in prange(n_threads, num_threads=n_threads, schedule="static"):
        take_models(job, stack, thread == 0, 1)
    note_wait(seconds() - began - stack.alone)
