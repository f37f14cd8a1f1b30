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
 * GPUs. The memory that values are put from and read into may be a GPU's. A put
 * waits for the default stream; wait yourself for work on any other, and before a
 * get. A call's copies have finished when it returns. Keys, arrays and options are
 * in host memory.
 *
 * Errors. A failure is a negative mooncake_code. A call that fails also writes
 * one line with cause and cure to standard error, unless keys were only missing.
 * mooncake_last_error returns that text.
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
    MOONCAKE_NO_SEGMENT = -101,   /* no such mount */
    MOONCAKE_NO_SPACE = -200,     /* the pool cannot make room for the value */
    MOONCAKE_INVALID = -600,      /* a bad argument, or a store that is not set up */
    MOONCAKE_NOT_READY = -703,    /* the key has no value yet, only an upload */
    MOONCAKE_NOT_FOUND = -704,
    MOONCAKE_EXISTS = -705,       /* an upload's key has a value or another upload */
    MOONCAKE_LEASED = -706,       /* read lately, so only a forced removal takes it */
    MOONCAKE_READ_EXPIRED = -707, /* the value went while it was being read */
    MOONCAKE_BUSY = -708,         /* a task is copying or moving the value */
    MOONCAKE_TRANSFER = -800,     /* the holder of the bytes could not be reached */
    MOONCAKE_CHECKSUM = -801,     /* no replica matched the value's checksum (MC_STORE_CHECKSUM) */
    MOONCAKE_UNAVAILABLE = -900,  /* no master answered */
    MOONCAKE_NO_TASK = -1400,
    MOONCAKE_TOO_MANY_TASKS = -1401,
    MOONCAKE_OVER_QUOTA = -1700,  /* the tenant is at its quota */
    MOONCAKE_NO_QUOTA = -1701     /* the master enforces quotas, and does not list the tenant */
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

/*
 * The cause and cure of this thread's last failure other than a missing key, or
 * "". The text lasts until the thread's next call.
 */
const char *mooncake_last_error(void);

/* Releases a result that the library allocated. NULL does no harm. */
void mooncake_free(void *result);

/* ---- The life of a store ---- */

/* Returns a new handle for mooncake_setup. Release it with mooncake_close. */
mooncake_store mooncake_create(void);

/*
 * The same, for a caller that handles failures itself. A failed call logs
 * nothing. Setup tries once, and gives MOONCAKE_UNAVAILABLE if no master answers.
 * A key whose holders do not answer gives MOONCAKE_TRANSFER, and is no miss.
 */
mooncake_store mooncake_create_strict(void);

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
 *   enable_ssd_offload, ssd_offload_path
 *                        keep evicted values on disk (false)
 *   enable_client_http_server, client_http_port
 *                        serve /health and /metrics (false, 9300)
 *
 * The MC_* environment variables are read now. If no master answers, the call
 * tries again for about 80 s, unless another thread closes the store.
 */
int mooncake_setup(mooncake_store store, const char *const *settings);

/*
 * Starts a pool of the store's own, with a master in this process that listens
 * on loopback. Its data folder is under $TMPDIR, and goes when the store closes.
 * It takes global_segment_size, and the settings from tenant_id on.
 */
int mooncake_setup_local(mooncake_store store, const char *const *settings);

/*
 * Joins the pool of the mooncake_client at the setting client_server_address,
 * with no segment. Puts prefer that holder's segment.
 */
int mooncake_setup_beside(mooncake_store store, const char *const *settings);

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

/* The same for the masters' addresses that the store joined by, with commas between. */
int mooncake_masters(mooncake_store store, char *addresses, size_t capacity);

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
    MOONCAKE_HARD_PIN = 1,     /* never evicted */
    MOONCAKE_SOFT_PIN = 2,     /* evicted last, for a term */
    MOONCAKE_REPLACE = 4,      /* takes the place of the key's value, leased or not, and inherits its pins */
    MOONCAKE_END_SOFT_PIN = 8, /* inherits no soft pin */
    MOONCAKE_OWN_SEGMENT = 16  /* prefers the store's segment, unless others are named */
};

typedef struct {
    size_t size;
    int32_t replicas; /* on distinct segments; fewer if fewer fit */
    uint32_t flags;
    int64_t soft_pin_ttl_ms;             /* -1 for the master's default */
    mooncake_strings preferred_segments; /* a hint, by segment name */
    const mooncake_strings *groups;      /* NULL, or one per key; "" is no group */
    const char *conversation;            /* NULL, or the name of the one that the values continue; guides eviction */
} mooncake_put_options;

#define MOONCAKE_PUT_OPTIONS_INIT {sizeof(mooncake_put_options), 1, 0, -1, {0, NULL, NULL}, NULL, NULL}

/*
 * Stores each key's slices, joined, as its value. A result is 0 once the key
 * has a value; a readable earlier one stays unless it is to be replaced.
 * Keys and values may not be empty.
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

/* `size` bytes from `offset` in a value, which go to `at` bytes past `buffer`. */
typedef struct {
    void *buffer;
    size_t at, offset, size;
} mooncake_range;

/*
 * Reads one range for each entry of `keys`, which may repeat. Each has a result
 * of its own, yet all ranges of a key come from one value. A range must stay
 * within the registered memory that its `buffer` points into.
 */
int mooncake_get_ranges(mooncake_store store, const mooncake_strings *keys, const mooncake_range *ranges,
                        int64_t *results);

/*
 * A session makes several gets of a key see one value, or fail with
 * MOONCAKE_READ_EXPIRED. A store has at most one session per key. A result is
 * 0 if the session has started, or has ended.
 */
int mooncake_session_start(mooncake_store store, const mooncake_strings *keys, int64_t *results);
int mooncake_session_end(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* ---- Uploads ----
 *
 * An upload is a put in steps. Start reserves `sizes[i]` bytes for each key.
 * Write puts each slice at its offset, and its result is the bytes written.
 * Commit stores the value, with zeros wherever nothing was written. Commit and
 * abort end an upload whatever their result; it fails if it lasts ten minutes.
 */
int mooncake_upload_start(mooncake_store store, const mooncake_strings *keys, const size_t *sizes,
                          const mooncake_put_options *options, int64_t *results);
int mooncake_upload_write(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                          const int64_t *offsets, int64_t *results);
int mooncake_upload_commit(mooncake_store store, const mooncake_strings *keys, int64_t *results);
int mooncake_upload_abort(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* ---- Tensors ----
 *
 * A stored tensor is a header, then its items in row-major order. Put the two
 * as slices of one key.
 */

enum { MOONCAKE_TENSOR_HEADER_SIZE = 304, MOONCAKE_MAX_DIMS = 8 };

enum mooncake_dtype {
    MOONCAKE_FLOAT32, MOONCAKE_FLOAT64, MOONCAKE_INT8, MOONCAKE_UINT8, MOONCAKE_INT16, MOONCAKE_UINT16,
    MOONCAKE_INT32, MOONCAKE_UINT32, MOONCAKE_INT64, MOONCAKE_UINT64, MOONCAKE_BOOL, MOONCAKE_FLOAT16,
    MOONCAKE_BFLOAT16, MOONCAKE_FLOAT8_E4M3, MOONCAKE_FLOAT8_E5M2
};

typedef struct {
    int32_t dtype, dims;
    int64_t shape[MOONCAKE_MAX_DIMS];
    int32_t shards, rank, split_dim; /* if shards > 1, it is that one of so many equal parts */
    int32_t gpu;                     /* from decode: the GPU that it lies on, or -1 */
} mooncake_tensor;

/* Writes a tensor's header to host memory. */
int mooncake_tensor_encode(mooncake_store store, const mooncake_tensor *tensor, void *header);

/* Describes a whole value. It fails unless that is a header and exactly the items that it names. */
int mooncake_tensor_decode(mooncake_store store, const void *value, size_t size, mooncake_tensor *tensor);

/* ---- Lookup and removal ---- */

/* A result is 1 if the key has a value, and 0 if not. */
int mooncake_exists(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* The same without a lease. Nor does eviction count it as a use. */
int mooncake_peek(mooncake_store store, const mooncake_strings *keys, int64_t *results);

/* Returns how many keys have a value before the first that has none, or a code. */
int64_t mooncake_count_leading(mooncake_store store, const mooncake_strings *keys);

/* How many leading keys a host has: in memory or on disk, and in each alone. */
typedef struct {
    const char *host; /* NULL ends a list */
    int64_t blocks, memory, disk;
} mooncake_host_prefix;

/*
 * mooncake_count_leading without a lease. `*hosts` gets those that have the
 * first key, most blocks first, for mooncake_free.
 */
int64_t mooncake_query_prefix(mooncake_store store, const mooncake_strings *keys, mooncake_host_prefix **hosts);

/* Gives stored values a soft pin for a term from now, or with 0 ends theirs. A result is 0 if that was done. */
int mooncake_pin(mooncake_store store, const mooncake_strings *keys, int64_t term_ms, int64_t *results);

/* `*keys` gets the tenant's keys that start with `prefix`, sorted, for mooncake_free. */
int mooncake_keys(mooncake_store store, const char *prefix, size_t length, mooncake_strings **keys);

/* A result is the size of the key's value. */
int mooncake_sizes(mooncake_store store, const mooncake_strings *keys, int64_t *results);

typedef struct {
    int64_t size;
    int64_t offset;      /* where it starts in the segment, or -1 if it is on that holder's disk */
    const char *segment; /* the first, if it crosses several */
} mooncake_replica;

/*
 * A result is the number of the key's replicas. `*replicas` gets them all, key
 * after key, for mooncake_free; or NULL if the call fails as a whole.
 */
int mooncake_replicas(mooncake_store store, const mooncake_strings *keys, mooncake_replica **replicas,
                      int64_t *results);

/* A result is 0 if the key was removed. A nonzero `force` overrides leases. */
int mooncake_remove(mooncake_store store, const mooncake_strings *keys, int force, int64_t *results);

/* Removes the tenant's keys, leased ones only by force. Returns how many, or a code. */
int64_t mooncake_remove_all(mooncake_store store, int force);

/* The same for the keys in which a regular expression, in RE2's syntax, finds a match. */
int64_t mooncake_remove_matching(mooncake_store store, const char *pattern, size_t length, int force);

/* ---- Replicas and segments ---- */

/*
 * Removes each key's replica on the named segment, or all of them if that is
 * NULL or "". It takes only unleased values that this store put.
 */
int mooncake_clear_replicas(mooncake_store store, const mooncake_strings *keys, const char *segment,
                            int64_t *results);

typedef struct {
    uint64_t first, second;
} mooncake_task_id;

enum mooncake_task_status { MOONCAKE_TASK_PENDING, MOONCAKE_TASK_RUNNING, MOONCAKE_TASK_FAILED, MOONCAKE_TASK_DONE };

typedef struct {
    int32_t is_move, status;
    int64_t created_ms, updated_ms; /* since 1970 */
    const char *holder;             /* the first target */
    const char *message;            /* why it failed */
} mooncake_task;

/* Start a task that copies a value to the named segments, or moves one replica. */
int mooncake_copy(mooncake_store store, const char *key, size_t length, const mooncake_strings *targets,
                  mooncake_task_id *id);
int mooncake_move(mooncake_store store, const char *key, size_t length, const char *source, const char *target,
                  mooncake_task_id *id);

/* `*task` gets a task's state, for mooncake_free. A change of leader ends all tasks. */
int mooncake_query_task(mooncake_store store, mooncake_task_id id, mooncake_task **task);

/*
 * Adds a segment under the store's name: new memory if `file` is NULL, and else
 * the bytes of that file from `offset` on, which are overwritten.
 */
int mooncake_mount(mooncake_store store, int64_t size, const char *file, int64_t offset, uint64_t *id);

/* Moves the segment's values away for up to `grace_ms`, and then frees it. */
int mooncake_unmount(mooncake_store store, uint64_t id, int64_t grace_ms);

#ifdef __cplusplus
}
#endif

#endif
