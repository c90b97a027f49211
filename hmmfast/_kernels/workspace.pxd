# How large a job's blocks and chunks are, what a step costs, and the memory that a thread needs.

from libc.math cimport INFINITY, sqrt

from hmmfast._kernels.call cimport allocate
from hmmfast._kernels.detours cimport bytes_per_path
from hmmfast._kernels.families.given cimport read_given
from hmmfast._kernels.family cimport ROW_TILE
from hmmfast._kernels.job cimport (
    COLLECT, ENUMERATE, EVALUATE, FORWARD, SAMPLE, SMOOTH, STEPS, Job, Layout, Workspace,
    goes_back, has_many_terms,
)
from hmmfast._kernels.semiring cimport MaxPlus, Ring, Wide, planes
from hmmfast._kernels.stays cimport jump_columns
from hmmfast._kernels.transitions cimport JUMPS, SPARSE, STEPWISE, count_terms
from hmmfast._kernels.vec cimport LANES, clamp, vec, vecs_for
from hmmfast._kernels.workers cimport checkpoint_size


cdef enum:
    BLOCK_BYTES = 16 << 10      # a few blocks share the first-level cache
    MAX_BLOCK_BYTES = 512 << 10  # a quarter of that for a chain with few terms per state
    MAX_BLOCK_CYCLES = 20_000_000  # Ctrl-C is looked for between blocks
    MAX_LATTICE_BYTES = 8 << 20  # or four times that, where steps cost much to redo
    CHUNK_BYTES = 512 << 10     # of a lattice that is past that limit
    MAX_SPARSE_BY_LANES = 2048  # a row of more states, by lanes, would not stay in cache


cdef inline void estimate_cycles(Ring* ring, Job* job) noexcept nogil:
    """Rough costs of a step in each layout. They choose between the layouts, and size the tasks."""
    cdef double n = job.n_states, width = vecs_for(job.n_states)
    cdef double reading = job.family.cycles_per_row
    cdef double per_term = 3 if Ring is Wide else 0.6, per_state = 6 if Ring is Wide else 2
    cdef double by_lanes = 12 + per_term * n * n, solo
    if not job.from_table and Ring is not MaxPlus:
        reading += 15 * job.family.n_states
    if job.emit_index != NULL:
        reading += n + 10 * job.family.n_states
    if job.forward.structure == SPARSE:
        by_lanes = 30 + (per_term + 1) * LANES * count_terms(&job.forward)
        solo = (15 if width == 1 else 60) + (per_term + 1) * count_terms(&job.forward)
    elif job.forward.structure == JUMPS:
        reading += 0 if job.chain.is_steady else 20 * jump_columns(job)
        by_lanes, solo = 40 + 3 * per_term * n, 70 + 3 * per_term * width
    elif job.forward.structure == STEPWISE:
        reading += 10 * n * n
        solo = 50 + n * n
    elif width == 1:
        solo = 12 + 2 * per_term * n
    else:  # each weight is used once, so past the first-level cache its loading sets the pace
        solo = 50 + max(per_term, 0.8 if n <= 64 else 2.2) * n * width
    cdef double passes = 3 if job.wants_counts else 2 if job.task == SMOOTH else 1
    job.layouts[0].cycles = passes * (by_lanes + per_state * n) + reading
    job.layouts[1].cycles = passes * (solo + (per_state + 3) * width) + reading / LANES
    if job.task == SAMPLE:
        job.layouts[0].cycles += job.output.n_columns * (30 + 5 * n)
        job.layouts[1].cycles += vecs_for(job.output.n_columns) * (30 + 5 * n)
    if job.task == EVALUATE or job.task == COLLECT:
        job.layouts[0].cycles, job.layouts[1].cycles = reading, reading / LANES
    elif job.task == ENUMERATE:
        job.layouts[0].cycles, job.layouts[1].cycles = INFINITY, 20 + 3 * n
    elif job.forward.structure in (SPARSE, JUMPS) and n > MAX_SPARSE_BY_LANES:
        job.layouts[0].cycles = INFINITY


cdef inline void size_blocks(Ring* ring, Job* job, const Py_ssize_t* longest) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, solo, row_bytes
    cdef Py_ssize_t widest = sizeof(vec) * max(
        n * n if job.forward.structure == STEPWISE else n, job.family.data.n_columns
    )
    # Counts are summed across the lanes once per block, so they want longer blocks.
    cdef Py_ssize_t rows = clamp(BLOCK_BYTES // widest, 64 if job.wants_counts else 4, 128)
    cdef Layout* layout
    # Whole cache lines, where time is the fastest axis. No result may depend on whether it is.
    if job.forward.structure == STEPWISE:
        rows = max(rows, 16)
    cdef bint is_light = job.forward.structure == SPARSE and not has_many_terms(job)
    rows = clamp(MAX_BLOCK_BYTES // (4 if is_light else 1) // widest, 1, rows & -ROW_TILE)
    # Smoothing keeps two lattices, and fresh pages for them cost more than light steps do.
    cdef bint keeps_more = n >= 128 and not (is_light and job.task == SMOOTH)
    for solo in range(2):
        layout = &job.layouts[solo]
        layout.width = vecs_for(n) if solo else n
        layout.block = clamp(
            <Py_ssize_t>(MAX_BLOCK_CYCLES / layout.cycles), 1,
            min(rows * LANES if solo else rows, longest[solo]),
        )
        row_bytes = layout.width * planes(ring) * sizeof(vec)
        if not goes_back(job):
            layout.chunk = layout.block
        elif <double>longest[solo] * row_bytes <= MAX_LATTICE_BYTES * (4 if keeps_more else 1):
            layout.chunk = max(longest[solo], 1)
        else:  # at the square root, the checkpoints take as much room as a chunk
            layout.chunk = max(
                CHUNK_BYTES // row_bytes, <Py_ssize_t>sqrt(longest[solo]), layout.block
            )


cdef inline Workspace* new_workspace(
    Ring* ring, const Job* job, const Py_ssize_t* longest, bint is_caller
) noexcept nogil:
    cdef Workspace* work = <Workspace*>allocate(job.call, 1, sizeof(Workspace))
    if work == NULL:
        return NULL
    cdef double n = job.n_states, row = 0, block = 0, chunk = 0, steps = 0, rows = 0, saved = 0
    cdef const Layout* layout
    cdef Py_ssize_t solo, size, extra
    # With millions of states a row by lanes takes hundreds of MB, so no unused one is allocated.
    cdef Py_ssize_t tile = 0 if job.family.evaluate == read_given or job.family.chosen else ROW_TILE
    for solo in range(2):
        layout = &job.layouts[solo]
        if longest[solo] == 0:
            continue
        size = layout.width * planes(ring)
        row, steps = max(row, size), max(steps, layout.block)
        rows = max(rows, vecs_for(layout.block) if solo else layout.block)
        extra = 0 if solo else tile  # a family writes a solo block to the spare rows
        block = max(block, <double>size * (layout.block + extra))
        chunk = max(chunk, <double>size * (layout.chunk + extra + (job.task == SMOOTH)))
        if layout.chunk < longest[solo] and goes_back(job):
            saved = max(saved, <double>(longest[solo] // layout.chunk) * checkpoint_size(size))
    cdef double by_lanes = (rows + tile) * n
    cdef double spare = by_lanes * planes(ring) if longest[1] or job.emit_index else 0
    cdef double densities = spare if job.wants_counts else 0
    if Ring is Wide or job.task in (FORWARD, EVALUATE, COLLECT) or job.by_column:
        densities = max(densities, by_lanes)
    cdef double moves = (rows * n + LANES) * n if job.forward.structure == STEPWISE else 0
    cdef double encoded_moves = moves * planes(ring)
    if job.forward.structure == JUMPS:  # a solo row is padded to whole vecs
        moves = rows * (jump_columns(job) + LANES)
        work.stays_size, encoded_moves = <Py_ssize_t>moves * planes(ring), 4 * moves * planes(ring)
    cdef double columns = steps * planes(ring) * vecs_for(job.family.n_states)

    work.opening = <vec*>allocate(job.call, row, sizeof(vec))
    work.prior = <vec*>allocate(job.call, row, sizeof(vec))
    work.alpha = <vec*>allocate(job.call, row, sizeof(vec))
    work.carry = <vec*>allocate(job.call, row, sizeof(vec))
    work.emissions = <vec*>allocate(job.call, chunk if job.task == SMOOTH else block, sizeof(vec))
    work.filtered = <vec*>allocate(job.call, chunk, sizeof(vec))
    work.predicted = <vec*>allocate(job.call, block, sizeof(vec))
    work.results = <vec*>allocate(job.call, block, sizeof(vec))
    work.levels = <vec*>allocate(job.call, steps, sizeof(vec))
    work.gains = <vec*>allocate(job.call, steps * (job.task == STEPS), sizeof(vec))
    work.columns = <vec*>allocate(job.call, columns if job.emit_index else 0, sizeof(vec))
    work.densities = <vec*>allocate(job.call, densities, sizeof(vec))
    work.shifts = <vec*>allocate(job.call, rows + ROW_TILE, sizeof(vec))
    work.spare[0] = <vec*>allocate(job.call, spare, sizeof(vec))
    work.spare[1] = work.densities  # counting needs this one, when the densities are done with
    work.scratch = <vec*>allocate(
        job.call, (rows + tile) * max(job.family.scratch_per_row, n + 4), sizeof(vec)
    )
    work.plain_moves = <vec*>allocate(job.call, moves, sizeof(vec))
    work.moves = <vec*>allocate(job.call, encoded_moves, sizeof(vec))
    work.move_offsets = <vec*>allocate(job.call, rows + ROW_TILE, sizeof(vec))
    work.checkpoints = <char*>allocate(job.call, saved, 1)
    work.odds = <vec*>allocate(job.call, n * planes(ring) * (job.task == SAMPLE), sizeof(vec))
    if job.task == SAMPLE:
        work.path_states = <vec*>allocate(job.call, job.output.n_columns, sizeof(vec))
    elif job.task == ENUMERATE:
        work.path_states = <vec*>allocate(job.call, job.output.n_columns, bytes_per_path())
    work.is_caller, work.ahead.next, work.ahead.stop, work.ahead.credit = is_caller, 0, 0, 0
    work.n_moves = 0
    return work
