/* Multiply-adds in doubles as fast as one core can issue them: independent chains, no memory. */

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif
#define CHAINS 14 /* more than latency times ports, and with two constants within 16 registers */

typedef double vec __attribute__((vector_size(8 * LANES)));

volatile double sink;

/* Returns how many multiply-adds it did. */
long multiply_adds(long rounds, double factor, double term)
{
    vec chain[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        chain[i] = (vec){0} + (double)i;
    for (long round = 0; round < rounds; round++)
#pragma GCC unroll 14
        for (int i = 0; i < CHAINS; i++)
            chain[i] = chain[i] * factor + term;
    for (int i = 0; i < CHAINS; i++)
        for (int lane = 0; lane < LANES; lane++)
            sink = chain[i][lane];
    return rounds * CHAINS * LANES;
}
