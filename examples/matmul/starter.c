// Computes c one tile of ROWS x WIDTH at a time, held in vector registers. Any sizes work.
#include <string.h>

#define LANES 4   // tune: 4 8 16
#define ROWS 1    // tune: 1 2 3 4 6 8
#define VECTORS 1 // tune: 1 2 3 4
#define PACK 0    // tune: 0 1
#define UNROLL 1  // tune: 1 2 4

#define WIDTH (LANES * VECTORS)
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(times) PRAGMA(GCC unroll times)

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static float panel[K * WIDTH] __attribute__((aligned(64)));

static inline __attribute__((always_inline)) void
tile(const float *a, const float *b, long stride, float *c, int rows, int width) {
    vector sum[ROWS][VECTORS] = {0};
    UNROLLED(UNROLL)
    for (long k = 0; k < K; k++)
        for (int row = 0; row < rows; row++)
            for (int v = 0; v < VECTORS; v++)
                sum[row][v] += a[row * K + k] * *(const vector *)(b + k * stride + v * LANES);
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < VECTORS; v++) {
            vector result = sum[row][v];
            int left = width - v * LANES;
            if (left >= LANES) *(vector *)(c + row * N + v * LANES) = result;
            else if (left > 0) memcpy(c + row * N + v * LANES, &result, 4 * left);
        }
}

static inline __attribute__((always_inline)) void
columns(const float *a, const float *b, float *c, int width) {
    long stride = N;
    // A copy puts the columns side by side in the cache, and pads the last few to a whole tile.
    if (PACK || width < WIDTH) {
        for (long k = 0; k < K; k++) memcpy(panel + k * WIDTH, b + k * N, 4 * width);
        b = panel, stride = WIDTH;
    }
    long i = 0;
    for (; i + ROWS <= M; i += ROWS) tile(a + i * K, b, stride, c + i * N, ROWS, width);
    if (M % ROWS) tile(a + i * K, b, stride, c + i * N, M % ROWS, width);
}

void kernel(const float *a, const float *b, float *c) {
    long j = 0;
    for (; j + WIDTH <= N; j += WIDTH) columns(a, b + j, c + j, WIDTH);
    if (N % WIDTH) columns(a, b + j, c + j, N % WIDTH);
}
