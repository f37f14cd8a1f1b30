/*
 * Slows down the Go runtime's monitor thread.
 *
 * Each call into the library wakes that thread, which then looks round every 20 microseconds for the next
 * few milliseconds. In an engine that is most of the time, and on a core that the two share it took a quarter
 * of a large copy's time. Go has no setting for this, but a larger timer slack stretches the thread's sleeps.
 * Without privileges only a thread itself can set that, so the runtime's calls of pthread_create come here.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>

/* The first thread starts the runtime, and the second is its monitor. See test_only_the_monitor_is_slowed. */
enum { MONITOR = 1 };

/* The monitor is what takes a processor from a thread that has gone back to C, so it must not be much slower. */
enum { MONITOR_SLACK_NS = 500000 };

static int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
static int usual_slack;

struct thread {
    int number;
    void *(*start)(void *), *argument;
};

/* The monitor starts threads too, which would inherit its slack. */
static void *begin(void *given) {
    struct thread t = *(struct thread *)given;
    free(given);
    prctl(PR_SET_TIMERSLACK, t.number == MONITOR ? MONITOR_SLACK_NS : usual_slack);
    prctl(PR_SET_NAME, t.number == MONITOR ? "mooncake-sysmon" : "mooncake");
    return t.start(t.argument);
}

/* It is hidden, so the host program's own calls do not come here. */
__attribute__((visibility("hidden")))
int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    static atomic_int started;
    struct thread *t = malloc(sizeof *t);
    if (!t) {
        return EAGAIN;
    }
    *t = (struct thread){started++, start, argument};
    if (t->number == 0) {
        create = dlsym(RTLD_DEFAULT, "pthread_create"), usual_slack = prctl(PR_GET_TIMERSLACK);
    }
    int failure = create(id, attributes, begin, t);
    if (failure) {
        free(t);
    }
    return failure;
}
