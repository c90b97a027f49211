"""The tagger's lattice: a few candidate tags per word, as a matrix per step for the engine.

No recursion runs here. The scores are those of `hmmfast.tagging._model`.
"""

import numpy as np

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.math cimport INFINITY, exp, log, logf
from libc.stdint cimport int32_t, int64_t

cdef enum:
    MOST_CANDIDATES = 16
    MOST_FINALISTS = 4
    N_GROUPS = 17       # by width, up to MOST_CANDIDATES and to the square of MOST_FINALISTS
    DENSE_FILL = 32     # a row is stored in full if it has seen one tag in so many
    GAP = 2             # boundaries between sentences, so that no trigram spans two
    NARROW = 4          # most runs have at most this many states
    # Padding costs less than calls of the engine do: below these sizes, make one call, or two.
    ONE_CALL_STEPS = 96
    TWO_CALLS_STEPS = 1024

cdef struct Candidate:
    int32_t tag
    int32_t row         # of the neighbours' tables
    float log_ratio     # log P(tag given word) - log P(tag)

CANDIDATE = np.dtype([("tag", np.int32), ("row", np.int32), ("log_ratio", np.float32)])


@cython.final
cdef class Table:
    """log P(tag given row), each row's counts smoothed towards its parent's distribution.

    P(tag given row) = (count + prior * P(tag given parent)) / (total + prior). The counts are in
    CSR form. A parent comes before its children, and parent -1 is `log_base`.
    """

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] tags, parents
    cdef const float[::1] log_base
    cdef float[::1] seen, log_rest, dense
    cdef int64_t[::1] places    # of each row in `dense`, or -1

    def __init__(
        self, starts, tags, const double[::1] counts, parents, const double[::1] priors, log_base
    ):
        cdef Py_ssize_t row, k, width = len(log_base)
        cdef double total
        self.starts, self.tags, self.parents, self.log_base = starts, tags, parents, log_base
        is_dense = np.maximum(np.diff(starts), 1) * DENSE_FILL >= width
        self.places = np.where(is_dense, (is_dense.cumsum(dtype=np.int64) - 1) * width, -1)
        self.dense = np.empty(is_dense.sum() * width, np.float32)
        self.seen = np.empty(len(tags), np.float32)
        self.log_rest = np.empty(len(parents), np.float32)
        for row in range(len(parents)):
            total = priors[row]
            for k in range(self.starts[row], self.starts[row + 1]):
                total += counts[k]
            self.log_rest[row] = log(priors[row] / total)
            for k in range(self.starts[row], self.starts[row + 1]):
                self.seen[k] = log(
                    (counts[k] + priors[row] * exp(self.get(self.parents[row], self.tags[k])))
                    / total
                )
            if self.places[row] >= 0:
                for k in range(width):
                    self.dense[self.places[row] + k] = self.search(row, k)

    cdef inline Py_ssize_t find(self, Py_ssize_t row, int32_t tag) noexcept:
        """Where the count of the tag is, or -1."""
        cdef Py_ssize_t low = self.starts[row], n = self.starts[row + 1] - low
        while n > 1:
            low += n // 2 if self.tags[low + n // 2] <= tag else 0
            n -= n // 2
        return low if n and self.tags[low] == tag else -1

    cdef float search(self, Py_ssize_t row, int32_t tag) noexcept:
        if row < 0:
            return self.log_base[tag]
        cdef Py_ssize_t k = self.find(row, tag)
        return self.seen[k] if k >= 0 else self.log_rest[row] + self.get(self.parents[row], tag)

    cdef inline float get(self, Py_ssize_t row, int32_t tag) noexcept:
        if row >= 0 and self.places[row] >= 0:
            return self.dense[self.places[row] + tag]
        return self.search(row, tag)


cdef inline Py_ssize_t rank(
    const cython.floating* probs, Py_ssize_t n, double floor, Py_ssize_t most, Py_ssize_t* best
) noexcept:
    """List the likeliest places, best first, down to `floor` times the best; count them."""
    cdef Py_ssize_t count = 0, k, place
    cdef double top = 0
    for k in range(n):
        top = max(top, probs[k])
    for k in range(n):
        if probs[k] >= floor * top and (count < most or probs[k] > probs[best[most - 1]]):
            count = min(count + 1, most)
            place = count - 1
            while place and probs[best[place - 1]] < probs[k]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = k
    return count


@cython.final
cdef class Candidates:
    """The likeliest tags of some words, end to end, and where each word's start."""

    cdef Candidate[::1] items
    cdef int64_t[::1] starts
    # Each candidate's (word, tag), once it has been returned. New tuples would set off the garbage
    # collector, whose passes over the caller's objects can take longer than the tagging.
    cdef list pairs

    def __init__(self, items, starts):
        self.items, self.starts, self.pairs = items, starts, [None] * len(items)

    cdef inline object pair(self, Py_ssize_t code, int32_t tag, word, list tags):
        cdef Py_ssize_t place = self.starts[code]
        while self.items[place].tag != tag:
            place += 1
        if self.pairs[place] is None:
            self.pairs[place] = word, tags[tag]
        return self.pairs[place]


def shortlist(
    const float[:, ::1] probs, const int32_t[::1] shapes, const float[::1] log_base, double floor
):
    """From P(tag given word), a row per word, to candidates end to end and where each word's start.

    The candidates have the rows of their shapes, which follow the rows of the tags.
    """
    cdef Candidate[::1] items = np.empty(probs.shape[0] * MOST_CANDIDATES, CANDIDATE)
    cdef int64_t[::1] starts = np.zeros(probs.shape[0] + 1, np.int64)
    cdef Py_ssize_t[MOST_CANDIDATES] best
    cdef Py_ssize_t word, k, n, tag
    for word in range(probs.shape[0]):
        n = rank(&probs[word, 0], probs.shape[1], floor, MOST_CANDIDATES, best)
        starts[word + 1] = starts[word] + n
        for k in range(n):
            tag = best[k]
            items[starts[word] + k] = Candidate(
                tag,
                (shapes[word] + 1) * log_base.shape[0] + tag,
                logf(probs[word, tag]) - log_base[tag],
            )
    return items.base[:starts[probs.shape[0]]], starts.base


def encode(list sentences, dict index):
    """Number the words, with -1 for a boundary. New words, also returned, follow the known."""
    cdef Py_ssize_t step = GAP
    cdef list sentence
    cdef dict new = {}
    cdef PyObject* found
    for sentence in sentences:
        step += len(sentence) + GAP
    cdef int32_t[::1] codes = np.full(step, -1, np.int32)
    step = GAP
    for sentence in sentences:
        for word in sentence:
            if not isinstance(word, str):
                raise TypeError(f"a word must be a string, but a sentence holds {word!r}")
            found = PyDict_GetItemWithError(index, word)
            codes[step] = (
                <object>found if found else new.setdefault(str(word), len(index) + len(new))
            )
            step += 1
        step += GAP
    return codes.base, list(new)


@cython.final
cdef class Lattice:
    """The candidates of encoded sentences, which each pass of the engine narrows down."""

    cdef Table after, before
    cdef Candidates known
    cdef const int32_t[::1] codes
    cdef Candidate[::1] items
    cdef int64_t[::1] starts
    cdef int32_t[::1] counts
    cdef Py_ssize_t first_pair_row

    def __init__(
        self, const int32_t[::1] codes, Candidates known, Candidates new, Table after, Table before
    ):
        cdef Py_ssize_t n_known = known.starts.shape[0] - 1, step, code, k, total = 0
        cdef int32_t boundary = after.log_base.shape[0] - 1
        cdef const Candidate* source
        cdef const int64_t* span
        self.after, self.before, self.first_pair_row = after, before, before.parents.shape[0]
        self.codes, self.known = codes, known
        self.starts = np.empty(codes.shape[0], np.int64)
        self.counts = np.ones(codes.shape[0], np.int32)
        for step in range(codes.shape[0]):
            code = codes[step]
            if code >= 0:
                span = &known.starts[code] if code < n_known else &new.starts[code - n_known]
                self.starts[step], self.counts[step] = span[0], span[1] - span[0]
            total += self.counts[step]
        self.items = np.empty(total, CANDIDATE)
        total = 0
        for step in range(codes.shape[0]):
            if codes[step] < 0:
                self.items[total] = Candidate(boundary, boundary, 0)
            else:
                source = &known.items[0] if codes[step] < n_known else &new.items[0]
                for k in range(self.counts[step]):
                    self.items[total + k] = source[self.starts[step] + k]
            self.starts[step] = total
            total += self.counts[step]

    cdef inline Candidate* at(self, Py_ssize_t step) noexcept:
        return &self.items[self.starts[step]]

    cdef inline Py_ssize_t width(self, Py_ssize_t step, int order) noexcept:
        """The number of states: a candidate at first order, and a pair of them at second."""
        return self.counts[step] * (self.counts[step - 1] if order == 2 else 1)

    cdef inline float link(self, const Candidate* left, const Candidate* right) noexcept:
        """The first-order log-weight of a candidate after another."""
        return (
            self.after.get(left.row, right.tag) + right.log_ratio
            + self.before.get(right.row, left.tag) - self.before.get(right.tag, left.tag)
        )

    cdef inline float trigram(self, int32_t first, int32_t second, int32_t third) noexcept:
        """log P(third given first, second) - log P(third given second)."""
        cdef Py_ssize_t pair = self.after.find(first, second)
        if pair < 0:
            return 0
        return self.after.get(self.first_pair_row + pair, third) - self.after.get(second, third)

    cdef void weigh(self, Py_ssize_t step, int order, float* out, Py_ssize_t stride) noexcept:
        """Write the log-weights from the states of the step before to those of this one."""
        cdef const Candidate* older = self.at(step - 2)
        cdef const Candidate* left = self.at(step - 1)
        cdef const Candidate* right = self.at(step)
        cdef Py_ssize_t n_left = self.counts[step - 1], n_right = self.counts[step], i, j, k
        cdef float weight
        for j in range(n_left):
            for k in range(n_right):
                weight = self.link(left + j, right + k)
                if order == 1:
                    out[j * stride + k] = weight
                    continue
                for i in range(self.counts[step - 2]):
                    out[(i * n_left + j) * stride + j * n_right + k] = (
                        weight + self.trigram(older[i].tag, left[j].tag, right[k].tag)
                    )

    def problems(self, int order):
        """The engine's inputs, as (steps, (start, trans, log_emit, lengths)) for each width.

        Every path goes through a step with one state, so the runs between such steps are
        independent sequences, and each needs only as many states as its own widest step.
        """
        cdef int64_t[:, ::1] runs = np.empty((self.counts.shape[0] // 2, 3), np.int64)
        cdef Py_ssize_t[N_GROUPS] n_steps, n_runs
        cdef Py_ssize_t n = 0, first = GAP, widest = 1, overall = 1, step, width
        for width in range(N_GROUPS):
            n_steps[width] = n_runs[width] = 0
        for step in range(GAP, self.counts.shape[0]):
            width = self.width(step, order)
            widest = max(widest, width)
            if width == 1:
                if step > first:
                    if widest > NARROW:     # few runs are this wide, so they share two calls
                        widest = 8 if widest <= 8 else MOST_CANDIDATES
                    runs[n, 0], runs[n, 1], runs[n, 2] = first, step, widest
                    n, overall = n + 1, max(overall, widest)
                first, widest = step + 1, 1
        for step in range(n):
            if self.counts.shape[0] < ONE_CALL_STEPS:
                runs[step, 2] = overall
            elif self.counts.shape[0] < TWO_CALLS_STEPS:
                runs[step, 2] = overall if runs[step, 2] > NARROW else NARROW
            n_steps[runs[step, 2]] += runs[step, 1] - runs[step, 0]
            n_runs[runs[step, 2]] += 1
        for width in range(N_GROUPS):
            if n_runs[width]:
                yield self.problem(runs, order, width, n_runs[width], n_steps[width])

    cdef tuple problem(
        self, const int64_t[:, ::1] runs, int order, Py_ssize_t width, Py_ssize_t n_runs,
        Py_ssize_t n_steps
    ):
        cdef float[:, :, ::1] trans = np.full((n_steps, width, width), -INFINITY, np.float32)
        cdef float[:, ::1] log_emit = np.zeros((n_steps, width), np.float32)
        cdef int64_t[::1] steps = np.empty(n_steps, np.int64), lengths = np.empty(n_runs, np.int64)
        cdef float[N_GROUPS] leaving
        cdef Py_ssize_t run = -1, row = 0, n, first, stop, step, k
        for n in range(n_runs):
            run += 1
            while runs[run, 2] != width:
                run += 1
            first, stop = runs[run, 0], runs[run, 1]
            lengths[n] = stop - first
            # The moves into and out of the run have one end fixed, so they pass as emissions.
            for k in range(width):
                log_emit[row, k] = leaving[k] = -INFINITY
            self.weigh(first, order, &log_emit[row, 0], 0)
            for step in range(first, stop):
                if step > first:
                    self.weigh(step, order, &trans[row - 1, 0, 0], width)
                steps[row] = step
                row += 1
            self.weigh(stop, order, leaving, 1)
            for k in range(width):
                log_emit[row - 1, k] += leaving[k]
        return steps.base, (np.zeros(width), trans.base, log_emit.base, lengths.base)

    def keep_likely(self, const int64_t[::1] steps, const double[:, ::1] probs, double floor):
        """Keep the candidates that the first-order posteriors favour."""
        cdef Py_ssize_t[MOST_FINALISTS] best
        cdef Candidate[MOST_FINALISTS] kept
        cdef Py_ssize_t row, k, n
        for row in range(steps.shape[0]):
            n = rank(&probs[row, 0], self.counts[steps[row]], floor, MOST_FINALISTS, best)
            for k in range(n):
                kept[k] = self.at(steps[row])[best[k]]
            for k in range(n):
                self.at(steps[row])[k] = kept[k]
            self.counts[steps[row]] = n

    def choose(self, const int64_t[::1] steps, const int64_t[::1] path):
        """Put first the candidates on a second-order path."""
        cdef Py_ssize_t row
        for row in range(steps.shape[0]):
            self.at(steps[row])[0] = self.at(steps[row])[path[row] % self.counts[steps[row]]]

    def tagged(self, list sentences, list tags):
        """Pair each word with the tag of its first candidate."""
        cdef Py_ssize_t step = GAP, n_known = self.known.starts.shape[0] - 1, k
        cdef int32_t tag
        cdef list sentence, pairs, out = []
        for sentence in sentences:
            pairs = sentence[:]
            for k in range(len(pairs)):
                word, tag = sentence[k], self.at(step + k).tag
                if type(word) is str and self.codes[step + k] < n_known:
                    pairs[k] = self.known.pair(self.codes[step + k], tag, word, tags)
                else:
                    pairs[k] = word, tags[tag]
            out.append(pairs)
            step += len(sentence) + GAP
        return out
