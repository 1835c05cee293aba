void kernel(const float *image, const float *weights, float *result) {
    for (long out = 0; out < OUT; out++)
        for (long y = 0; y < HEIGHT; y++)
            for (long x = 0; x < WIDTH; x++) {
                float sum = 0;
                for (long in = 0; in < IN; in++)
                    for (long dy = 0; dy < 3; dy++)
                        for (long dx = 0; dx < 3; dx++)
                            sum += image[(in * PADDED_HEIGHT + y + dy) * PADDED_WIDTH + x + dx] *
                                   weights[((out * IN + in) * 3 + dy) * 3 + dx];
                result[(out * HEIGHT + y) * WIDTH + x] = sum;
            }
}
