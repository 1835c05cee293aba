// Three passes over each row, with CHAINS independent vectors in flight. Any sizes work.
#include <math.h>

#define LANES 4      // tune: 4 8 16
#define CHAINS 1     // tune: 1 2 4 8
#define POLYNOMIAL 0 // tune: 0 1
#define RECIPROCAL 0 // tune: 0 1
#define PREFETCH 0   // tune: 0 1

#define STEP (LANES * CHAINS)
#define WHOLE (COLS / STEP * STEP)
#define AT(pointer) (*(vector *)(pointer))

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

static inline vector larger(vector one, vector other) {
    mask first = one > other;
    return (vector)(((mask)one & first) | ((mask)other & ~first));
}

// For x <= 0: 2^n e^r with |r| <= ln(2) / 2, and the Taylor series of e^r to within 2e-7.
static inline vector exponential(vector x) {
    if (!POLYNOMIAL) {
        for (int lane = 0; lane < LANES; lane++) x[lane] = expf(x[lane]);
        return x;
    }
    x = larger(x, (vector){0} - 87.0f);
    vector shifted = x * 1.44269504f + 0x1.8p23f; // leaves n in the lowest bits
    vector r = x - (shifted - 0x1.8p23f) * 0.693147181f;
    vector series = r * (1 / 720.0f) + 1 / 120.0f;
    series = ((((series * r + 1 / 24.0f) * r + 1 / 6.0f) * r + 0.5f) * r + 1) * r + 1;
    return (vector)((mask)series + ((mask)shifted << 23));
}

static inline float largest_of(const float *x) {
    vector tops[CHAINS];
    for (int c = 0; c < CHAINS; c++) tops[c] = (vector){0} + x[0];
    for (long i = 0; i < WHOLE; i += STEP)
        for (int c = 0; c < CHAINS; c++) tops[c] = larger(tops[c], AT(x + i + c * LANES));
    for (int c = 1; c < CHAINS; c++) tops[0] = larger(tops[0], tops[c]);
    float top = x[0];
    for (int lane = 0; lane < LANES; lane++) top = tops[0][lane] > top ? tops[0][lane] : top;
    for (long i = WHOLE; i < COLS; i++) top = x[i] > top ? x[i] : top;
    return top;
}

void kernel(const float *x, float *y) {
    for (long row = 0; row < ROWS; row++, x += COLS, y += COLS) {
        float top = largest_of(x), total = 0;
        vector sums[CHAINS] = {0};
        for (long i = 0; i < WHOLE; i += STEP)
            for (int c = 0; c < CHAINS; c++) {
                if (PREFETCH) __builtin_prefetch(x + COLS + i + c * LANES);
                sums[c] += AT(y + i + c * LANES) = exponential(AT(x + i + c * LANES) - top);
            }
        for (int c = 1; c < CHAINS; c++) sums[0] += sums[c];
        for (int lane = 0; lane < LANES; lane++) total += sums[0][lane];
        for (long i = WHOLE; i < COLS; i++) total += y[i] = expf(x[i] - top);

        float scale = 1 / total;
        for (long i = 0; i < WHOLE; i += LANES)
            AT(y + i) = RECIPROCAL ? AT(y + i) * scale : AT(y + i) / total;
        for (long i = WHOLE; i < COLS; i++) y[i] *= scale;
    }
}
