// Holds a tile of c in vector registers, and reads a and b where they are.
#define ROWS 4 // tune: 2 3 4 6 8
#define VECTORS 2 // tune: 1 2 3 4
#define UNROLL 1 // tune: 1 2 4
#define OUTER rows_of_c // tune: rows_of_c columns_of_c
// tune-if: ROWS * VECTORS <= 24

#include "../unroll.h"
#include "../vector.h"
#define WIDTH (LANES * VECTORS)

enum { rows_of_c, columns_of_c };

INLINE void tile(const float *a, const float *b, float *c, int rows) {
    vector sum[ROWS][VECTORS] = {0};
    UNROLLED(UNROLL)
    for (long k = 0; k < K; k++)
        for (int row = 0; row < rows; row++)
            for (int v = 0; v < VECTORS; v++)
                sum[row][v] += a[row * K + k] * *(const vector *)(b + k * N + v * LANES);
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < VECTORS; v++) *(vector *)(c + row * N + v * LANES) = sum[row][v];
}

void kernel(const float *a, const float *b, float *c) {
    const long down = (M + ROWS - 1) / ROWS, across = N / WIDTH;
    for (long t = 0; t < down * across; t++) {
        long i = ROWS * (OUTER == rows_of_c ? t / across : t % down);
        long j = WIDTH * (OUTER == rows_of_c ? t % across : t / down);
        if (i + ROWS <= M) tile(a + i * K, b + j, c + i * N + j, ROWS);
        else tile(a + i * K, b + j, c + i * N + j, M % ROWS);
    }
}
