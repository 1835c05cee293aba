// Blocks all three loops for the cache.
#include <string.h>

#define BLOCK_M 64 // tune: 32 64 128
#define BLOCK_N 64 // tune: 32 64 128 256
#define BLOCK_K 64 // tune: 32 64 128 256
#define STEPS 1 // tune: 1 2 4

static void block(const float *restrict a, const float *restrict b, float *restrict c) {
    for (long i = 0; i < BLOCK_M; i++)
        for (long k = 0; k < BLOCK_K; k += STEPS)
            for (long j = 0; j < BLOCK_N; j++) {
                float sum = c[i * N + j];
                for (int s = 0; s < STEPS; s++) sum += a[i * K + k + s] * b[(k + s) * N + j];
                c[i * N + j] = sum;
            }
}

void kernel(const float *a, const float *b, float *c) {
    memset(c, 0, sizeof(float) * M * N);
    for (long i = 0; i < M; i += BLOCK_M)
        for (long k = 0; k < K; k += BLOCK_K)
            for (long j = 0; j < N; j += BLOCK_N)
                block(a + i * K + k, b + k * N + j, c + i * N + j);
}
