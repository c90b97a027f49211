# The pass back for posteriors:
#
#   beta_t(i) = sum over j of A[i, j] w_{t+1}(j)             w_t(j) = b_t(j) beta_t(j)
#   gamma_t(j) = alpha_t(j) beta_t(j)
#
# The emissions still hold the forward pass's rescaling, and beta starts at 1 / sum of alpha, so
# gamma needs no normalising. Since gamma = prior * w, a checked prior bounds w, and this pass
# needs no check of its own: w is only dropped where gamma is negligible.

from hmmfast._kernels.arrays cimport aim
from hmmfast._kernels.blocks cimport load_moves, select_move, write_results
from hmmfast._kernels.counting cimport add_counts
from hmmfast._kernels.elementary cimport FLUSH
from hmmfast._kernels.forward cimport row_sum
from hmmfast._kernels.job cimport Job, Workspace, outgrows_cache
from hmmfast._kernels.lookahead cimport fetch_at, fetch_row, share_of_rest
from hmmfast._kernels.packs cimport Pack, is_solo
from hmmfast._kernels.seams cimport report_posteriors
from hmmfast._kernels.semiring cimport (
    Number, Ring, Scaled, Wide, choose, is_positive, load, planes, plus, plus_across, reciprocal,
    store, tidy, times, to_probability, zero,
)
from hmmfast._kernels.transitions cimport Matrix, is_loaded, propagate
from hmmfast._kernels.vec cimport (
    Count, Many, copy, equal, less, mask, size_of, splat, vec, vmin, void_apart, void_inlined,
    where, zero_unless,
)


cdef inline void_inlined renormalise(
    Ring* ring, vec* alpha, const vec* beta, Py_ssize_t width, bint solo
) noexcept nogil:
    """Scale alpha so that gamma sums to 1, which rounded exponents no longer see to."""
    cdef Number mass = zero(ring), x
    cdef Py_ssize_t j
    for j in range(width):
        x = times(ring, load(ring, alpha + j, width), load(ring, beta + j, width))
        mass = plus(ring, mass, choose(is_positive(ring, x), x, zero(ring)))
    x = reciprocal(ring, plus_across(ring, mass) if solo else mass)
    for j in range(width):
        store(ring, alpha + j, width, times(ring, load(ring, alpha + j, width), x))


cdef inline void_apart sweep_back(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, vec* filtered, vec* emissions, Number closing
) noexcept nogil:
    """Turn a block's emissions into w, given the row of w after it, and put gamma in results."""
    cdef bint solo = is_solo(count, pack), is_far = Count is Many and outgrows_cache(job, pack)
    cdef Py_ssize_t width = size_of(count, job.layouts[solo].width), row = width * planes(ring)
    cdef Py_ssize_t shortest = pack.shortest, t, j
    cdef vec registers[2][16]
    cdef vec* beta = work.prior if Count is Many else &registers[0][0]
    cdef vec* w = emissions + n_steps * row if Count is Many else &registers[1][0]
    cdef vec* results = work.results
    cdef Matrix matrix = job.backward
    cdef mask chosen
    cdef Number x, alpha, emission
    cdef vec gamma
    if Count is not Many:
        copy(w, emissions + n_steps * row, row)

    cdef Py_ssize_t per_step = share_of_rest(&work.ahead, n_steps)
    for t in range(n_steps - 1, -1, -1):
        fetch_at(count, &work.ahead, t, per_step)
        if is_far:
            fetch_row(filtered + t * row, row)
            fetch_row(emissions + t * row, row)
        if Count is Many and is_loaded(&matrix):
            select_move(ring, job, work, pack, first + t, &matrix)
        propagate(ring, count, &matrix, solo, w, beta)
        if first + t + 1 >= shortest:
            chosen = equal(pack.last_step, splat(first + t))
            for j in range(width):
                store(ring, beta + j, width, choose(chosen, closing, load(ring, beta + j, width)))
        if Ring is Wide and work.is_coarse:
            renormalise(ring, filtered + t * row, beta, width, solo)
        if Count is Many:
            w = emissions + t * row
        for j in range(width):
            x, alpha = load(ring, beta + j, width), load(ring, filtered + t * row + j, width)
            gamma = to_probability(ring, times(ring, x, alpha))
            chosen = less(splat(FLUSH), gamma)
            results[t * width + j] = zero_unless(chosen, vmin(gamma, splat(1)))
            emission = load(ring, emissions + t * row + j, width)
            if Ring is Scaled and Count is not Many and t % 4:  # the same, with less to wait for
                x = times(ring, x, choose(is_positive(ring, alpha), emission, zero(ring)))
            else:
                x = choose(chosen, tidy(ring, times(ring, x, emission)), zero(ring))
            store(ring, w + j, width, x)
        if Count is not Many:
            copy(emissions + t * row, w, row)


cdef inline void_apart keep_carry(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack
) noexcept nogil:
    """Keep the first w of a chunk for the chunk before, less the drift of its gamma's sum."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, j
    cdef vec mass = row_sum(<Scaled*>NULL, work.results, width, pack.solo).value
    copy(work.carry, work.emissions, width * planes(ring))
    for j in range(width):
        work.carry[j] /= where(less(splat(0.5), mass), mass, splat(1))


cdef inline bint smooth_block(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, Py_ssize_t kept, Number closing
) noexcept nogil:
    if is_loaded(&job.forward) and not load_moves(ring, job, work, pack, first, n_steps):
        return False
    aim(&work.ahead, &job.output, pack, first, n_steps)
    sweep_back(
        ring, count, job, work, pack, first, n_steps, work.filtered + kept, work.emissions + kept,
        closing,
    )
    if kept == 0 and first > 0:
        keep_carry(ring, job, work, pack)
    if pack.has_warm_ups:
        report_posteriors(job, work, pack, first, n_steps)
    if first >= pack.owned_stop:
        return True
    if job.output.data != NULL:
        write_results(job, work, pack, first, n_steps)
    if job.wants_counts:
        add_counts(ring, job, work, pack, first, n_steps, kept)
    return True
