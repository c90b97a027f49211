"""k-means, for the labels that the starts of a search are made from.

A start needs clusters that are roughly right, at once and for thousands of data sets in one call.
"""

from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np


cdef enum:
    MOST_ROUNDS = 8
    POINTS_PER_CLUSTER = 100  # that the centres are found from

cdef struct Points:
    double* values              # a row per feature
    Py_ssize_t count
    Py_ssize_t n_features

cdef struct Work:
    double* nearest             # each point's squared distance to its centre
    double* distances
    double* centres             # a row per cluster
    double* sums
    double* sizes
    double* owners              # each point's cluster
    uint64_t random


cdef inline double uniform(Work* work) noexcept nogil:
    """Knuth's linear congruential generator, of which only the high bits are used."""
    work.random = work.random * 6364136223846793005ULL + 1442695040888963407ULL
    return (work.random >> 11) / 9007199254740992.0


cdef inline void measure(Points points, const double* centre, double* out) noexcept nogil:
    cdef Py_ssize_t f, i
    cdef const double* row
    cdef double c
    memset(out, 0, points.count * sizeof(double))
    for f in range(points.n_features):
        row, c = points.values + f * points.count, centre[f]
        for i in range(points.count):
            out[i] += (row[i] - c) * (row[i] - c)


cdef inline double add_up(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef Py_ssize_t i
    for i in range(0, n - 1, 2):
        even += values[i]
        odd += values[i + 1]
    return even + odd + (values[n - 1] if n % 2 else 0)


cdef inline void lower(double* out, const double* other, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = other[i] if other[i] < out[i] else out[i]


cdef void seed_centres(Points points, Py_ssize_t n_clusters, Work* work) noexcept nogil:
    """Greedy k-means++: draw a few points by their squared distance, and keep the best."""
    cdef Py_ssize_t n = points.count, width = points.n_features, k, f, i, _
    cdef double spread = n, least, left
    for i in range(n):
        work.nearest[i] = 1
    for k in range(n_clusters):
        least = INFINITY
        for _ in range(2 + <int>log(n_clusters) if k else 1):
            i, left = 0, uniform(work) * spread
            while i < n - 1 and left >= work.nearest[i]:
                i, left = i + 1, left - work.nearest[i]
            for f in range(width):
                work.sums[f] = points.values[f * n + i]
            measure(points, work.sums, work.distances)
            if k:
                lower(work.distances, work.nearest, n)
            left = add_up(work.distances, n)
            if left < least:
                least = left
                memcpy(work.centres + k * width, work.sums, width * sizeof(double))
                memcpy(work.owners, work.distances, n * sizeof(double))
        memcpy(work.nearest, work.owners, n * sizeof(double))
        spread = least


cdef double assign(
    Points points, const double* centres, Py_ssize_t n_clusters, Work* work
) noexcept nogil:
    """Give each point to its nearest centre, and return the sum of squares."""
    cdef Py_ssize_t k, i
    cdef double* owners = work.owners
    cdef const double* nearest = work.nearest
    cdef const double* distances = work.distances
    measure(points, centres, work.nearest)
    memset(owners, 0, points.count * sizeof(double))
    for k in range(1, n_clusters):
        measure(points, centres + k * points.n_features, work.distances)
        for i in range(points.count):
            owners[i] = <double>k if distances[i] < nearest[i] else owners[i]
        lower(work.nearest, distances, points.count)
    return add_up(nearest, points.count)


cdef double find_centres(Points points, Py_ssize_t n_clusters, Work* work) noexcept nogil:
    """Lloyd's algorithm, until it gains little. Returns the sum of squares."""
    cdef Py_ssize_t width = points.n_features, k, f, i, _
    cdef double spread = INFINITY, before
    seed_centres(points, n_clusters, work)
    for _ in range(MOST_ROUNDS):
        before, spread = spread, assign(points, work.centres, n_clusters, work)
        if spread >= 0.98 * before:
            break
        memset(work.sums, 0, n_clusters * width * sizeof(double))
        memset(work.sizes, 0, n_clusters * sizeof(double))
        for i in range(points.count):
            k = <Py_ssize_t>work.owners[i]
            work.sizes[k] += 1
            for f in range(width):
                work.sums[k * width + f] += points.values[f * points.count + i]
        for i in range(n_clusters * width):
            if work.sizes[i // width]:
                work.centres[i] = work.sums[i] / work.sizes[i // width]
    return spread


def cluster(
    const double[:, :] features, const int64_t[::1] bounds, Py_ssize_t n_clusters,
    Py_ssize_t window, uint64_t seed, int n_tries, int32_t[::1] labels,
):
    """Label the rows between each two bounds by clusters of their (n, F) features.

    The points are the features' means over windows of adjacent rows, and the best of so many tries
    is kept. Each group of rows gets the labels that it would get alone.
    """
    cdef Py_ssize_t width = features.shape[1], most = 1, g, f, i, t, first, stop, size, _
    if not 0 <= bounds[0] <= bounds[bounds.shape[0] - 1] <= min(len(features), len(labels)):
        raise ValueError("the bounds reach beyond the rows")
    for g in range(bounds.shape[0] - 1):
        most = max(most, bounds[g + 1] - bounds[g])
    cdef Py_ssize_t room = n_clusters * (width + 1)
    cdef Py_ssize_t few = min(most, POINTS_PER_CLUSTER * n_clusters)
    cdef double[::1] memory = np.empty((3 + width) * most + width * few + 4 * room)
    cdef double* best = &memory[3 * most]
    cdef Work work = Work(
        &memory[0], &memory[most], best + room, best + 2 * room, best + 3 * room,
        &memory[2 * most], 0,
    )
    cdef Points points = Points(best + 4 * room, 0, width)
    cdef Points some = Points(points.values + width * most, 0, width)
    cdef double least, spread
    with nogil:
        for g in range(bounds.shape[0] - 1):
            first, stop, work.random = bounds[g], bounds[g + 1], seed
            if stop <= first:
                continue
            size = max(1, min(window, (stop - first) // (2 * n_clusters)))
            points.count = (stop - first + size // 2) // size
            for i in range(points.count):
                for f in range(width):
                    spread = 0
                    for t in range(first + i * size, min(first + (i + 1) * size, stop)):
                        spread += features[t, f]
                    points.values[f * points.count + i] = spread / size
            some.count, least = min(points.count, few), INFINITY
            for _ in range(n_tries):
                for i in range(some.count):  # one from each stratum
                    t = i
                    if some.count < points.count:
                        t = <Py_ssize_t>((i + uniform(&work)) * points.count / some.count)
                    for f in range(width):
                        some.values[f * some.count + i] = points.values[
                            f * points.count + min(t, points.count - 1)
                        ]
                find_centres(some, n_clusters, &work)
                spread = assign(points, work.centres, n_clusters, &work) if n_tries > 1 else 0
                if not spread >= least:
                    least = spread
                    memcpy(best, work.centres, room * sizeof(double))
            assign(points, best, n_clusters, &work)
            for i in range(points.count):
                for t in range(
                    first + i * size, first + (i + 1) * size if i + 1 < points.count else stop
                ):
                    labels[t] = <int32_t>work.owners[i]


def count_moves(
    const int32_t[:, ::1] labels, const int64_t[::1] lengths, const int64_t[::1] bounds,
    Py_ssize_t n_states,
):
    """The (G * S, K, K) moves within sequences, for each group of rows and each of S labellings."""
    cdef Py_ssize_t n_starts = labels.shape[0], group = 0, first = 0, n, s, t
    counts = np.zeros(((bounds.shape[0] - 1) * n_starts, n_states, n_states))
    cdef double[:, :, ::1] moves = counts
    for n in range(lengths.shape[0]):
        while group + 2 < bounds.shape[0] and first >= bounds[group + 1]:
            group += 1
        for t in range(first + 1, min(first + lengths[n], labels.shape[1])):
            for s in range(n_starts):
                if 0 <= labels[s, t - 1] < n_states and 0 <= labels[s, t] < n_states:
                    moves[group * n_starts + s, labels[s, t - 1], labels[s, t]] += 1
        first += lengths[n]
    return counts
