// Puts a polynomial in the place of expf, for the compiler to vectorise.
#define PARTS 8 // tune: 4 8 16 32 64
#define DEGREE 5 // tune: 3 4 5 6
#define UNROLL 1 // tune: 1 2 4

#include "../unroll.h"
#include "taylor.h"

typedef union { float real; unsigned bits; } word;

static inline float exponential(float x) {
    // Among negative floats, the lower one has the larger bits.
    word given = {x}, lowest = {LOWEST};
    given.bits = given.bits < lowest.bits ? given.bits : lowest.bits;
    word rounded = {given.real * LOG2_E + ROUNDER}, sum = {TERMS[DEGREE]};
    float r = given.real - (rounded.real - ROUNDER) * LN_2;
    for (int i = DEGREE - 1; i >= 0; i--) sum.real = sum.real * r + TERMS[i];
    sum.bits += rounded.bits << 23;
    return sum.real;
}

#include "row.h"
