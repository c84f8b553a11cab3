/* stages THREADS ROUNDS NAME:SECONDS...  Prints "stage TID NAME UNIX_NS" as each stage begins.
 *
 * A stage's first visit lasts SECONDS of CPU time, and later ones repeat that much work.
 * Each thread starts one stage further on. Several stages are small enough to share a page. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define N (1 << 14)
#define STAGE(name) __attribute__((noinline)) static void name(unsigned *a)

static __thread volatile double sink;

STAGE(shuffle) {
    for (int i = 0; i < N; i++) a[i] = a[i] * 1664525 + 1013904223 + i;
}
STAGE(chase) {
    unsigned at = 0;
    for (int i = 0; i < 4 * N; i++) at = (a[at] + i) % N;
    sink = at;
}
STAGE(matrix) {
    for (int i = 0; i < 64; i++)
        for (int j = 0; j < 64; j++)
            for (int k = 0; k < 64; k++) a[8192 + 64 * i + j] += a[64 * i + k] * a[64 * k + j];
}
STAGE(primes) {
    for (unsigned n = 100003; n < 101003; n += 2) {
        unsigned d = 3;
        while (d * d <= n && n % d) d += 2;
        sink = d;
    }
}
STAGE(checksum) {
    unsigned crc = 0;
    for (int i = 0; i < 8 * N; i++) crc = crc >> 1 ^ (-((crc ^ a[i / 8] >> i % 8) & 1) & 0xEDB88320);
    sink = crc;
}
static int compare(const void *x, const void *y) { return *(int *)x / 2 - *(int *)y / 2; }
STAGE(sort) {
    shuffle(a);
    qsort(a, N, sizeof *a, compare);
}
STAGE(waves) {
    for (int i = 0; i < N; i++) sink += sin(i) * exp(i * 1e-4);
}
STAGE(format) {
    char text[64];
    for (int i = 0; i < 2000; i++) {
        snprintf(text, sizeof text, "%u %g", a[i], a[i] / 7.0);
        sink = strtod(text, NULL);
    }
}
STAGE(allocate) {
    void *volatile blocks[2000];
    for (int i = 0; i < 2000; i++) blocks[i] = calloc(1, 16 + a[i] % 500);
    for (int i = 0; i < 2000; i++) free(blocks[i * 7 % 2000]);
}
STAGE(input) {
    int fd = open("/dev/urandom", O_RDONLY);
    for (int i = 0; i < 64; i++) sink = read(fd, a + 256 * i, 1024);
    close(fd);
}

#define ENTRY(name) {#name, name}
static const struct { const char *name; void (*unit)(unsigned *); } known[] = {
    ENTRY(shuffle), ENTRY(chase), ENTRY(matrix), ENTRY(primes),   ENTRY(checksum),
    ENTRY(sort),    ENTRY(waves), ENTRY(format), ENTRY(allocate), ENTRY(input), {"sleep", NULL},
};
static int rounds, stages;
static char **plan;

static long now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

static void *run(void *first) {
    unsigned *a = calloc(N, sizeof *a);
    long *units = calloc(stages, sizeof *units);
    shuffle(a);
    for (int step = 0; step < rounds * stages; step++) {
        int stage = (step + (long)first) % stages, kind = 0;
        while (strncmp(plan[stage], known[kind].name, strlen(known[kind].name))) kind++;
        long length = atof(strchr(plan[stage], ':') + 1) * 1e9, began = now(CLOCK_THREAD_CPUTIME_ID);
        printf("stage %d %s %ld\n", gettid(), known[kind].name, now(CLOCK_REALTIME));
        if (!known[kind].unit)
            usleep(length / 1000);
        else if (step < stages)
            for (; now(CLOCK_THREAD_CPUTIME_ID) - began < length; units[stage]++) known[kind].unit(a);
        else
            for (long i = 0; i < units[stage]; i++) known[kind].unit(a);
    }
    printf("stage %d end %ld\n", gettid(), now(CLOCK_REALTIME));
    return NULL;
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    pthread_t threads[count];
    rounds = atoi(argv[2]), stages = argc - 3, plan = argv + 3;
    setlinebuf(stdout);
    for (long i = 1; i < count; i++) pthread_create(&threads[i], NULL, run, (void *)i);
    run(0);
    for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
}
