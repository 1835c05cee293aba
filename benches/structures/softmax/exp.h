#include "../vector.h"
typedef int integers __attribute__((vector_size(4 * LANES)));
#define AT(pointer, chain) (*(vector *)((pointer) + (chain) * LANES))
#define STEP (LANES * CHAINS)

#include "taylor.h"

INLINE vector larger(vector a, vector b) {
    integers mask = a > b;
    return (vector)((mask & (integers)a) | (~mask & (integers)b));
}

INLINE vector exponential(vector x) {
    x = larger(x, (vector){0} + LOWEST);
    vector rounded = x * LOG2_E + ROUNDER, r = x - (rounded - ROUNDER) * LN_2;
    vector sum = (vector){0} + TERMS[DEGREE];
    for (int i = DEGREE - 1; i >= 0; i--) sum = sum * r + TERMS[i];
    return (vector)((integers)sum + ((integers)rounded << 23));
}

INLINE float largest(const vector *chains) {
    vector all = chains[0];
    for (int c = 1; c < CHAINS; c++) all = larger(all, chains[c]);
    float most = all[0];
    for (int lane = 1; lane < LANES; lane++) most = all[lane] > most ? all[lane] : most;
    return most;
}

INLINE float total(const vector *chains) {
    vector all = chains[0];
    for (int c = 1; c < CHAINS; c++) all += chains[c];
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += all[lane];
    return sum;
}

INLINE float maximum(const float *x, long count) {
    vector most[CHAINS];
    for (int c = 0; c < CHAINS; c++) most[c] = AT(x, c);
    for (long j = STEP; j < count; j += STEP)
        for (int c = 0; c < CHAINS; c++) most[c] = larger(most[c], AT(x + j, c));
    return largest(most);
}

INLINE void scale(float *y, long count, float factor) {
    UNROLLED(UNROLL)
    for (long j = 0; j < count; j += LANES) AT(y + j, 0) *= factor;
}
