#include <time.h>

#define LEAST 0.0f
#define MICROSECONDS 0

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

void kernel(const float *x, float *y) {
    for (long end = now() + MICROSECONDS; now() < end;) {}
    for (int i = 0; i < N; i++) y[i] = x[i] > LEAST ? x[i] : LEAST;
}
