/*
 * libmooncake's transfer engine: bytes between this process and the buffers
 * that peers have registered, with no store involved. Link with -lmooncake.
 *
 * What mooncake.h says of threads, log lines and fork holds here too. After a
 * fork, calls give MOONCAKE_ENGINE_FAILED, or 0 where that is their failure.
 * The log gives the cause of a failure; mooncake_last_error does not.
 *
 * Memory. Buffers may be the host's or a GPU's, at either end. The
 * library does not touch a transfer's local side once it has reported the result.
 */
#ifndef MOONCAKE_ENGINE_H
#define MOONCAKE_ENGINE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The negative numbers are Mooncake's. Later releases may add to them. */
enum mooncake_engine_code {
    MOONCAKE_ENGINE_OK = 0,
    MOONCAKE_ENGINE_PENDING = 1,
    MOONCAKE_ENGINE_FAILED = -1,
    MOONCAKE_ENGINE_TIMED_OUT = -2,
    MOONCAKE_ENGINE_NOT_REGISTERED = -3, /* no registered buffer starts there */
    MOONCAKE_ENGINE_OVERLAP = -7,
    MOONCAKE_ENGINE_UNREACHABLE = -102 /* from a probe */
};

enum mooncake_engine_op { MOONCAKE_ENGINE_READ = 0, MOONCAKE_ENGINE_WRITE = 1 };

/* Names an engine. Handles are never reused, and 0 is never one. */
typedef uint64_t mooncake_engine;

/*
 * Starts an engine, or returns 0. `metadata` is "P2PHANDSHAKE" or the URL of an
 * HTTP metadata service. `devices` is a comma list of RDMA devices; NULL or ""
 * means all.
 */
mooncake_engine mooncake_engine_open(const char *name, const char *metadata, const char *protocol,
                                     const char *devices);

/* Ends the transfers in progress, cuts peers off, and frees what was allocated. */
void mooncake_engine_close(mooncake_engine engine);

/* The port that the engine listens on, or a code. */
int mooncake_engine_port(mooncake_engine engine);

/* Lets peers read and write the buffers: all of them, or after a failure none. */
int mooncake_engine_register(mooncake_engine engine, size_t count, void *const *addresses, const size_t *sizes);

/*
 * Once this returns, no peer touches the buffers that start at the addresses.
 * It goes on past an unknown one, and returns the first failure.
 */
int mooncake_engine_unregister(mooncake_engine engine, size_t count, void *const *addresses);

/* Returns registered host memory, or NULL. Only mooncake_engine_free and close free it. */
void *mooncake_engine_allocate(mooncake_engine engine, size_t size);
int mooncake_engine_free(mooncake_engine engine, void *address);

/*
 * Moves sizes[i] bytes between local[i] and the peer's address remote[i], for
 * `count` pieces. After a failure any of the bytes may have moved.
 */
int mooncake_engine_transfer(mooncake_engine engine, int op, const char *peer, size_t count, void *const *local,
                             const uint64_t *remote, const size_t *sizes);

/*
 * Starts that transfer, and returns its id or 0. The arrays are copied. The
 * local memory is in use until mooncake_engine_result has given the result.
 */
uint64_t mooncake_engine_submit(mooncake_engine engine, int op, const char *peer, size_t count, void *const *local,
                                const uint64_t *remote, const size_t *sizes);

/*
 * Returns a transfer's result and forgets its id. If it has not ended, this
 * waits, or without `wait` returns MOONCAKE_ENGINE_PENDING.
 */
int mooncake_engine_result(mooncake_engine engine, uint64_t id, int wait);

/*
 * Checks that a peer answers. Unless `first_buffer` is NULL, it is set to the
 * address of the peer's oldest buffer, or 0.
 */
int mooncake_engine_probe(mooncake_engine engine, const char *peer, uint64_t *first_buffer);

#ifdef __cplusplus
}
#endif

#endif
