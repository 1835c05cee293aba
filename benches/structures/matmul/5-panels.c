// Packs a panel of b, and runs a tile of vector registers down it.
#define ROWS 4 // tune: 2 3 4 6 8
#define VECTORS 2 // tune: 1 2 3 4
#define BLOCK_K 128 // tune: 64 128 256
#define UNROLL 1 // tune: 1 2 4
// tune-if: ROWS * VECTORS <= 24

#include "../unroll.h"
#include "../vector.h"
#define WIDTH (LANES * VECTORS)

static float panel[BLOCK_K * WIDTH] __attribute__((aligned(64)));

#include "panel.h"

INLINE void tile(const float *a, float *c, int rows, long left, int adds) {
    vector sum[ROWS][VECTORS] = {0};
    UNROLLED(UNROLL)
    for (long k = 0; k < BLOCK_K; k++)
        for (int row = 0; row < rows; row++)
            for (int v = 0; v < VECTORS; v++)
                sum[row][v] += a[row * K + k] * *(const vector *)(panel + k * WIDTH + v * LANES);
    UNROLLED(8)
    for (int row = 0; row < rows; row++)
        UNROLLED(4)
        for (int v = 0; v < VECTORS; v++)
            store(c + row * N + v * LANES, sum[row][v], left - v * LANES, adds);
}

void kernel(const float *a, const float *b, float *c) {
    for (long k = 0; k < K; k += BLOCK_K)
        for (long j = 0; j < N; j += WIDTH) {
            pack_columns(b + k * N + j, panel, N - j);
            long i = 0;
            for (; i + ROWS <= M; i += ROWS) tile(a + i * K + k, c + i * N + j, ROWS, N - j, k > 0);
            if (M % ROWS) tile(a + i * K + k, c + i * N + j, M % ROWS, N - j, k > 0);
        }
}
