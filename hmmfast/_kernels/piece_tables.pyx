"""The loops over the tables of pieces.py, and over the records of their seams.

In NumPy they would take longer than the recursion on ten thousand steps. A seam's record is a
level, the K logs of a prior and K posteriors; a piece has one at its start and one at its stop.
"""

from libc.math cimport INFINITY, fabs, isfinite
from libc.stdint cimport int64_t, uint8_t

import numpy as np


cdef enum:
    SEQUENCE
    START
    STOP
    LEAD
    TRAIL


def cut_evenly(
    const int64_t[::1] sequences, const int64_t[::1] lengths, int64_t size, int64_t lead,
    int64_t trail
):
    """Pieces of at most `size` steps, for the given sequences among those with these lengths."""
    cdef int64_t n_pieces = 0, row = 0, length, parts, i, j
    for i in range(sequences.shape[0]):
        n_pieces += (lengths[sequences[i]] + size - 1) // size
    table = np.empty((n_pieces, 5), np.int64)
    cdef int64_t[:, ::1] pieces = table
    for i in range(sequences.shape[0]):
        length = lengths[sequences[i]]
        parts = (length + size - 1) // size
        for j in range(parts):
            pieces[row, <int>SEQUENCE] = sequences[i]
            pieces[row, <int>START] = j * length // parts
            pieces[row, <int>STOP] = (j + 1) * length // parts
            pieces[row, <int>LEAD], pieces[row, <int>TRAIL] = lead, trail
            row += 1
    return table


cdef double top_of(const double* record, Py_ssize_t n_states) noexcept:
    cdef double top = -INFINITY
    cdef Py_ssize_t k
    for k in range(1, n_states + 1):
        top = max(top, record[k])
    return top


cdef double gap_between(const double* one, const double* other, Py_ssize_t n) noexcept:
    """How far two records of a seam are apart: in logs of priors, or in posteriors.

    Every prior counts alike, however small, since later evidence may make its state the likeliest.
    A log that has been through a piece's steps is allowed 2^-44 of itself for rounding.
    """
    cdef double top = top_of(one, n), other_top = top_of(other, n), gap = 0, apart
    cdef Py_ssize_t k
    for k in range(1, n + 1):
        gap = max(gap, fabs(one[n + k] - other[n + k]))
        if one[k] > -INFINITY or other[k] > -INFINITY:
            apart = fabs((one[k] - top) - (other[k] - other_top))
            if not apart < INFINITY:
                return INFINITY
            gap = max(gap, apart - fabs(one[k]) / 2.0**44 - fabs(top) / 2.0**44)
    return gap


def gap_between_halves(const double[:, :, ::1] seams):
    """The widest gap between a start in the first half of a table and its twin in the second."""
    cdef Py_ssize_t half = seams.shape[0] // 2, n_states = seams.shape[2] // 2, i
    cdef double gap = 0
    for i in range(half):
        gap = max(gap, gap_between(&seams[i, 0, 0], &seams[half + i, 0, 0], n_states))
    return gap


def find_joins(
    const int64_t[:, ::1] pieces, const double[::1] log_prob, const double[:, :, ::1] seams,
    double agreement, bint gives_up
):
    """Whether each piece has to be joined to the one before it, or None if none has.

    All of a sequence is joined if a piece is impossible, which voids the others' results, or if a
    seam disagrees and the caller gives up.
    """
    cdef Py_ssize_t n = pieces.shape[0], n_states = seams.shape[2] // 2, first = 0, i, j
    cdef bint is_hopeless = False, has_joins = False
    found = np.zeros(n, np.bool_)
    cdef uint8_t[::1] joins = found
    for i in range(n):
        if pieces[i, <int>START] == 0:
            first, is_hopeless = i, False
        else:
            joins[i] = gap_between(&seams[i - 1, 1, 0], &seams[i, 0, 0], n_states) > agreement
        is_hopeless |= not isfinite(log_prob[i]) or (gives_up and joins[i])
        if is_hopeless and (i + 1 == n or pieces[i + 1, <int>START] == 0):
            for j in range(first + 1, i + 1):
                joins[j] = True
        has_joins |= joins[i]
    return found if has_joins else None


def add_up(
    const int64_t[:, ::1] pieces, const double[::1] log_prob, const double[:, :, ::1] seams,
    Py_ssize_t n_sequences
):
    """Each sequence's log-probability, and what each piece's logs lack, as it began from a guess.

    A piece adds what the log of the likeliest state gains along it.
    """
    cdef Py_ssize_t n = pieces.shape[0], n_states = seams.shape[2] // 2, sequence = -1, i
    cdef double entering, leaving
    found = np.zeros(n_sequences), np.empty(n)
    cdef double[::1] totals = found[0], offsets = found[1]
    for i in range(n):
        sequence += pieces[i, <int>START] == 0
        entering = seams[i, 0, 0] + top_of(&seams[i, 0, 0], n_states)
        leaving = log_prob[i]
        if i + 1 < n and pieces[i + 1, <int>START] > 0:
            leaving = seams[i, 1, 0] + top_of(&seams[i, 1, 0], n_states)
        offsets[i] = totals[sequence] - entering
        totals[sequence] += leaving - entering
    return found
