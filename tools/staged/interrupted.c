/* interrupted SECONDS  Reads the clock without a pause, and prints the share of its time that
 * went to anything else. The first two seconds, in which a watcher starts, are left out. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    double start = now() + 2, seconds = atof(argv[1]), lost = 0;
    for (double last = now(), time; (time = now()) < start + seconds; last = time)
        if (last > start && time - last > 1e-6) lost += time - last;
    printf("lost %f\n", lost / seconds);
}
