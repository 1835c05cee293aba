// Holds CHANNELS x LINES x VECTORS vectors of the result in registers at a time.

#define LANES 4    // tune: 4 8 16
#define VECTORS 1  // tune: 1 2 4
#define LINES 1    // tune: 1 2
#define CHANNELS 1 // tune: 1 2 4 8
#define UNROLL 1   // tune: 1 3

#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(times) PRAGMA(GCC unroll times)

_Static_assert(WIDTH % (LANES * VECTORS) == 0 && HEIGHT % LINES == 0 && OUT % CHANNELS == 0,
               "the tile must divide the result");

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static inline void tile(const float *image, const float *weights, float *result) {
    vector sum[CHANNELS][LINES][VECTORS] = {0};
    for (long in = 0; in < IN; in++, image += PADDED_HEIGHT * PADDED_WIDTH, weights += 9) {
        UNROLLED(1)
        for (int dy = 0; dy < 3; dy++) {
            UNROLLED(UNROLL)
            for (int dx = 0; dx < 3; dx++)
                for (int out = 0; out < CHANNELS; out++)
                    for (int y = 0; y < LINES; y++)
                        for (int v = 0; v < VECTORS; v++)
                            sum[out][y][v] +=
                                *(const vector *)(image + (y + dy) * PADDED_WIDTH + v * LANES + dx) *
                                weights[out * IN * 9 + dy * 3 + dx];
        }
    }
    for (int out = 0; out < CHANNELS; out++)
        for (int y = 0; y < LINES; y++)
            for (int v = 0; v < VECTORS; v++)
                *(vector *)(result + (out * HEIGHT + y) * WIDTH + v * LANES) = sum[out][y][v];
}

void kernel(const float *image, const float *weights, float *result) {
    for (long out = 0; out < OUT; out += CHANNELS)
        for (long y = 0; y < HEIGHT; y += LINES)
            for (long x = 0; x < WIDTH; x += LANES * VECTORS)
                tile(image + y * PADDED_WIDTH + x, weights + out * IN * 9,
                     result + (out * HEIGHT + y) * WIDTH + x);
}
