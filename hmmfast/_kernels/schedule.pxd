# Sharing a job out: runs of like length make packs, and packs make tasks.
#
# Nothing here depends on the number of threads. Each task has its own statistics, which are added
# up in order, so results are the same to the last bit however many threads take the tasks.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from hmmfast._kernels.call cimport RUNNING, Call, allocate
from hmmfast._kernels.job cimport Job
from hmmfast._kernels.packs cimport Pack, Run
from hmmfast._kernels.vec cimport LANES, load_strided


cdef enum:
    MAX_TASKS = 256
    TASK_CYCLES = 100_000       # less would not pay for waking a thread
    SORT_WINDOW = 1024          # runs of like length are looked for this nearby in memory

cdef struct Piece:
    # A row of the table that pieces.py makes: its own steps, and the warm-ups that it asks for.
    int64_t sequence
    int64_t start
    int64_t stop
    int64_t lead
    int64_t trail

cdef struct Entry:
    Py_ssize_t index
    Py_ssize_t length

cdef struct Schedule:
    const int64_t* lengths      # of the sequences
    const int64_t* first_rows
    const Piece* pieces         # the runs, or NULL if those are the sequences
    Py_ssize_t n_indices        # pieces, or sequences
    Entry* order
    Py_ssize_t n_runs
    Py_ssize_t* packs           # where each begins in the order, and where the last ends
    char* solo
    Py_ssize_t n_packs
    Py_ssize_t* tasks           # the first pack of each, and the end of the last
    Py_ssize_t n_tasks
    double cycles
    Py_ssize_t longest[2]       # by lanes, and solo


cdef inline Py_ssize_t begin_of(Piece piece) noexcept nogil:
    return max(piece.start - piece.lead, 0)


cdef inline void list_runs(
    Schedule* schedule, Call* call, const int64_t* lengths, Py_ssize_t n_sequences,
    const Piece* pieces, Py_ssize_t n_pieces, int64_t longest
) noexcept nogil:
    """The pieces or, if there are none, the sequences that are no longer than `longest`."""
    cdef Py_ssize_t n = n_pieces if pieces else n_sequences, n_runs = 0, row = 0, i, length
    cdef int64_t* first_rows = <int64_t*>allocate(call, n_sequences, sizeof(int64_t))
    cdef Entry* order = <Entry*>allocate(call, n, sizeof(Entry))
    if call.status == RUNNING:
        for i in range(n_sequences):
            first_rows[i] = row
            row += lengths[i]
        for i in range(n):
            length = lengths[pieces[i].sequence if pieces else i]
            if pieces:
                length = min(pieces[i].stop + pieces[i].trail, length) - begin_of(pieces[i])
            order[n_runs] = Entry(i, length)
            n_runs += 0 < length <= longest
    schedule.lengths, schedule.first_rows, schedule.pieces = lengths, first_rows, pieces
    schedule.order, schedule.n_runs, schedule.n_indices = order, n_runs, n


cdef inline int32_t length_class(Py_ssize_t length) noexcept nogil:
    """64 classes per octave, from the top bits of a float."""
    cdef float rounded = length
    cdef int32_t bits
    memcpy(&bits, &rounded, sizeof(bits))
    return bits >> 17


cdef inline void sort_by_length(Schedule* schedule, Call* call) noexcept nogil:
    """A counting sort, longest first. It stays within windows unless some runs stand far out."""
    cdef Entry* runs = schedule.order
    cdef Py_ssize_t n = schedule.n_runs, shortest = runs[0].length, longest = 0, steps = 0, i, c
    for i in range(n):
        shortest, longest = min(shortest, runs[i].length), max(longest, runs[i].length)
        steps += runs[i].length
    cdef Py_ssize_t top = length_class(longest), n_classes = top - length_class(shortest) + 1
    if n_classes == 1:
        return
    cdef Py_ssize_t window = SORT_WINDOW if longest < 8.0 * steps / n else n, first = 0, stop
    cdef Py_ssize_t* places = <Py_ssize_t*>allocate(call, n_classes + 1, sizeof(Py_ssize_t))
    schedule.order = <Entry*>allocate(call, n, sizeof(Entry))
    while first < n and call.status == RUNNING:
        stop = min(first + window, n)
        memset(places, 0, (n_classes + 1) * sizeof(Py_ssize_t))
        places[0] = first
        for i in range(first, stop):
            places[top - length_class(runs[i].length) + 1] += 1
        for c in range(n_classes):
            places[c + 1] += places[c]
        for i in range(first, stop):
            c = top - length_class(runs[i].length)
            schedule.order[places[c]] = runs[i]
            places[c] += 1
        first = stop


cdef inline bint make_schedule(Schedule* schedule, const Job* job) noexcept nogil:
    """Sort the runs in schedule.order, and group them."""
    cdef Py_ssize_t n = schedule.n_runs, first = 0, n_packs = 0, stop, i, steps, longest
    cdef Call* call = job.call
    sort_by_length(schedule, call)
    schedule.packs = <Py_ssize_t*>allocate(call, n + 1, sizeof(Py_ssize_t))
    schedule.solo = <char*>allocate(call, n, 1)
    schedule.longest[0] = schedule.longest[1] = 0
    cdef double* cycles_before = <double*>allocate(call, n + 1, sizeof(double))
    schedule.tasks = <Py_ssize_t*>allocate(call, MAX_TASKS + 1, sizeof(Py_ssize_t))
    if call.status != RUNNING:
        return False
    cdef double cycles = 0
    cdef bint solo
    while first < n:
        stop, steps, longest = min(first + LANES, n), 0, 0
        for i in range(first, stop):
            steps += schedule.order[i].length
            longest = max(longest, schedule.order[i].length)
        solo = steps * job.layouts[1].cycles < longest * job.layouts[0].cycles
        if solo:
            stop, longest = first + 1, schedule.order[first].length
        schedule.packs[n_packs], schedule.solo[n_packs] = first, solo
        cycles_before[n_packs] = cycles
        schedule.longest[solo] = max(schedule.longest[solo], longest)
        cycles += (longest + 8) * job.layouts[solo].cycles
        first, n_packs = stop, n_packs + 1
    schedule.packs[n_packs], cycles_before[n_packs], schedule.n_packs = n, cycles, n_packs
    schedule.cycles = cycles

    # A task must outweigh clearing and adding its statistics, and those of all must fit in 128 MB.
    cdef double most = min(
        cycles / (TASK_CYCLES + 40.0 * job.n_statistics), max(2.0, 16e6 / (job.n_statistics + 1))
    )
    cdef Py_ssize_t wanted = 1
    while 2 * wanted <= most and wanted < MAX_TASKS:
        wanted *= 2
    schedule.n_tasks, first = 0, -1
    for i in range(n_packs):
        # A pack goes to the share of the work that its middle falls in.
        stop = <Py_ssize_t>((cycles_before[i] + cycles_before[i + 1]) / (2 * cycles) * wanted)
        if min(stop, wanted - 1) > first:
            schedule.tasks[schedule.n_tasks], first = i, min(stop, wanted - 1)
            schedule.n_tasks += 1
    schedule.tasks[schedule.n_tasks] = n_packs
    return True


cdef inline void describe_run(const Schedule* schedule, Entry entry, Run* run) noexcept nogil:
    cdef Piece piece = Piece(entry.index, 0, entry.length, 0, 0)
    if schedule.pieces != NULL:
        piece = schedule.pieces[entry.index]
    cdef Py_ssize_t begin = begin_of(piece)
    run[0] = Run(
        index=entry.index, sequence=piece.sequence, first_row=schedule.first_rows[piece.sequence],
        sequence_length=schedule.lengths[piece.sequence], begin=begin, length=entry.length,
        own_start=piece.start - begin, own_stop=piece.stop - begin,
    )


cdef inline void describe_pack(const Schedule* schedule, Py_ssize_t p, Pack* pack) noexcept nogil:
    cdef double columns[LANES][3]
    cdef Py_ssize_t lane
    cdef Run* run
    pack.n_runs, pack.solo = schedule.packs[p + 1] - schedule.packs[p], schedule.solo[p]
    pack.has_warm_ups = schedule.pieces != NULL
    pack.longest = pack.owned_stop = 0
    pack.shortest = pack.first_owned = schedule.order[schedule.packs[p]].length
    for lane in range(LANES):
        run = &pack.runs[lane]
        if lane < pack.n_runs:
            describe_run(schedule, schedule.order[schedule.packs[p] + lane], run)
            pack.shortest = min(pack.shortest, run.length)
            pack.longest = max(pack.longest, run.length)
            pack.first_owned = min(pack.first_owned, run.own_start)
            pack.owned_stop = max(pack.owned_stop, run.own_stop)
        else:
            run[0] = pack.runs[0]
            if not pack.solo:
                run.length = run.own_start = run.own_stop = 0
        columns[lane][0] = run.length - 1
        columns[lane][1], columns[lane][2] = run.own_start, run.own_stop
    pack.last_step = load_strided(&columns[0][0], 3)
    pack.own_start = load_strided(&columns[0][1], 3)
    pack.own_stop = load_strided(&columns[0][2], 3)
