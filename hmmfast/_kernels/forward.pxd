# The forward recursion, in any ring:
#
#   prior_t(j) = sum over i of alpha_{t-1}(i) A[i, j]        alpha_t(j) = prior_t(j) b_t(j)
#
# Scaled arithmetic flushes numbers below 2^-720 to zero, so it is checked: every prior must be
# at least FLOOR, which is 2^100 times what flushing can have taken from it. A prior may also be
# exactly zero, as long as the lane has met no tiny number, since then nothing can have
# underflowed. A run that fails is done again in Wide arithmetic. docs/numerics.md has the argument.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport aim
from hmmfast._kernels.blocks cimport (
    load_emissions, load_moves, results_by_lanes, select_move, write_output, write_results,
)
from hmmfast._kernels.elementary cimport LN2, exponent_of, inverse_power_of, to_integer
from hmmfast._kernels.job cimport (
    BACKWARD, FILTER, FORWARD, SMOOTH, STEPS, Cursor, Job, Workspace, carry_on, has_floor,
    outgrows_cache,
)
from hmmfast._kernels.lookahead cimport fetch, fetch_at, fetch_row, share_of_rest
from hmmfast._kernels.packs cimport Pack, at_step, by_lanes, is_solo, rows_by_lanes, solo_step
from hmmfast._kernels.seams cimport has_seam, report_predictions
from hmmfast._kernels.semiring cimport (
    MaxPlus, Number, Ring, Scaled, broadcast, choose, is_positive, load, magnitude, nats, one,
    planes, plus, plus_across, reciprocal, store, tidy, times, to_log, to_probability, zero,
)
from hmmfast._kernels.transitions cimport Matrix, is_loaded, propagate
from hmmfast._kernels.vec cimport (
    LANES, Count, Many, any_lane, at_most, copy, equal, fill, from_bits, in_lane, ivec,
    lane_numbers, less, load_strided, mask, max_across, no_lanes, size_of, splat, to_bits, vabs,
    vec, vecs_for, vmax, vmin, void_apart, void_inlined, where,
)


cdef extern from *:
    const double FLOOR "0x1p-620"
    # Logs and exponents need no rescaling, but lose digits if they are left to grow past this.
    const double DRIFT "65536.0"
    # An exponent this large may have swallowed a smaller one that was added to it.
    const double COARSE "0x1p45"


cdef inline void_apart begin_forward(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack
) noexcept nogil:
    """A run that begins inside its sequence guesses that all states are equally likely there."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, plane = vecs_for(job.n_states), j
    cdef double begins[LANES]
    cdef Number start
    for j in range(LANES):
        begins[j] = pack.runs[0 if pack.solo else j].begin
    cdef mask guessed = less(splat(0), load_strided(begins, 1))
    for j in range(width):
        if pack.solo:
            start = load(ring, job.start + j, plane)
        else:
            start = broadcast(ring, <const double*>job.start + j, plane)
        store(ring, work.opening + j, width, choose(guessed, one(ring), start))
    work.cursor.peak = work.cursor.lowest = splat(1)
    work.cursor.level = work.cursor.level_error = work.cursor.last_level = splat(0)
    work.cursor.has_tiny = ~no_lanes() if job.has_tiny else no_lanes()
    work.cursor.mass = zero(ring)
    work.is_coarse = False


cdef inline mask inexact_lanes(const Workspace* work) noexcept nogil:
    return less(work.cursor.lowest, splat(FLOOR))


cdef inline Number row_sum(Ring* ring, const vec* row, Py_ssize_t width, bint solo) noexcept nogil:
    cdef Number result = load(ring, row, width)
    cdef Py_ssize_t j
    for j in range(1, width):
        result = plus(ring, result, load(ring, row + j, width))
    return plus_across(ring, result) if solo else result


cdef inline void_inlined absorb(
    Ring* ring, const vec* prior, const vec* emission, vec* alpha, Py_ssize_t plane
) noexcept nogil:
    cdef Number x = times(ring, load(ring, prior, plane), load(ring, emission, plane))
    store(ring, alpha, plane, tidy(ring, x))


cdef inline vec peak_of(Ring* ring, const vec* row, Py_ssize_t width, bint solo) noexcept nogil:
    cdef Py_ssize_t j
    cdef vec even = magnitude(ring, load(ring, row, width))
    cdef vec odd = magnitude(ring, load(ring, row + width - 1, width))
    for j in range(1, width - 1, 2):
        even = vmax(magnitude(ring, load(ring, row + j, width)), even)
        odd = vmax(magnitude(ring, load(ring, row + j + 1, width)), odd)
    return max_across(vmax(even, odd)) if solo else vmax(even, odd)


cdef inline vec lower(vec lowest, vec x, ivec trust) noexcept nogil:
    # Where trust is 1, a zero wraps round to a NaN, which vmin passes over.
    return vmin(from_bits(to_bits(x) - trust), lowest)


cdef inline Number last_mass(
    Ring* ring, const Job* job, const vec* alpha, Py_ssize_t width, bint solo
) noexcept nogil:
    cdef Py_ssize_t plane = vecs_for(job.n_states), j
    cdef Number result = zero(ring), ending
    if job.ending == NULL:
        return row_sum(ring, alpha, width, solo)
    for j in range(width):
        if solo:
            ending = load(ring, job.ending + j, plane)
        else:
            ending = broadcast(ring, <const double*>job.ending + j, plane)
        result = plus(ring, result, times(ring, load(ring, alpha + j, width), ending))
    return plus_across(ring, result) if solo else result


cdef inline vec take_out(
    Ring* ring, Workspace* work, vec shift, const vec* prior, vec* emission, vec* alpha,
    Py_ssize_t width
) noexcept nogil:
    """Absorb a step's emissions again, less a magnitude, and return the log of what that takes."""
    cdef Py_ssize_t j
    for j in range(width):
        emission[(planes(ring) - 1) * width + j] -= shift
        absorb(ring, prior + j, emission + j, alpha + j, width)
    work.is_coarse |= any_lane(less(splat(COARSE), vabs(shift)))
    return shift if Ring is MaxPlus else nats(shift)


cdef inline void_inlined note_ends(
    Ring* ring, Cursor* cursor, mask ends, Number mass, vec gain, ivec trust
) noexcept nogil:
    """Keep the results of the runs that end at this step. Their lanes go on, on dummy data."""
    cursor.mass = choose(ends, mass, cursor.mass)
    cursor.last_level = where(ends, cursor.level + (gain + cursor.level_error), cursor.last_level)
    if Ring is Scaled:
        cursor.lowest = where(ends, lower(cursor.lowest, mass.value, trust), cursor.lowest)


cdef inline void_apart sweep(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, vec* emissions, vec* filtered, vec* predicted
) noexcept nogil:
    """Advance alpha through a block. `filtered` and `predicted` get alpha and the prior, if given.

    Each step's rescaling is folded into its emissions, where the pass back finds it.
    """
    cdef bint solo = is_solo(count, pack), shifted = not job.from_table, rescales, wants_peak
    cdef bint floored = Count is Many and has_floor(job)
    cdef bint is_far = Count is Many and filtered != NULL and outgrows_cache(job, pack)
    cdef Py_ssize_t width = size_of(count, job.layouts[solo].width), row = width * planes(ring)
    cdef Py_ssize_t shortest = pack.shortest, t, j
    # A few steps can't take alpha far up, and the check sees to it if they take it too far down.
    cdef size_t period = 4 if Ring is Scaled and (Count is not Many or job.n_states <= 256) else 1
    cdef vec registers[2][16]
    cdef vec* prior = work.prior if Count is Many else &registers[0][0]
    cdef vec* alpha = work.alpha if Count is Many else &registers[1][0]
    cdef Matrix matrix = job.forward
    cdef Cursor cursor = work.cursor
    cdef ivec trust = to_integer(where(cursor.has_tiny, splat(0), splat(1)))
    cdef mask padding = at_most(splat(job.n_states - (width - 1) * LANES), lane_numbers())
    cdef mask drifted
    cdef vec gain = splat(0), lowest, all_but_last, shift
    cdef vec move_shift = splat(job.move_shift)
    cdef vec drift = splat(INFINITY if job.is_literal else DRIFT)
    cdef vec* emission
    cdef vec* gains = work.gains if job.task == STEPS else NULL
    cdef vec* before
    cdef Number mass
    # Where nothing looks at the priors, long rows take in their emissions without another pass.
    cdef bint fuses = Count is Many and Ring is not Scaled and predicted == NULL and not floored
    cdef bint fused
    matrix.emission = NULL
    if Count is not Many:
        copy(alpha, work.alpha, row)

    cdef Py_ssize_t per_step = share_of_rest(&work.ahead, n_steps)
    for t in range(n_steps):
        fetch_at(count, &work.ahead, t, per_step)
        if is_far:
            fetch_row(filtered + t * row, row)
            if job.task == SMOOTH:  # for the next block's emissions
                fetch_row(emissions + (n_steps + t) * row, row)
        emission, before, fused = emissions + t * row, alpha, fuses and first + t > 0
        if Count is Many and filtered != NULL:
            alpha = filtered + t * row
        elif fused:
            alpha, prior = prior, alpha
        if first + t == 0:
            copy(prior, work.opening, row)
            gain += job.start_shift
        else:
            if Count is Many and is_loaded(&matrix):
                move_shift = select_move(ring, job, work, pack, first + t - 1, &matrix)
            matrix.emission = emission if fused else NULL
            propagate(ring, count, &matrix, solo, before, alpha if fused else prior)
            if Ring is not MaxPlus:
                gain += move_shift
            elif floored:
                for j in range(width):
                    prior[j] = vmax(cursor.peak + job.chain.floor, prior[j])
        if predicted != NULL:
            copy(predicted + t * row, prior, row)
            work.levels[t] = cursor.level + gain

        rescales = Ring is Scaled and (first + t) & (period - 1) == 0
        if Ring is not MaxPlus and shifted:
            gain += at_step(pack, work.shifts, n_steps, t)
        if rescales:
            gain += exponent_of(cursor.peak) * LN2
        shift, lowest = inverse_power_of(cursor.peak), cursor.lowest
        if not fused:
            for j in range(width):
                if Ring is Scaled:
                    all_but_last, lowest = lowest, lower(lowest, prior[j], trust)
                if rescales:
                    emission[j] *= shift
                absorb(ring, prior + j, emission + j, alpha + j, width)
        if Ring is Scaled and solo:  # the spare lanes' zeros are not for the check
            lowest = where(padding, all_but_last, lowest)
        # The start is a prior too, but only log alpha or log beta would show that it was flushed.
        if Ring is Scaled and (first + t > 0 or job.task == FORWARD or job.task == BACKWARD):
            if first + t >= shortest:
                lowest = where(at_most(splat(first + t), pack.last_step), lowest, cursor.lowest)
            cursor.lowest = lowest
        if Ring is MaxPlus:  # all scores have drifted only if the first has
            wants_peak = floored or any_lane(less(drift, vabs(alpha[0])))
        else:
            wants_peak = (first + t + 1) & (period - 1) == 0
        if wants_peak:
            cursor.peak = peak_of(ring, alpha, width, solo)
            drifted = less(drift, vabs(cursor.peak)) & less(splat(-INFINITY), cursor.peak)
            if Ring is not Scaled and any_lane(drifted):
                shift = where(drifted, cursor.peak, splat(0))
                if Count is Many and fused:
                    matrix.emission = NULL
                    propagate(ring, count, &matrix, solo, before, alpha)
                gain += take_out(
                    ring, work, shift, alpha if fused else prior, emission, alpha, width
                )
        if Count is not Many and filtered != NULL:
            copy(filtered + t * row, alpha, row)

        if first + t + 1 >= shortest:
            mass = last_mass(ring, job, alpha, width, solo)
            note_ends(ring, &cursor, equal(pack.last_step, splat(first + t)), mass, gain, trust)
        if Ring is not MaxPlus and gains != NULL:
            raise_level(&cursor, gain)
            gains[t], gain = gain, splat(0)

    if Count is not Many or alpha != work.alpha:
        copy(work.alpha, alpha, row)
    if solo:
        cursor.lowest = -max_across(-cursor.lowest)
    raise_level(&cursor, gain)
    work.cursor = cursor


cdef inline void raise_level(Cursor* cursor, vec gain) noexcept nogil:
    """Kahan's summation, since the level adds up to millions of blocks."""
    cdef vec corrected = gain + cursor.level_error
    cdef vec level = cursor.level + corrected
    cdef vec error = corrected - (level - cursor.level)
    cursor.level = level
    cursor.level_error = where(less(vabs(error), splat(INFINITY)), error, splat(0))


cdef inline void_apart write_logs(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps
) noexcept nogil:
    """Log alpha comes from the checked prior and the exact log density. Log beta is a prior."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, t, j
    cdef bint adds_densities = job.task == FORWARD and not job.drops_levels
    fill(work.levels, n_steps if job.drops_levels else 0, 0)
    for t in range(n_steps):
        for j in range(width):
            work.results[t * width + j] = work.levels[t] + to_log(
                ring, load(ring, work.predicted + t * width * planes(ring) + j, width)
            )
    cdef vec* logs = results_by_lanes(job, work, pack, n_steps)
    if adds_densities and job.emit_index != NULL:
        for t in range(rows_by_lanes(pack, n_steps)):
            for j in range(job.n_states):
                logs[t * job.n_states + j] += work.densities[
                    t * job.family.n_states + job.emit_index[j]
                ]
    elif adds_densities:
        for j in range(rows_by_lanes(pack, n_steps) * job.n_states):
            logs[j] += work.densities[j]
    write_output(job, work, pack, first, n_steps, logs)


cdef inline void_apart write_scores(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    """Viterbi's own rows, without their level: after a far outlier that would round them away."""
    cdef double padding = 0
    write_output(
        job, work, pack, first, n_steps,
        by_lanes(pack, work.filtered, n_steps, job.n_states, 1, &padding, work.spare[0]),
    )


cdef inline void_apart write_filtered(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps
) noexcept nogil:
    cdef Py_ssize_t width = size_of(count, job.layouts[pack.solo].width), t, j
    cdef bint solo = is_solo(count, pack)
    cdef const vec* alpha
    cdef vec* results = work.results
    cdef Number share
    aim(&work.ahead, &job.output, pack, first, n_steps)
    cdef Py_ssize_t per_step = share_of_rest(&work.ahead, n_steps)
    for t in range(n_steps):
        fetch(&work.ahead, per_step)
        alpha = work.filtered + t * width * planes(ring)
        share = reciprocal(ring, row_sum(ring, alpha, width, solo))
        for j in range(width):
            results[t * width + j] = vmin(
                to_probability(ring, times(ring, load(ring, alpha + j, width), share)), splat(1)
            )
    write_results(job, work, pack, first, n_steps)


cdef inline void_apart write_steps(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps
) noexcept nogil:
    """What each step adds to the log of alpha's sum. It is never a difference of large levels."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, t
    cdef Number mass = load(ring, work.carry, 1) if first else one(ring), before
    cdef vec gain
    for t in range(n_steps):
        before = mass
        mass = row_sum(ring, work.filtered + t * width * planes(ring), width, pack.solo)
        gain = work.gains[t] + to_log(ring, times(ring, mass, reciprocal(ring, before)))
        gain = where(is_positive(ring, mass), gain, splat(-INFINITY))
        if pack.solo:
            solo_step(work.results, 1, n_steps, t)[0] = in_lane(gain, 0)
        else:
            work.results[t] = gain
    store(ring, work.carry, 1, mass)
    write_output(job, work, pack, first, n_steps, work.results)


cdef inline bint run_forward(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t start,
    Py_ssize_t stop, bint keep
) noexcept nogil:
    """Go from step `start` to `stop`, and keep the lattice if asked. False if no use going on."""
    cdef Py_ssize_t block = job.layouts[pack.solo].block, first = start, n_steps, kept
    cdef bint scores = Ring is MaxPlus and job.task == FORWARD, seam
    cdef bint logs = Ring is not MaxPlus and (job.task == FORWARD or job.task == BACKWARD)
    cdef bint shows_alpha = job.task == FILTER or job.task == STEPS
    cdef mask real = at_most(splat(0), pack.last_step)
    cdef vec* emissions
    while first < stop:
        n_steps = min(block, stop - first)
        kept = (first - start) * job.layouts[pack.solo].width * planes(ring) if keep else 0
        emissions = work.emissions + (kept if job.task == SMOOTH else 0)
        seam = has_seam(pack, first, n_steps)
        if first + n_steps < pack.longest:
            aim(&work.ahead, &job.family.data, pack, first + n_steps, block)
        else:
            aim(&work.ahead, &job.family.data, work.next_pack, 0, block)
        if not load_emissions(ring, job, work, pack, first, n_steps, emissions):
            return False
        if is_loaded(&job.forward) and not load_moves(
            ring, job, work, pack, max(first - 1, 0), n_steps - (first == 0)
        ):
            return False
        sweep(
            ring, count, job, work, pack, first, n_steps, emissions,
            work.filtered + kept if keep or scores or shows_alpha else NULL,
            work.predicted if logs or seam else NULL,
        )
        if Ring is Scaled and not any_lane(~inexact_lanes(work) & real):
            return False
        if seam:
            report_predictions(ring, job, work, pack, first, n_steps)
        if logs:
            write_logs(ring, job, work, pack, first, n_steps)
        elif scores:
            write_scores(job, work, pack, first, n_steps)
        elif job.task == FILTER:
            write_filtered(ring, count, job, work, pack, first, n_steps)
        elif Ring is not MaxPlus and job.task == STEPS:
            write_steps(ring, job, work, pack, first, n_steps)
        if not carry_on(job, work, pack, n_steps):
            return False
        first += n_steps
    return True
