/*
 * libmooncake: the C interface to the store. Link with -lmooncake.
 *
 * Threads. Every function may be called from any thread at any time, also
 * while another thread closes the store.
 *
 * Memory. The library keeps no pointer that it is given, and does not touch a
 * buffer after the call that named it has returned. A failed get may have
 * written to its buffers.
 *
 * Errors. A failure is a negative mooncake_code. A call that fails also writes
 * one line with cause and cure to standard error, unless keys were only missing.
 *
 * Batches. A function with a `results` parameter stores one result per key
 * there, even when the whole call fails. It returns 0 if no result is negative,
 * and otherwise the first that is.
 *
 * fork. The library does not work in a child forked after it was loaded. There
 * every call fails at once with MOONCAKE_INVALID, and mooncake_close leaves the
 * parent's store alone. Fork before dlopen, or exec in the child.
 */
#ifndef MOONCAKE_H
#define MOONCAKE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The numbers are Mooncake's. Later releases may add to them. */
enum mooncake_code {
    MOONCAKE_OK = 0,
    MOONCAKE_INTERNAL = -1,       /* setup gave up, or a bug in the library */
    MOONCAKE_NO_SPACE = -200,     /* the pool cannot make room for the value */
    MOONCAKE_INVALID = -600,      /* a bad argument, or a store that is not set up */
    MOONCAKE_NOT_FOUND = -704,
    MOONCAKE_LEASED = -706,       /* read lately, so only a forced removal takes it */
    MOONCAKE_READ_EXPIRED = -707, /* the value went while it was being read */
    MOONCAKE_TRANSFER = -800,     /* the holder of the bytes could not be reached */
    MOONCAKE_CHECKSUM = -801,     /* no replica matched the value's checksum (MC_STORE_CHECKSUM) */
    MOONCAKE_UNAVAILABLE = -900   /* no master answered */
};

/* Names a store. Handles are never reused, and 0 is never one. */
typedef uint64_t mooncake_store;

/* `count` strings of any bytes, laid end to end with no terminators. */
typedef struct {
    size_t count;
    const char *bytes;
    const size_t *lengths;
} mooncake_strings;

/*
 * The memory of a batch. The first key owns the first counts[0] entries of
 * `addresses` and `sizes`, the second key the next counts[1], and so on. If
 * `counts` is NULL, each key owns one.
 */
typedef struct {
    const size_t *counts;
    void *const *addresses;
    const size_t *sizes;
} mooncake_slices;

/* The library's release, such as "0.1.0"; NULL after a fork. */
const char *mooncake_version(void);

/* ---- The life of a store ---- */

/* Returns a new handle for mooncake_setup. Release it with mooncake_close. */
mooncake_store mooncake_create(void);

/*
 * Joins the pool. `settings` holds a name, its value, the next name and so on,
 * and ends with NULL:
 *
 *   local_hostname       required; the host or host:port that peers reach us at
 *   master_server_addr   host:port, or a comma list of them (127.0.0.1:50051)
 *   global_segment_size  memory to add to the pool, such as "4GB", or 0 (16MB)
 *   protocol             tcp or rdma (tcp)
 *   rdma_devices         a comma list; empty to detect them
 *   tenant_id            the key space (default)
 *
 * The MC_* environment variables are read now. If no master answers, the call
 * tries again for about 80 s, unless another thread closes the store.
 */
int mooncake_setup(mooncake_store store, const char *const *settings);

/*
 * Ends the calls in flight, waits for them, takes the store's segment out of
 * the pool and releases the handle. Closing twice does no harm.
 */
void mooncake_close(mooncake_store store);

/*
 * Writes the name of the store's segment, host:port, as snprintf would.
 * Returns its length or a code.
 */
int mooncake_name(mooncake_store store, char *name, size_t capacity);

/* Returns 0 if a master answers. */
int mooncake_ping(mooncake_store store);

/*
 * Announces memory that puts and gets will use, until it is unregistered by
 * the same address. Registered ranges may not overlap.
 */
int mooncake_register(mooncake_store store, void *address, size_t size);
int mooncake_unregister(mooncake_store store, void *address);

/* ---- Put and get ----
 *
 * Options may be NULL. Otherwise start from their _INIT value: its `size` tells
 * a later library which fields the caller knows of.
 */

enum mooncake_put_flag {
    MOONCAKE_HARD_PIN = 1, /* never evicted */
    MOONCAKE_SOFT_PIN = 2  /* evicted last, for a term */
};

typedef struct {
    size_t size;
    int32_t replicas; /* on distinct segments; fewer if fewer fit */
    uint32_t flags;
    int64_t soft_pin_ttl_ms;             /* -1 for the master's default */
    mooncake_strings preferred_segments; /* a hint, by segment name */
    const mooncake_strings *groups;      /* NULL, or one per key; "" is no group */
} mooncake_put_options;

#define MOONCAKE_PUT_OPTIONS_INIT {sizeof(mooncake_put_options), 1, 0, -1, {0, NULL, NULL}, NULL}

/*
 * Stores each key's slices, joined, as its value. A result is 0 once the key
 * has a value; if it had one before, that one stays. Keys and values may not
 * be empty.
 */
int mooncake_put(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                 const mooncake_put_options *options, int64_t *results);

/*
 * Returns `size` bytes for the value of the key at `index`, or NULL to fail
 * that key. It runs on the thread that called mooncake_get, and runs again for
 * an index if the value changes meanwhile. The memory stays the caller's to
 * free, whatever the result. It may not close the store.
 */
typedef void *(*mooncake_allocator)(void *context, size_t index, size_t size);

enum mooncake_get_flag {
    MOONCAKE_IN_SESSION = 1 /* read the value that mooncake_session_start saw */
};

typedef struct {
    size_t size;
    uint64_t flags;
    const int64_t *offsets;      /* if set, where in its value each slice is read from */
    mooncake_allocator allocate; /* if set, used in place of `slices` and `offsets` */
    void *context;               /* passed to `allocate` */
} mooncake_get_options;

#define MOONCAKE_GET_OPTIONS_INIT {sizeof(mooncake_get_options), 0, NULL, NULL, NULL}

/*
 * Fills each key's slices, in order, with its value. They may total more than
 * the value, but not less. A result is the number of bytes read.
 */
int mooncake_get(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                 const mooncake_get_options *options, int64_t *results);

/*
 * A session makes several gets of a key see one value, or fail with
 * MOONCAKE_READ_EXPIRED. A store has at most one session per key. A result is
 * 0 if the session has started, or has ended.
 */
int mooncake_session_start(mooncake_store store, const mooncake_strings *keys, int64_t *results);
int mooncake_session_end(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* ---- Lookup and removal ---- */

/* A result is 1 if the key has a value, and 0 if not. */
int mooncake_exists(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* A result is the size of the key's value. */
int mooncake_sizes(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* A result is 0 if the key was removed. A nonzero `force` overrides leases. */
int mooncake_remove(mooncake_store store, const mooncake_strings *keys, int force, int64_t *results);

/* Removes the tenant's keys, leased ones only by force. Returns how many, or a code. */
int64_t mooncake_remove_all(mooncake_store store, int force);

#ifdef __cplusplus
}
#endif

#endif
