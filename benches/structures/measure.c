// measure REFERENCE.so KERNEL.so SIZE...: checks a kernel, and prints its least time in microseconds.
// There is a size for each buffer of floats, and the last buffer is the output.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_BUFFERS = 3, LEAST_CALLS = 5, PAGE = 4096 };
static const double TOLERANCE = 1e-4, LEAST_MICROSECONDS = 40e3;

static void call(void *kernel, int count, float **buffers) {
    if (count == 2) ((void (*)(float *, float *))kernel)(buffers[0], buffers[1]);
    else ((void (*)(float *, float *, float *))kernel)(buffers[0], buffers[1], buffers[2]);
}

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW), *kernel = library ? dlsym(library, "kernel") : NULL;
    if (!kernel) puts(dlerror()), exit(2);
    return kernel;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    int count = argc - 3;
    if (count < 2 || count > MOST_BUFFERS) return puts("give two or three sizes"), 2;
    float *buffers[MOST_BUFFERS];
    long size = 0;
    for (int b = 0; b < count; b++) {
        size = atol(argv[3 + b]);
        buffers[b] = aligned_alloc(PAGE, (size * sizeof(float) / PAGE + 1) * PAGE);
        // Positive inputs keep sums from cancelling, so every element has a relative error.
        for (long i = 0; i < size; i++) buffers[b][i] = 6 * drand48();
    }
    float *output = buffers[count - 1], *expected = malloc(size * sizeof(float));
    call(load(argv[1]), count, buffers);
    memcpy(expected, output, size * sizeof(float));
    for (long i = 0; i < size; i++) output[i] = NAN;

    void *kernel = load(argv[2]);
    call(kernel, count, buffers);
    for (long i = 0; i < size; i++)
        if (!(fabs(output[i] - expected[i]) <= TOLERANCE * fabs(expected[i])))
            return printf("element %ld is %g, not %g\n", i, output[i], expected[i]), 1;

    double least = INFINITY, began = now();
    for (int calls = 0; calls < LEAST_CALLS || now() - began < LEAST_MICROSECONDS; calls++) {
        double before = now();
        call(kernel, count, buffers);
        least = fmin(least, now() - before);
    }
    printf("%.2f\n", least);
}
