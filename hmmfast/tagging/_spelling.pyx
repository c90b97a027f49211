"""P(tag given a word's spelling): a log-linear model over hashed features.

Most features have weights only for the tags that they were seen with, so the model's size follows
the data and not the number of tags.
"""

import numpy as np

from cpython.unicode cimport Py_UNICODE_TOLOWER
from libc.math cimport expf, fabsf, sqrtf
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

cdef enum:
    LONGEST_SUFFIX = 6
    LONGEST_PREFIX = 4
    REACH = 24          # how many characters are read from each end of a word
    MOST_FEATURES = 64

cdef enum Kind:         # the seeds that keep each kind of hash apart
    PREFIX = 1
    SUFFIX
    SHAPE
    LENGTH
    LETTER
    RECASED
    STEM
    HEAD
    OWN

cdef enum Shape:
    LOWER
    CAPITAL
    DIGIT
    OTHER
    CAPITALS

N_SHAPES = CAPITALS + 1


cdef inline uint64_t mix(uint64_t state, uint64_t value) noexcept:
    """Extend a hash. It is odd, so that zero can mark a free slot."""
    state = (state * 0xFF51AFD7ED558CCDULL + value) * 0x9E3779B97F4A7C15ULL
    return state ^ state >> 29 | 1


cdef inline Shape shape_of(Py_UCS4 letter) noexcept:
    if letter.isupper():
        return CAPITAL
    return LOWER if letter.isalpha() else DIGIT if letter.isdigit() else OTHER


def shapes(list words):
    """A coarse class for each word, by the Unicode properties of its first characters."""
    cdef int32_t[::1] out = np.empty(len(words), np.int32)
    cdef Py_ssize_t n
    cdef str word
    for n, word in enumerate(words):
        out[n] = shape_of(word[0]) if word else OTHER
        if out[n] == CAPITAL and len(word) > 1 and shape_of(word[1]) == CAPITAL:
            out[n] = CAPITALS
    return out.base


cdef struct Slot:
    uint64_t key
    int32_t first
    int32_t second


cdef class Index:
    """From hashes to pairs of numbers, by open addressing. Absent numbers are -1."""

    cdef Slot[::1] slots

    def __init__(self, Py_ssize_t capacity):
        fields = [("key", np.uint64), ("first", np.int32), ("second", np.int32)]
        self.slots = np.array([(0, -1, -1)], fields).repeat(2 << int(capacity).bit_length())

    cdef inline Slot* find(self, uint64_t key) noexcept:
        """The key's slot, or the free one where it would go."""
        cdef uint64_t mask = self.slots.shape[0] - 1, place = key >> 32 & mask
        while self.slots[place].key != key and self.slots[place].key != 0:
            place = place + 1 & mask
        return &self.slots[place]


cdef class Guesser:
    """Guesses tags. `words` are the known words, commonest first, and `usual` their usual tags."""

    cdef list words
    cdef const int32_t[::1] usual
    cdef Index casings      # a caseless word, read from either end: its two commonest forms
    cdef Index spans        # a feature: where its weights start and stop
    cdef const int32_t[::1] tags
    cdef float[::1] weights
    cdef Py_ssize_t n_tags

    def __init__(self, list words, const int32_t[::1] usual, Py_ssize_t n_tags):
        cdef Py_ssize_t n, i
        cdef uint64_t[2] keys
        cdef Slot* slot
        cdef str word
        self.words, self.usual, self.n_tags = words, usual, n_tags
        self.casings = Index(2 * len(words))
        for n, word in enumerate(words):
            keys[0], keys[1] = PREFIX, SUFFIX
            for i in range(len(word)):
                keys[0] = mix(keys[0], Py_UNICODE_TOLOWER(word[i]))
                keys[1] = mix(keys[1], Py_UNICODE_TOLOWER(word[len(word) - 1 - i]))
            for i in range(2):
                slot = self.casings.find(keys[i])
                if slot.first < 0:
                    slot.key, slot.first = keys[i], n
                elif slot.second < 0:
                    slot.second = n

    cdef inline int32_t tag_of(self, int32_t word) noexcept:
        return self.usual[word] if word >= 0 else -1

    cdef Py_ssize_t describe(self, str word, int32_t own, uint64_t* out) noexcept:
        """Write the word's features and count them. `own` is a tag that it has had, or -1."""
        cdef Py_ssize_t length = len(word), reach = min(length, REACH), n = 0, i
        cdef uint64_t[REACH + 1] prefixes, suffixes
        cdef uint64_t outline = SHAPE, mark, previous = 0
        cdef uint64_t initial = shape_of(word[0]) if length else OTHER
        cdef int32_t other = -1
        cdef Slot* slot
        prefixes[0], suffixes[0] = PREFIX, SUFFIX
        for i in range(reach):
            prefixes[i + 1] = mix(prefixes[i], Py_UNICODE_TOLOWER(word[i]))
            suffixes[i + 1] = mix(suffixes[i], Py_UNICODE_TOLOWER(word[length - 1 - i]))
            mark = shape_of(word[i])
            mark += <uint64_t>word[i] if mark == OTHER else 0
            if i == 0 or mark != previous:
                outline, previous = mix(outline, mark), mark
            if length <= LONGEST_PREFIX:
                out[n], n = mix(LETTER, word[i]), n + 1
        for i in range(1, min(length, LONGEST_SUFFIX) + 1):
            out[n], n = suffixes[i], n + 1
        for i in range(1, min(length, LONGEST_PREFIX) + 1):
            out[n], n = prefixes[i], n + 1
        out[n], n = outline, n + 1
        out[n], n = mix(mix(LENGTH, initial), min(length, 10)), n + 1
        out[n], n = mix(mix(SHAPE, initial), suffixes[min(length, 2)]), n + 1
        out[n], n = mix(OWN, own), n + 1
        if own >= 0:
            out[n], n = mix(mix(OWN, own), suffixes[min(length, 2)]), n + 1

        # The same word in another case.
        if length <= REACH:
            slot = self.casings.find(prefixes[length])
            other = slot.first
            if other >= 0 and self.words[other] == word:
                other = slot.second
        out[n], n = mix(mix(RECASED, initial), self.tag_of(other)), n + 1

        # The longest known word that it starts with, and what was added: an inflection.
        for i in range(reach - 1, max(length - LONGEST_SUFFIX, (length - 1) // 2), -1):
            other = self.casings.find(prefixes[i]).first
            if other >= 0:
                out[n], n = mix(mix(STEM, initial), self.usual[other]), n + 1
                out[n], n = mix(mix(STEM, self.usual[other]), suffixes[length - i]), n + 1
                break

        # The longest known word that it ends with: a compound's head.
        for i in range(reach - 1, min(length // 2, 3) - 1, -1):
            other = self.casings.find(suffixes[i]).first
            if other >= 0:
                out[n], n = mix(mix(HEAD, i > 3), self.usual[other]), n + 1
                break
        return n

    def features(self, list words, const int32_t[::1] own):
        """The words' features end to end, and where each word's start."""
        cdef uint64_t[::1] keys = np.empty(len(words) * MOST_FEATURES, np.uint64)
        cdef int64_t[::1] starts = np.zeros(len(words) + 1, np.int64)
        cdef Py_ssize_t n
        for n in range(len(words)):
            starts[n + 1] = starts[n] + self.describe(words[n], own[n], &keys[starts[n]])
        return keys.base[:starts[len(words)]], starts.base

    def allot(self, const uint64_t[::1] keys, const int64_t[::1] starts, const int32_t[::1] tags):
        """Give feature `keys[n]` a zero weight for each of `tags[starts[n]:starts[n + 1]]`."""
        cdef Py_ssize_t n
        self.spans, self.tags = Index(len(keys)), tags
        self.weights = np.zeros(len(tags), np.float32)
        for n in range(len(keys)):
            self.spans.find(keys[n])[0] = Slot(keys[n], starts[n], starts[n + 1])

    cdef void predict(self, const uint64_t* keys, Py_ssize_t n_keys, float* probs) noexcept:
        """The softmax of the features' summed weights."""
        cdef Py_ssize_t n, k
        cdef float best, total = 0
        cdef const float* weights = &self.weights[0]
        cdef Slot[MOST_FEATURES] spans
        memset(probs, 0, self.n_tags * sizeof(float))
        for n in range(n_keys):     # on their own, the cache misses overlap
            spans[n] = self.spans.find(keys[n])[0]
        for n in range(n_keys):
            if spans[n].second - spans[n].first == self.n_tags:
                for k in range(self.n_tags):
                    probs[k] += weights[spans[n].first + k]
            else:
                for k in range(spans[n].first, spans[n].second):
                    probs[self.tags[k]] += weights[k]
        best = probs[0]
        for k in range(self.n_tags):
            best = max(best, probs[k])
        for k in range(self.n_tags):
            probs[k] = expf(probs[k] - best) if probs[k] > best - 9 else 0
            total += probs[k]
        for k in range(self.n_tags):
            probs[k] /= total

    def train(
        self, const uint64_t[::1] keys, const int64_t[::1] starts, const int32_t[::1] targets,
        const float[::1] shares, const int64_t[::1] order, float rate, float damping,
    ):
        """AdaGrad on the log-likelihood of the examples, in the given order."""
        cdef float[::1] errors = np.empty(self.n_tags, np.float32)
        cdef float[::1] squares = np.full(len(self.weights), damping, np.float32)
        cdef Py_ssize_t visit, n, feature, k
        cdef float slope
        cdef Slot* span
        for visit in range(len(order)):
            n = order[visit]
            self.predict(&keys[starts[n]], starts[n + 1] - starts[n], &errors[0])
            errors[targets[n]] -= 1
            for feature in range(starts[n], starts[n + 1]):
                span = self.spans.find(keys[feature])
                for k in range(span.first, span.second):
                    slope = shares[n] * errors[self.tags[k]]
                    if fabsf(slope) > 1e-3:
                        squares[k] += slope * slope
                        self.weights[k] -= rate * slope / sqrtf(squares[k])

    def guess(self, list words, const int32_t[::1] own):
        """P(tag given spelling), a row per word."""
        cdef float[:, ::1] probs = np.empty((len(words), self.n_tags), np.float32)
        cdef uint64_t[MOST_FEATURES] keys
        cdef Py_ssize_t n
        for n in range(len(words)):
            self.predict(
                keys, self.describe(words[n], -1 if own is None else own[n], keys), &probs[n, 0]
            )
        return probs.base
