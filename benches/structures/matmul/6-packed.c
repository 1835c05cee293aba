// Packs blocks of both a and b, so that the tile of vector registers reads each in order.
#define ROWS 4 // tune: 4 6 8
#define VECTORS 2 // tune: 1 2 3 4
#define STRIPS 8 // tune: 4 8 16
#define BLOCK_K 128 // tune: 64 128 256
#define UNROLL 1 // tune: 1 4
// tune-if: ROWS * VECTORS <= 24

#include "../unroll.h"
#include "../vector.h"
#define WIDTH (LANES * VECTORS)
#define HEIGHT (ROWS * STRIPS)

static float strips[HEIGHT * BLOCK_K] __attribute__((aligned(64)));
static float panels[(N + WIDTH) * BLOCK_K] __attribute__((aligned(64)));

#include "panel.h"

INLINE void pack_rows(const float *restrict a, float *restrict strip, long rows) {
    for (long k = 0; k < BLOCK_K; k++)
        for (int row = 0; row < ROWS; row++) strip[k * ROWS + row] = row < rows ? a[row * K + k] : 0;
}

INLINE void tile(const float *strip, const float *panel, float *c, long rows, long left, int adds) {
    vector sum[ROWS][VECTORS] = {0};
    UNROLLED(UNROLL)
    for (long k = 0; k < BLOCK_K; k++)
        for (int row = 0; row < ROWS; row++)
            for (int v = 0; v < VECTORS; v++)
                sum[row][v] += strip[k * ROWS + row] * *(const vector *)(panel + k * WIDTH + v * LANES);
    UNROLLED(8)
    for (int row = 0; row < ROWS; row++)
        UNROLLED(4)
        for (int v = 0; v < VECTORS; v++)
            if (row < rows) store(c + row * N + v * LANES, sum[row][v], left - v * LANES, adds);
}

void kernel(const float *a, const float *b, float *c) {
    for (long k = 0; k < K; k += BLOCK_K) {
        for (long j = 0; j < N; j += WIDTH) pack_columns(b + k * N + j, panels + j * BLOCK_K, N - j);
        for (long top = 0; top < M; top += HEIGHT) {
            long end = top + HEIGHT < M ? top + HEIGHT : M;
            for (long i = top; i < end; i += ROWS) {
                float *strip = strips + (i - top) * BLOCK_K;
                if (i + ROWS <= M) pack_rows(a + i * K + k, strip, ROWS);
                else pack_rows(a + i * K + k, strip, M % ROWS);
            }
            for (long j = 0; j < N; j += WIDTH)
                for (long i = top; i < end; i += ROWS)
                    tile(strips + (i - top) * BLOCK_K, panels + j * BLOCK_K, c + i * N + j, M - i,
                         N - j, k > 0);
        }
    }
}
