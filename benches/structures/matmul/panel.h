// Writes a vector to c, or adds it, unless it lies past the row's end.
INLINE void store(float *c, vector sum, long left, int adds) {
    if (left < LANES) return;
    if (adds) *(vector *)c += sum;
    else *(vector *)c = sum;
}

// Copies WIDTH columns of b side by side, as far as the row goes.
INLINE void pack_columns(const float *b, float *panel, long left) {
    for (long k = 0; k < BLOCK_K; k++)
        for (int v = 0; v < VECTORS; v++)
            if (v * LANES < left)
                *(vector *)(panel + k * WIDTH + v * LANES) = *(const vector *)(b + k * N + v * LANES);
}
