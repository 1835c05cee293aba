// PARTS maxima and sums are kept apart, so that none waits for the last.
void kernel(const float *restrict x, float *restrict y) {
    for (long row = 0; row < ROWS; row++, x += COLS, y += COLS) {
        float most[PARTS], sums[PARTS] = {0}, sum = 0;
        for (int p = 0; p < PARTS; p++) most[p] = x[p];
        for (long j = PARTS; j < COLS; j += PARTS) {
#pragma omp simd
            for (int p = 0; p < PARTS; p++) most[p] = x[j + p] > most[p] ? x[j + p] : most[p];
        }
        float top = most[0];
        for (int p = 1; p < PARTS; p++) top = most[p] > top ? most[p] : top;
        for (long j = 0; j < COLS; j += PARTS) {
#pragma omp simd
            for (int p = 0; p < PARTS; p++) sums[p] += y[j + p] = exponential(x[j + p] - top);
        }
        for (int p = 0; p < PARTS; p++) sum += sums[p];
        UNROLLED(UNROLL)
        for (long j = 0; j < COLS; j++) y[j] *= 1 / sum;
    }
}
