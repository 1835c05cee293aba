// Makes three passes over each row, in vector types.
#define CHAINS 2 // tune: 1 2 4 8
#define DEGREE 5 // tune: 3 4 5 6
#define UNROLL 1 // tune: 1 2 4

#include "../unroll.h"
#include "exp.h"

void kernel(const float *x, float *y) {
    for (long row = 0; row < ROWS; row++, x += COLS, y += COLS) {
        float top = maximum(x, COLS);
        vector sums[CHAINS] = {0};
        for (long j = 0; j < COLS; j += STEP)
            for (int c = 0; c < CHAINS; c++)
                sums[c] += AT(y + j, c) = exponential(AT(x + j, c) - top);
        scale(y, COLS, 1 / total(sums));
    }
}
