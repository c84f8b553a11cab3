/* Threads with known habits. Arguments come in pairs; "ready" is printed once all have started.
 *
 *   busy N      spin                        sleep N     never wake
 *   wake N      work 20 us every 10 ms      switch N    N pairs pass a byte back and forth
 *   duty P      one thread, busy for P% of every 10 ms
 *   brief N     N threads of 20 ms of CPU time each, one after another; prints each tid
 *   churn N     N processes a second, each with a name of its own, for 1 ms of CPU time
 *   name TEXT   rename the process          after MS    wait before going on
 *   spin MS     use this much CPU time, and exit
 *   serve R:US  one thread takes R requests a second, at random times, for US of CPU time each;
 *               SIGUSR1 triples their number, and SIGUSR2 their cost
 *   trips N     time N round trips between two threads on one CPU, print ns per switch, exit
 */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

static void spin(clockid_t clock, long ns) {
    for (long end = now(clock) + ns; now(clock) < end;) {}
}

static void *periodic(void *work_ns) {
    for (long due = now(CLOCK_MONOTONIC) + random() % 10000000;; due += 10000000) {
        struct timespec t = {due / 1000000000, due % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
        spin(CLOCK_MONOTONIC, (long)work_ns);
    }
    return NULL;
}

static volatile sig_atomic_t request_rate, request_us;
static void triple(int signal) { *(signal == SIGUSR1 ? &request_rate : &request_us) *= 3; }

static void *serve(void *text) {
    request_rate = atoi(text), request_us = atoi(strchr(text, ':') + 1);
    for (long due = now(CLOCK_MONOTONIC);; due += -log(1 - drand48()) * 1e9 / request_rate) {
        struct timespec t = {due / 1000000000, due % 1000000000};
        if (due > now(CLOCK_MONOTONIC)) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
        spin(CLOCK_THREAD_CPUTIME_ID, 1000L * request_us);
    }
    return NULL;
}

static void *busy(void *unused) { for (;;) {} return unused; }
static void *asleep(void *unused) { for (;;) pause(); return unused; }

static void *brief(void *unused) {
    prctl(PR_SET_NAME, "brief");
    spin(CLOCK_THREAD_CPUTIME_ID, 20000000);
    printf("%d\n", gettid());
    return unused;
}

static void *echo(void *fds) {
    int *fd = fds;
    for (char c; read(fd[0], &c, 1) == 1 && write(fd[1], &c, 1) == 1;) {}
    return NULL;
}

static void *churn(void *rate) {
    for (unsigned n = 0;; n++) {
        if (fork() == 0) {
            char name[16];
            snprintf(name, sizeof name, "churn%u", n);
            prctl(PR_SET_NAME, name);
            spin(CLOCK_THREAD_CPUTIME_ID, 1000000);
            _exit(0);
        }
        usleep(1000000 / (long)rate);
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
    }
    return NULL;
}

static pthread_t start(void *(*run)(void *), long argument) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    if (pthread_create(&thread, &small, run, (void *)argument)) exit(1);
    return thread;
}

/* Starts a thread that echoes. Returns the descriptors to read its answers from and to write to. */
static int *partner(void) {
    int there[2], back[2], *fd = malloc(4 * sizeof *fd);
    if (pipe(there) || pipe(back)) exit(1);
    fd[0] = there[0], fd[1] = back[1], fd[2] = back[0], fd[3] = there[1];
    start(echo, (long)fd);
    return fd + 2;
}

static void trips(long n) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    int *fd = partner();
    puts("ready");
    usleep(500000); /* for a watcher to attach to both */
    char c = 0;
    long began = now(CLOCK_MONOTONIC);
    for (long i = 0; i < n; i++)
        if (write(fd[1], &c, 1) != 1 || read(fd[0], &c, 1) != 1) exit(1);
    printf("%ld\n", (now(CLOCK_MONOTONIC) - began) / (2 * n));
    exit(0);
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a test that is killed leaves no load behind */
    signal(SIGUSR1, triple), signal(SIGUSR2, triple);
    for (int i = 1; i + 1 < argc; i += 2) {
        const char *what = argv[i];
        long n = atol(argv[i + 1]);
        if (!strcmp(what, "name")) prctl(PR_SET_NAME, argv[i + 1]);
        else if (!strcmp(what, "after")) usleep(1000 * n);
        else if (!strcmp(what, "duty")) start(periodic, 100000 * n);
        else if (!strcmp(what, "serve")) start(serve, (long)argv[i + 1]);
        else if (!strcmp(what, "churn")) start(churn, n);
        else if (!strcmp(what, "spin")) spin(CLOCK_THREAD_CPUTIME_ID, 1000000 * n), exit(0);
        else if (!strcmp(what, "trips")) trips(n);
        else while (n--) {
            if (!strcmp(what, "busy")) start(busy, 0);
            else if (!strcmp(what, "sleep")) start(asleep, 0);
            else if (!strcmp(what, "wake")) start(periodic, 20000);
            else if (!strcmp(what, "brief")) pthread_join(start(brief, 0), NULL);
            else if (!strcmp(what, "switch")) {
                int *fd = partner();
                if (write(fd[1], "", 1) == 1) start(echo, (long)fd);
            } else return 2;
        }
    }
    puts("ready");
    asleep(NULL);
}
