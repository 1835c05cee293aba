// Gives each block of a row its own maximum, and corrects for that while it scales.
#include <math.h>

#define BLOCK 512 // tune: 256 512 1024 2048
#define CHAINS 2 // tune: 1 2 4 8
#define DEGREE 5 // tune: 4 5 6
#define UNROLL 1 // tune: 1 4

#include "../unroll.h"
#include "exp.h"
#define BLOCKS (COLS / BLOCK)

void kernel(const float *x, float *y) {
    for (long row = 0; row < ROWS; row++, x += COLS, y += COLS) {
        float tops[BLOCKS], totals[BLOCKS], factors[BLOCKS], top = -INFINITY, sum = 0;
        for (long b = 0; b < BLOCKS; b++) {
            float own = tops[b] = maximum(x + b * BLOCK, BLOCK);
            vector sums[CHAINS] = {0};
            for (long j = b * BLOCK; j < (b + 1) * BLOCK; j += STEP)
                for (int c = 0; c < CHAINS; c++)
                    sums[c] += AT(y + j, c) = exponential(AT(x + j, c) - own);
            totals[b] = total(sums);
            top = own > top ? own : top;
        }
        for (long b = 0; b < BLOCKS; b++) sum += totals[b] * (factors[b] = expf(tops[b] - top));
        for (long b = 0; b < BLOCKS; b++) scale(y + b * BLOCK, BLOCK, factors[b] / sum);
    }
}
