/*
 * Slows down the Go runtime's monitor thread.
 *
 * Each call into the library wakes that thread, which then looks round every 20 microseconds for the next
 * few milliseconds. In an engine that is most of the time, and on a core that the two share it took a quarter
 * of a large copy's. Go has no setting for this, and a thread's timer slack can be set only by
 * itself or by the thread that starts it. So the runtime's calls of pthread_create come here.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>

/* The first thread starts the runtime, and the second is its monitor. See test_only_the_monitor_is_slowed. */
enum { MONITOR = 1 };

/* The monitor is what takes a processor from a thread that has gone back to C, so it must not be much slower. */
enum { SLACK_NS = 500000 };

typedef int create_function(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/* It is hidden, so the host program's own calls do not come here. */
__attribute__((visibility("hidden")))
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    static atomic_int started;
    static create_function *create;
    int number = started++;
    if (number == 0) {
        create = dlsym(RTLD_DEFAULT, "pthread_create");
    }
    if (number != MONITOR) {
        return create(thread, attributes, start, argument);
    }
    int slack = prctl(PR_GET_TIMERSLACK);
    prctl(PR_SET_TIMERSLACK, SLACK_NS);
    int result = create(thread, attributes, start, argument);
    prctl(PR_SET_TIMERSLACK, slack);
    if (result == 0) {
        pthread_setname_np(*thread, "mooncake-sysmon");
    }
    return result;
}
