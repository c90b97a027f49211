/* The vector type and its primitives. The compiler's target decides the number of lanes. */
#ifndef HMMFAST_VEC_H
#define HMMFAST_VEC_H

#include <stddef.h>
#include <stdint.h>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 8
#define X86(name) _mm512_##name
#define EACH_LANE(f) {f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)}
#elif defined(__AVX2__)
#define LANES 4
#define X86(name) _mm256_##name
#define EACH_LANE(f) {f(0), f(1), f(2), f(3)}
#else
#define LANES 2
#define EACH_LANE(f) {f(0), f(1)}
#if defined(__SSE2__)
#define X86(name) _mm_##name
#endif
#endif

/* How many sums a loop can keep in registers. */
#define MOST_SUMS (LANES == 8 ? 16 : 12)

/* Aligned like a double, so that a vec can be read from anywhere in an array. */
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
/* Not uint64_t, which may be a long: Clang won't combine that vector with a ULL constant. */
typedef unsigned long long ivec __attribute__((vector_size(8 * LANES), aligned(8)));
/* The bits of one lane, read from a vec in memory. */
typedef uint64_t word __attribute__((may_alias));

/* Return types that settle inlining. Kept apart, a hot loop has the registers to itself, and what
   is called once per block is compiled once, not for each number of states. */
#define bint_apart __attribute__((noinline)) int
#define void_apart __attribute__((noinline)) void
#define void_inlined __attribute__((always_inline)) void

#define PRIMITIVE static inline __attribute__((always_inline))

PRIMITIVE vec splat(double x) { return x - (vec){0}; }
PRIMITIVE double in_lane(vec v, ptrdiff_t l) { return v[l]; }
PRIMITIVE ivec to_bits(vec v) { return (ivec)v; }
PRIMITIVE vec from_bits(ivec v) { return (vec)v; }
#define prefetch(address) __builtin_prefetch(address, 0, 2)

#define ITSELF(l) l
#define ADJACENT(l) p[l]
#define STRIDED(l) p[l * stride]
#define INDEXED(l) p[index[l]]
PRIMITIVE vec lane_numbers(void) { return (vec)EACH_LANE(ITSELF); }
PRIMITIVE vec load_strided(const double *p, ptrdiff_t stride) { return (vec)EACH_LANE(STRIDED); }
PRIMITIVE ivec load_indices(const int32_t *p) { return (ivec)EACH_LANE(ADJACENT); }
PRIMITIVE vec gather(const double *p, const int32_t *index) { return (vec)EACH_LANE(INDEXED); }

/* Comparisons are false on NaN. */
#if LANES == 8
typedef __mmask8 mask;
PRIMITIVE mask less(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
PRIMITIVE mask at_most(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
PRIMITIVE mask equal(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
PRIMITIVE vec where(mask m, vec a, vec b) { return _mm512_mask_blend_pd(m, b, a); }
PRIMITIVE vec zero_unless(mask m, vec a) { return _mm512_maskz_mov_pd(m, a); }
PRIMITIVE int any_lane(mask m) { return m != 0; }
#else
typedef ivec mask;
PRIMITIVE mask less(vec a, vec b) { return (mask)(a < b); }
PRIMITIVE mask at_most(vec a, vec b) { return (mask)(a <= b); }
PRIMITIVE mask equal(vec a, vec b) { return (mask)(a == b); }
PRIMITIVE vec zero_unless(mask m, vec a) { return (vec)(m & (ivec)a); }
#if LANES == 4
PRIMITIVE vec where(mask m, vec a, vec b) { return _mm256_blendv_pd(b, a, (vec)m); }
PRIMITIVE int any_lane(mask m) { return _mm256_movemask_pd((vec)m) != 0; }
#else
PRIMITIVE vec where(mask m, vec a, vec b) { return (vec)((m & (ivec)a) | (~m & (ivec)b)); }
PRIMITIVE int any_lane(mask m) { return (m[0] | m[1]) != 0; }
#endif
#endif

/* Both give b where a is NaN. */
#ifdef X86
PRIMITIVE vec vmax(vec a, vec b) { return X86(max_pd)(a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return X86(min_pd)(a, b); }
#else
PRIMITIVE vec vmax(vec a, vec b) { return where(less(b, a), a, b); }
PRIMITIVE vec vmin(vec a, vec b) { return where(less(a, b), a, b); }
#endif

/* p[index] in each lane, for indices below LANES. */
PRIMITIVE vec pick(vec p, ivec index) {
#if defined(__clang__)
    return (vec)EACH_LANE(INDEXED);
#else
    return __builtin_shuffle(p, index);
#endif
}

/* The same for indices below 2 * LANES, in a and then b. Higher bits of an index are ignored. */
PRIMITIVE vec pick_from_two(vec a, vec b, ivec index) {
#if LANES == 8
    return _mm512_permutex2var_pd(a, (__m512i)index, b);
#else
    ivec low = index & (LANES - 1);
    return where((mask)((index & LANES) != 0), pick(b, low), pick(a, low));
#endif
}

/* The first `count` doubles at p, then zeros. Nothing further is touched. */
PRIMITIVE vec load_first(const double *p, ptrdiff_t count) {
#if LANES == 8
    return _mm512_maskz_loadu_pd(less(lane_numbers(), splat(count)), p);
#elif LANES == 4
    return _mm256_maskload_pd(p, (__m256i)less(lane_numbers(), splat(count)));
#else
    return (vec){count > 0 ? p[0] : 0, count > 1 ? p[1] : 0};
#endif
}

/* p[l] = v[l] for start <= l < stop. */
PRIMITIVE void store_between(double *p, vec v, ptrdiff_t start, ptrdiff_t stop) {
#if LANES == 8
    vec l = lane_numbers();
    _mm512_mask_storeu_pd(p, at_most(splat(start), l) & less(l, splat(stop)), v);
#else
    for (int l = 0; l < LANES; l++)
        if (start <= l && l < stop) p[l] = v[l];
#endif
}

#if defined(__clang__)
#define SHUFFLE(a, b, f) shuffle_list(a, b, f)
#if LANES == 8
#define shuffle_list(a, b, f) \
    __builtin_shufflevector(a, b, f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7))
#elif LANES == 4
#define shuffle_list(a, b, f) __builtin_shufflevector(a, b, f(0), f(1), f(2), f(3))
#else
#define shuffle_list(a, b, f) __builtin_shufflevector(a, b, f(0), f(1))
#endif
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (ivec)EACH_LANE(f))
#endif

/* Transpose LANES vectors in place: interleave single lanes, then deal out pairs of lanes. */
#define EVEN_LANES(l) (l % 2 * LANES + l / 2 * 2)
#define ODD_LANES(l) (EVEN_LANES(l) + 1)
#define EVEN_PAIRS(l) (l / 2 * 4 + l % 2)
#define ODD_PAIRS(l) (EVEN_PAIRS(l) + 2)
PRIMITIVE void transpose(vec *v) {
    for (int i = 0; i < LANES; i += 2) {
        vec a = v[i], b = v[i + 1];
        v[i] = SHUFFLE(a, b, EVEN_LANES), v[i + 1] = SHUFFLE(a, b, ODD_LANES);
    }
#if LANES > 2
    for (int span = 2; span < LANES; span *= 2)
        for (int i = 0; i < LANES; i++)
            if (!(i & span)) {
                vec a = v[i], b = v[i + span];
                v[i] = SHUFFLE(a, b, EVEN_PAIRS), v[i + span] = SHUFFLE(a, b, ODD_PAIRS);
            }
#endif
}

/* The sum and the maximum over the lanes, in every lane. */
#define ACROSS_1(l) (l ^ 1)
#define ACROSS_2(l) ((l ^ 2) % LANES)
#define ACROSS_4(l) ((l ^ 4) % LANES)
PRIMITIVE vec sum_across(vec v) {
    if (LANES > 4) v += SHUFFLE(v, v, ACROSS_4);
    if (LANES > 2) v += SHUFFLE(v, v, ACROSS_2);
    return v + SHUFFLE(v, v, ACROSS_1);
}
PRIMITIVE vec max_across(vec v) {
    if (LANES > 4) v = vmax(v, SHUFFLE(v, v, ACROSS_4));
    if (LANES > 2) v = vmax(v, SHUFFLE(v, v, ACROSS_2));
    return vmax(v, SHUFFLE(v, v, ACROSS_1));
}

/* The x86-64 level of this CPU and its operating system: 3 is AVX2, 4 is AVX-512. */
static inline int cpu_level(void) {
#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
    if (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq")
            && HAS("avx512vl") ? 4 : 3;
#endif
    return 1;
}

/* From Zen 4 on, AMD runs max on the adders, and leaves the multipliers idle in max-plus. */
static inline int cpu_maxes_on_adders(void) {
#if defined(__x86_64__) && defined(__FMA__)
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f");
#else
    return 0;
#endif
}

#endif
