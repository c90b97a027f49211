# A pack is the work that runs side by side in the lanes of a vector.
#
# Its rows come in one of two layouts:
#   by lanes   one run per lane, and one vec per state;
#   solo       a single run, with its states spread across the lanes.
# Only the recursions know the solo layout. Whatever reads data, evaluates densities or takes
# statistics sees a solo block by lanes too, with one stretch of its steps in each lane.

from hmmfast._kernels.lookahead cimport Lookahead
from hmmfast._kernels.vec cimport (
    LANES, Count, Many, One, clamp, less, load_strided, mask, splat, transpose, vec, vecs_for,
    void_apart,
)


cdef struct Run:
    # A whole sequence, or a piece of one with a warm-up on either side.
    Py_ssize_t index            # among the job's runs
    Py_ssize_t sequence
    Py_ssize_t first_row        # of the sequence, in an array that holds all end to end
    Py_ssize_t sequence_length
    Py_ssize_t begin            # the step of the sequence that is step 0 of the run
    Py_ssize_t length
    Py_ssize_t own_start        # results count from this step of the run
    Py_ssize_t own_stop

cdef struct Pack:
    Run runs[LANES]             # spare lanes hold empty runs
    Py_ssize_t n_runs
    bint solo
    bint has_warm_ups
    Py_ssize_t shortest
    Py_ssize_t longest
    Py_ssize_t first_owned      # no run owns a step outside these
    Py_ssize_t owned_stop
    vec last_step
    vec own_start
    vec own_stop

cdef struct Window:
    # A block of a pack, by lanes: rows from `start` to `stop` of each lane are real.
    Py_ssize_t n_rows
    const Run* runs[LANES]
    Py_ssize_t step[LANES]      # of the sequence, at row 0
    Py_ssize_t start[LANES]
    Py_ssize_t stop[LANES]
    Lookahead* ahead            # for whatever works on the window to keep going

cdef enum Extent:
    ALL_STEPS
    OWN_STEPS
    ALL_MOVES                   # the transitions out of each step but the last
    OWN_MOVES


cdef inline bint is_solo(Count* count, const Pack* pack) noexcept nogil:
    """A row's width is known at compile time for a few states by lanes, or for One solo vec."""
    return Count is One or (Count is Many and pack.solo)


cdef inline Py_ssize_t rows_by_lanes(const Pack* pack, Py_ssize_t n_steps) noexcept nogil:
    return vecs_for(n_steps) if pack.solo else n_steps


cdef inline double* solo_step(
    const vec* block, Py_ssize_t row_size, Py_ssize_t n_steps, Py_ssize_t t
) noexcept nogil:
    """Where step t of a solo block begins when the block is by lanes."""
    cdef unsigned int n_rows = vecs_for(n_steps), step = t
    return <double*>(block + step % n_rows * row_size) + step // n_rows


cdef inline vec at_step(
    const Pack* pack, const vec* column, Py_ssize_t n_steps, Py_ssize_t t
) noexcept nogil:
    """Step t of a block of one column that is by lanes, as the recursions want it."""
    return splat(solo_step(column, 1, n_steps, t)[0]) if pack.solo else column[t]


cdef inline void open_window(
    Window* window, Lookahead* ahead, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps,
    Extent extent
) noexcept nogil:
    cdef bint own = extent == OWN_STEPS or extent == OWN_MOVES
    cdef Py_ssize_t n_rows = rows_by_lanes(pack, n_steps), lane, origin, end
    cdef const Run* run
    window.n_rows, window.ahead = n_rows, ahead
    for lane in range(LANES):
        run = &pack.runs[0 if pack.solo else lane]
        origin = first + lane * n_rows if pack.solo else first
        end = min(run.length - (extent >= ALL_MOVES), first + n_steps)
        window.runs[lane] = run
        window.step[lane] = run.begin + origin
        window.start[lane] = clamp(run.own_start - origin, 0, n_rows) if own else 0
        window.stop[lane] = clamp((min(end, run.own_stop) if own else end) - origin, 0, n_rows)


cdef inline mask is_real(const Window* window, Py_ssize_t row) noexcept nogil:
    """The lanes in which a row holds data, and not padding."""
    cdef double stops[LANES]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        stops[lane] = window.stop[lane]
    return less(splat(row), load_strided(stops, 1))


cdef inline void_apart to_solo(
    const vec* by_lanes, Py_ssize_t n_steps, Py_ssize_t n_states, Py_ssize_t n_planes,
    const double* padding, vec* out
) noexcept nogil:
    """Lay a block out solo, with `padding[plane]` in the lanes beyond the last state."""
    cdef Py_ssize_t n_rows = vecs_for(n_steps), width = vecs_for(n_states), r, plane, j, lane, t
    cdef const vec* row
    cdef vec square[LANES]
    for r in range(n_rows):
        for plane in range(n_planes):
            row = by_lanes + (r * n_planes + plane) * n_states
            for j in range(width):
                for lane in range(LANES):
                    square[lane] = (
                        row[j * LANES + lane] if j * LANES + lane < n_states
                        else splat(padding[plane])
                    )
                transpose(square)
                for lane in range(LANES):
                    t = lane * n_rows + r
                    if t < n_steps:
                        out[(t * n_planes + plane) * width + j] = square[lane]


cdef inline vec* by_lanes(
    const Pack* pack, vec* block, Py_ssize_t n_steps, Py_ssize_t n_states, Py_ssize_t n_planes,
    const double* padding, vec* spare
) noexcept nogil:
    """A block by lanes: itself, or a copy in `spare` with `padding[plane]` beyond the last step."""
    if not pack.solo:
        return block
    cdef Py_ssize_t n_rows = vecs_for(n_steps), width = vecs_for(n_states), r, plane, j, lane, t
    cdef vec* row
    cdef vec square[LANES]
    for r in range(n_rows):
        for plane in range(n_planes):
            row = spare + (r * n_planes + plane) * n_states
            for j in range(width):
                for lane in range(LANES):
                    t = lane * n_rows + r
                    square[lane] = (
                        block[(t * n_planes + plane) * width + j] if t < n_steps
                        else splat(padding[plane])
                    )
                transpose(square)
                for lane in range(LANES):
                    if j * LANES + lane < n_states:
                        row[j * LANES + lane] = square[lane]
    return spare


cdef inline bint is_all_owned(
    const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    """Whether a block is clear of every run's warm-ups."""
    cdef Py_ssize_t lane
    cdef const Run* run
    if pack.has_warm_ups:
        for lane in range(pack.n_runs):
            run = &pack.runs[lane]
            if first < run.own_start or run.own_stop < min(first + n_steps, run.length):
                return False
    return True
