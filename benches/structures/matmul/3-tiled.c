// Sums a small tile of c in a local array, which the compiler can keep in registers.
#define ROWS 4 // tune: 2 3 4 6 8
#define WIDTH 16 // tune: 8 16 32 64
#define UNROLL 1 // tune: 1 2 4
// tune-if: ROWS * WIDTH <= 256

#include "../unroll.h"

static inline __attribute__((always_inline)) void
tile(const float *restrict a, const float *restrict b, float *restrict c, int rows) {
    float sum[ROWS][WIDTH] = {0};
    UNROLLED(UNROLL)
    for (long k = 0; k < K; k++)
        for (int row = 0; row < rows; row++) {
#pragma omp simd
            for (int j = 0; j < WIDTH; j++) sum[row][j] += a[row * K + k] * b[k * N + j];
        }
    for (int row = 0; row < rows; row++)
        for (int j = 0; j < WIDTH; j++) c[row * N + j] = sum[row][j];
}

void kernel(const float *a, const float *b, float *c) {
    for (long j = 0; j < N; j += WIDTH) {
        long i = 0;
        for (; i + ROWS <= M; i += ROWS) tile(a + i * K, b + j, c + i * N + j, ROWS);
        if (M % ROWS) tile(a + i * K, b + j, c + i * N + j, M % ROWS);
    }
}
