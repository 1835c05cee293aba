// Runs the inner loop along the rows of b, and adds several of them at a time.
#define STEPS 1 // tune: 1 2 4 8
#define UNROLL 1 // tune: 1 2 4

#include "../unroll.h"

void kernel(const float *restrict a, const float *restrict b, float *restrict c) {
    for (long i = 0; i < M; i++) {
        for (long j = 0; j < N; j++) c[i * N + j] = 0;
        for (long k = 0; k < K; k += STEPS) {
            UNROLLED(UNROLL)
            for (long j = 0; j < N; j++) {
                float sum = c[i * N + j];
                for (int s = 0; s < STEPS; s++) sum += a[i * K + k + s] * b[(k + s) * N + j];
                c[i * N + j] = sum;
            }
        }
    }
}
