#include <math.h>

void kernel(const float *x, float *y) {
    for (long row = 0; row < ROWS; row++, x += COLS, y += COLS) {
        float largest = x[0];
        for (long i = 1; i < COLS; i++) largest = x[i] > largest ? x[i] : largest;
        double total = 0;
        for (long i = 0; i < COLS; i++) {
            y[i] = expf(x[i] - largest);
            total += y[i];
        }
        for (long i = 0; i < COLS; i++) y[i] /= total;
    }
}
