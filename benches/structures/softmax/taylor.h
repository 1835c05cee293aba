// e^r is the sum of TERMS[i] r^i, and e^x = 2^n e^r, where n is x / ln 2 to the nearest.
static const float TERMS[] = {1, 1, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f};
#define LOG2_E 1.44269504f
#define LN_2 0.693147181f
#define LOWEST -87.f
// Adding this rounds a float to a whole number, which is left in its lowest bits.
#define ROUNDER 12582912.f
