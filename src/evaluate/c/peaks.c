// Measures the highest rates of this processor. It is valid as C and as C++.
// Arguments: the most threads, and then for each case the bytes that it reads, writes and updates.
// It prints the operations on REAL in a microsecond, or 0 if it cannot tell, and then each case's
// bytes in a microsecond, for as many cases as it has time.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#define omp_get_num_threads() 1
#define omp_get_thread_num() 0
#endif

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
// Enough independent sums to hide the latency, and few enough to stay in registers.
#if defined(__AVX512F__) || defined(__aarch64__)
#define SUMS 24
#else
#define SUMS 12
#endif
#if defined(__AVX512FP16__) || defined(__AVX512BF16__) || defined(__AMX_BF16__) || \
    defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC) || defined(__ARM_FEATURE_BF16)
#define HAS_HALF_ARITHMETIC 1
#else
#define HAS_HALF_ARITHMETIC 0
#endif
#ifdef __x86_64__
#define CAN_BYPASS 1
#else
#define CAN_BYPASS 0
#endif

#define LINE 64
// A step of a pass takes one cache line from each of so many places of a buffer.
#define PLACES 4
#define STEP (PLACES * LINE)
#define INLINE static inline __attribute__((always_inline))
// Microseconds for the arithmetic, for all cases together, and after which no case is begun.
#define FOR_ARITHMETIC 15e4
#define FOR_MEMORY 3e5
#define LONGEST 8e5

typedef REAL reals __attribute__((vector_size(BYTES)));
typedef long long bits __attribute__((vector_size(BYTES), may_alias));

// The ways to go through memory, which combine.
enum { BACKWARDS = 1, APART = 2, BYPASSING = 4, THREADED = 8, WAYS = 16 };
enum { READ, WRITTEN, UPDATED, ROLES };

static int threads;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

// Makes the compiler work out a value that nothing uses.
#define KEEP(value) __asm__ volatile("" : : "m"(value))

// Each sum is its own addend, since Arm's instruction overwrites that.
static void multiply_and_add(long rounds) {
    static volatile REAL half = 0.5, nothing = 0;
    reals sums[SUMS], zero = {0}, factor = zero + nothing;
    for (int sum = 0; sum < SUMS; sum++) sums[sum] = zero + half;
    for (long round = 0; round < rounds; round++)
#pragma GCC unroll 24
        for (int sum = 0; sum < SUMS; sum++) sums[sum] += sums[sum] * factor;
    for (int sum = 0; sum < SUMS; sum++) zero += sums[sum];
    KEEP(zero);
}

// The best of many short bursts, so that other programs rarely get in the way.
static double arithmetic_peak(void) {
    const long rounds = 40000;
    double best = 0, start = now();
    for (int burst = 0; now() - start < FOR_ARITHMETIC; burst++) {
        int count = burst % 8 ? threads : 1;
        double began = now();
#pragma omp parallel num_threads(count)
        multiply_and_add(rounds);
        double rate = 2.0 * SUMS * (BYTES / sizeof(REAL)) * rounds * count / (now() - began);
        if (rate > best) best = rate;
    }
    return best;
}

INLINE void store(char *place, bits value, int bypasses_cache) {
#if CAN_BYPASS && defined(__AVX__)
    if (bypasses_cache) __asm__ volatile("vmovntps %1, %0" : "=m"(*(bits *)place) : "v"(value));
    else
#elif CAN_BYPASS
    if (bypasses_cache) __asm__ volatile("movntps %1, %0" : "=m"(*(bits *)place) : "x"(value));
    else
#endif
        *(volatile bits *)place = value;
}

// Goes through so many steps of the buffers in `roles` side by side, as an elementwise kernel does.
INLINE void walk(char *const *starts, long steps, int roles, int way) {
    char *read = starts[READ], *written = starts[WRITTEN], *updated = starts[UPDATED];
    long gap = way & APART ? steps * LINE : LINE, stride = way & APART ? LINE : STEP;
    long at = way & BACKWARDS ? (steps - 1) * stride : 0;
    if (way & BACKWARDS) stride = -stride;
    for (long step = 0; step < steps; step++, at += stride)
#pragma GCC unroll 16
        for (long part = 0; part < STEP; part += BYTES) {
            long offset = at + part / LINE * gap + part % LINE;
            bits value = {0};
            if (roles & 1 << READ) value = *(volatile bits *)(read + offset);
            if (roles & 1 << UPDATED) store(updated + offset, value ^ *(volatile bits *)(updated + offset), 0);
            if (roles & 1 << WRITTEN) store(written + offset, value, roles & 1 << ROLES);
        }
}

// Moves one thread's share of each buffer. Those that have steps left go on side by side.
static void pass(char *const *buffers, const long *steps, int way, int thread, int count) {
    char *starts[ROLES];
    long left[ROLES];
    for (int role = 0; role < ROLES; role++) {
        long first = steps[role] * thread / count;
        starts[role] = buffers[role] + first * STEP;
        left[role] = steps[role] * (thread + 1) / count - first;
    }
    for (;;) {
        int roles = 0;
        long least = 0;
        for (int role = 0; role < ROLES; role++) {
            if (left[role]) roles |= 1 << role;
            if (left[role] && (!least || left[role] < least)) least = left[role];
        }
        if (!roles) return;
        // Each combination gets a loop of its own, with no branch in it.
#define WALK(own) case own: walk(starts, least, own, way); break;
        switch (roles | (way & BYPASSING && left[WRITTEN] ? 1 << ROLES : 0)) {
            WALK(1) WALK(2) WALK(3) WALK(4) WALK(5) WALK(6) WALK(7) WALK(10) WALK(11) WALK(14) WALK(15)
        }
        for (int role = 0; role < ROLES; role++)
            if (left[role]) left[role] -= least, starts[role] += least * STEP;
    }
}

// The least time of a pass in any way. Each starts as a timed call does: this thread has just
// touched every cache line.
static double least_time(char *const *buffers, const long *steps, double allowed) {
    double best = 0, start = now();
    for (int turn = 0; turn < WAYS || now() - start < allowed; turn++) {
        int way = turn % WAYS;
        if (way & THREADED && threads == 1) continue;
        if (way & BYPASSING && !(CAN_BYPASS && steps[WRITTEN])) continue;
        for (int role = 0; role < ROLES; role++)
            for (long at = 0; at < steps[role] * STEP; at += LINE) {
                volatile char *byte = buffers[role] + at;
                *byte = (char)(*byte | 1);
            }
        double began = now();
        if (way & THREADED) {
#pragma omp parallel num_threads(threads)
            pass(buffers, steps, way, omp_get_thread_num(), omp_get_num_threads());
        } else {
            pass(buffers, steps, way, 0, 1);
        }
        double time = now() - began;
        if (time > 0 && (best == 0 || time < best)) best = time;
    }
    return best;
}

// What an empty pass takes beyond reading the clock, which a kernel's time includes too.
static double overhead(double *clock) {
    char *buffers[ROLES] = {0};
    const long steps[ROLES] = {0};
    double empty = *clock = least_time(buffers, steps, 1e3);
    for (int turn = 0; turn < 100; turn++) {
        double began = now(), time = now() - began;
        if (time > 0 && time < *clock) *clock = time;
    }
    return empty - *clock;
}

int main(int count, char **words) {
    double start = now();
    int cases = (count - 2) / ROLES;
    threads = atoi(words[1]) < omp_get_max_threads() ? atoi(words[1]) : omp_get_max_threads();
    printf("%g\n", COUNTS_FLOPS && !(IS_HALF && HAS_HALF_ARITHMETIC) ? arithmetic_peak() : 0);
    double clock, extra = overhead(&clock);
    for (int number = 0; number < cases && (number == 0 || now() - start < LONGEST); number++) {
        char *buffers[ROLES];
        long steps[ROLES];
        double moved = 0;
        for (int role = 0; role < ROLES; role++) {
            long bytes = atol(words[2 + ROLES * number + role]);
            moved += (double)(role == UPDATED ? 2 * bytes : bytes);
            steps[role] = bytes / STEP;
            buffers[role] = (char *)mmap(0, steps[role] * STEP + 1, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANON, -1, 0);
            if (buffers[role] == MAP_FAILED) return 1;
        }
        double time = least_time(buffers, steps, FOR_MEMORY / cases) - extra;
        printf("%g\n", moved / (time > clock ? time : clock));
        for (int role = 0; role < ROLES; role++) munmap(buffers[role], steps[role] * STEP + 1);
    }
    return 0;
}
