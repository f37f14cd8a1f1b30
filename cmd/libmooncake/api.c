/*
 * The functions of mooncake.h. Each enters Go only if this process still has
 * the runtime's threads: in a forked child a call would hang, or would talk on
 * the parent's sockets.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

const char *mooncake_version(void) { return forked ? NULL : mooncakeGoVersion(); }

mooncake_store mooncake_create(void) { return forked ? 0 : mooncakeGoCreate(0); }

mooncake_store mooncake_create_strict(void) { return forked ? 0 : mooncakeGoCreate(1); }

int mooncake_setup(mooncake_store store, const char *const *settings) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoSetup(store, WAY_JOINING, (char **)settings);
}

int mooncake_setup_local(mooncake_store store, const char *const *settings) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoSetup(store, WAY_EMBEDDING, (char **)settings);
}

int mooncake_setup_beside(mooncake_store store, const char *const *settings) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoSetup(store, WAY_BESIDE, (char **)settings);
}

void mooncake_close(mooncake_store store) {
    if (!forked) {
        mooncakeGoClose(store);
    }
}

int mooncake_name(mooncake_store store, char *name, size_t capacity) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoName(store, name, capacity);
}

int mooncake_masters(mooncake_store store, char *addresses, size_t capacity) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoMasters(store, addresses, capacity);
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

int mooncake_get_ranges(mooncake_store store, const mooncake_strings *keys, const mooncake_range *ranges,
                        int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoGetRanges(store, (void *)keys, (void *)ranges, results);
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

int mooncake_peek(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoPeek(store, (void *)keys, results);
}

int mooncake_sizes(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoSizes(store, (void *)keys, results);
}

int mooncake_replicas(mooncake_store store, const mooncake_strings *keys, mooncake_replica **replicas,
                      int64_t *results) {
    if (replicas) {
        *replicas = NULL;
    }
    return forked ? refuse_forked(keys, results) : mooncakeGoReplicas(store, (void *)keys, replicas, results);
}

int mooncake_remove(mooncake_store store, const mooncake_strings *keys, int force, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoRemove(store, (void *)keys, force, results);
}

int64_t mooncake_remove_all(mooncake_store store, int force) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoRemoveAll(store, force);
}

int64_t mooncake_remove_matching(mooncake_store store, const char *pattern, size_t length, int force) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoRemoveMatching(store, (char *)pattern, length, force);
}

int64_t mooncake_count_leading(mooncake_store store, const mooncake_strings *keys) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoCountLeading(store, (void *)keys);
}

int mooncake_keys(mooncake_store store, const char *prefix, size_t length, mooncake_strings **keys) {
    if (keys) {
        *keys = NULL;
    }
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoKeys(store, (char *)prefix, length, keys);
}

int mooncake_upload_start(mooncake_store store, const mooncake_strings *keys, const size_t *sizes,
                          const mooncake_put_options *options, int64_t *results) {
    return forked ? refuse_forked(keys, results)
                  : mooncakeGoUploadStart(store, (void *)keys, (void *)sizes, (void *)options, results);
}

int mooncake_upload_write(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                          const int64_t *offsets, int64_t *results) {
    return forked ? refuse_forked(keys, results)
                  : mooncakeGoUploadWrite(store, (void *)keys, (void *)slices, (void *)offsets, results);
}

int mooncake_upload_commit(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoUploadCommit(store, (void *)keys, results);
}

int mooncake_upload_abort(mooncake_store store, const mooncake_strings *keys, int64_t *results) {
    return forked ? refuse_forked(keys, results) : mooncakeGoUploadAbort(store, (void *)keys, results);
}

int mooncake_tensor_encode(mooncake_store store, const mooncake_tensor *tensor, void *header) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoTensorEncode(store, (void *)tensor, (uintptr_t)header);
}

int mooncake_tensor_decode(mooncake_store store, const void *value, size_t size, mooncake_tensor *tensor) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoTensorDecode(store, (uintptr_t)value, size, tensor);
}

int mooncake_clear_replicas(mooncake_store store, const mooncake_strings *keys, const char *segment,
                            int64_t *results) {
    return forked ? refuse_forked(keys, results)
                  : mooncakeGoClearReplicas(store, (void *)keys, (char *)segment, results);
}

int mooncake_copy(mooncake_store store, const char *key, size_t length, const mooncake_strings *targets,
                  mooncake_task_id *id) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoCopy(store, (char *)key, length, (void *)targets, id);
}

int mooncake_move(mooncake_store store, const char *key, size_t length, const char *source, const char *target,
                  mooncake_task_id *id) {
    return forked ? refuse_forked(NULL, NULL)
                  : mooncakeGoMove(store, (char *)key, length, (char *)source, (char *)target, id);
}

int mooncake_query_task(mooncake_store store, mooncake_task_id id, mooncake_task **task) {
    if (task) {
        *task = NULL;
    }
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoQueryTask(store, id, task);
}

int mooncake_mount(mooncake_store store, int64_t size, const char *file, int64_t offset, uint64_t *id) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoMount(store, size, (char *)file, offset, id);
}

int mooncake_unmount(mooncake_store store, uint64_t id, int64_t grace_ms) {
    return forked ? refuse_forked(NULL, NULL) : mooncakeGoUnmount(store, id, grace_ms);
}
