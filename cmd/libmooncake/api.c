/*
 * The functions of mooncake.h. Each enters Go only if this process still has
 * the runtime's threads: in a forked child a call would hang, or would talk on
 * the parent's sockets.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "_cgo_export.h"

/* How often a forked child is told why its calls fail. */
enum { MAX_FORK_LINES = 20 };

int forked;
static pid_t loaded_by;

static void note_fork(void) { forked = 1; }

__attribute__((constructor)) static void watch_forks(void) {
    loaded_by = getpid();
    pthread_atfork(NULL, NULL, note_fork);
}

int refuse_forked(const mooncake_strings *keys, int64_t *results) {
    static atomic_ulong lines;
    if (lines++ < MAX_FORK_LINES) {
        dprintf(STDERR_FILENO,
                "level=ERROR msg=\"call failed\" code=%d error=\"this process was forked after process %d "
                "loaded libmooncake, which does not survive a fork; fork before the first setup, or start "
                "the child with exec (in Python, multiprocessing's spawn method)\"\n",
                MOONCAKE_INVALID, (int)loaded_by);
    }
    for (size_t i = 0; keys && results && i < keys->count; i++) {
        results[i] = MOONCAKE_INVALID;
    }
    return MOONCAKE_INVALID;
}

void *call_allocator(const mooncake_get_options *options, size_t index, size_t size) {
    return options->allocate(options->context, index, size);
}

const char *mooncake_version(void) { return forked ? NULL : mooncakeGoVersion(); }

mooncake_store mooncake_create(void) { return forked ? 0 : mooncakeGoCreate(); }

int mooncake_setup(mooncake_store store, const char *const *settings) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoSetup(store, (char **)settings);
}

void mooncake_close(mooncake_store store) {
    if (!forked) {
        mooncakeGoClose(store);
    }
}

int mooncake_name(mooncake_store store, char *name, size_t capacity) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoName(store, name, capacity);
}

int mooncake_ping(mooncake_store store) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoPing(store);
}

int mooncake_register(mooncake_store store, void *address, size_t size) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoRegister(store, (uintptr_t)address, size);
}

int mooncake_unregister(mooncake_store store, void *address) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoUnregister(store, (uintptr_t)address);
}

int put_in_mode(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                const mooncake_put_options *options, int mode, int64_t *results) {
    return forked ? refuse_forked(keys, results)
                  : mooncakeGoPut(store, (void *)keys, (void *)slices, (void *)options, mode, results);
}

int mooncake_put(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                 const mooncake_put_options *options, int64_t *results) {
    return put_in_mode(store, keys, slices, options, 0, results);
}

int get_in_mode(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                const mooncake_get_options *options, int mode, int64_t *results) {
    return forked ? refuse_forked(keys, results)
                  : mooncakeGoGet(store, (void *)keys, (void *)slices, (void *)options, mode, results);
}

int mooncake_get(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                 const mooncake_get_options *options, int64_t *results) {
    return get_in_mode(store, keys, slices, options, 0, results);
}

int mooncake_session_start(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoSessionStart(store, (void *)keys, results);
}

int mooncake_session_end(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoSessionEnd(store, (void *)keys, results);
}

int mooncake_exists(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoExists(store, (void *)keys, results);
}

int mooncake_sizes(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoSizes(store, (void *)keys, results);
}

int mooncake_remove(mooncake_store store, const mooncake_strings *keys, int force, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoRemove(store, (void *)keys, force, results);
}

int64_t mooncake_remove_all(mooncake_store store, int force) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoRemoveAll(store, force);
}
