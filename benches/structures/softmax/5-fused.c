// Finds the next row's maximum in the pass that takes this row's exponentials.
#define CHAINS 2 // tune: 1 2 4 8
#define DEGREE 5 // tune: 4 5 6
#define PREFETCH 0 // tune: 0 64 256 1024
#define UNROLL 1 // tune: 1 4

#include "../unroll.h"
#include "exp.h"

void kernel(const float *x, float *y) {
    float top = maximum(x, COLS);
    for (long row = 0; row < ROWS; row++, x += COLS, y += COLS) {
        const float *next = row + 1 < ROWS ? x + COLS : x;
        vector sums[CHAINS] = {0}, most[CHAINS];
        for (int c = 0; c < CHAINS; c++) most[c] = AT(next, c);
        for (long j = 0; j < COLS; j += STEP)
            for (int c = 0; c < CHAINS; c++) {
                if (PREFETCH && c * LANES % 16 == 0) __builtin_prefetch(y + j + c * LANES + PREFETCH, 1);
                most[c] = larger(most[c], AT(next + j, c));
                sums[c] += AT(y + j, c) = exponential(AT(x + j, c) - top);
            }
        scale(y, COLS, 1 / total(sums));
        top = largest(most);
    }
}
