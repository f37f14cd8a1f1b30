/*
 * The guard against fork, and the functions of mooncake.h that do more than call
 * Go; generate.py writes the others into entry.c. A forked child lacks the Go
 * runtime's threads, so a call into Go would hang there, or would talk on the
 * parent's sockets.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bridge.h"

/* How often a forked child is told why its calls fail. */
enum { MAX_FORK_LINES = 20 };

int forked;
static pid_t loaded_by;

static void note_fork(void) { forked = 1; }

__attribute__((constructor)) static void watch_forks(void) {
    loaded_by = getpid();
    pthread_atfork(NULL, NULL, note_fork);
}

static _Thread_local char last_error[1024];

void note_error(const char *text, size_t length) {
    length = length < sizeof last_error ? length : sizeof last_error - 1;
    memcpy(last_error, text, length);
    last_error[length] = 0;
}

const char *mooncake_last_error(void) { return last_error; }

void mooncake_free(void *result) { free(result); }

int refuse_forked(const mooncake_strings *keys, int64_t *results) {
    static atomic_ulong lines;
    snprintf(last_error, sizeof last_error,
             "this process was forked after process %d loaded libmooncake, which does not survive a fork; fork "
             "before the first setup, or start the child with exec (in Python, multiprocessing's spawn method)",
             (int)loaded_by);
    if (lines++ < MAX_FORK_LINES) {
        dprintf(STDERR_FILENO, "level=ERROR msg=\"call failed\" code=%d error=\"%s\"\n", MOONCAKE_INVALID, last_error);
    }
    for (size_t i = 0; keys && results && i < keys->count; i++) {
        results[i] = MOONCAKE_INVALID;
    }
    return MOONCAKE_INVALID;
}

void *call_allocator(const mooncake_get_options *options, size_t index, size_t size) {
    return options->allocate(options->context, index, size);
}

int mooncake_put(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                 const mooncake_put_options *options, int64_t *results) {
    return mooncake_py_put(store, keys, slices, options, 0, results);
}

int mooncake_get(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                 const mooncake_get_options *options, int64_t *results) {
    return mooncake_py_get(store, keys, slices, options, 0, results);
}
