// Keeps several partial maxima and sums, and multiplies by the reciprocal.
#include <math.h>

#define PARTS 8 // tune: 4 8 16 32 64
#define UNROLL 1 // tune: 1 2 4

#include "../unroll.h"
#define exponential expf

#include "row.h"
