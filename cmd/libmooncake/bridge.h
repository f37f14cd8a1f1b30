/* What the library's C and Go files share. None of it is a stable interface. */
#ifndef BRIDGE_H
#define BRIDGE_H

/* A link in this folder: Go's build cache sees changes to no other headers. */
#include "mooncake.h"

/* The bits of compat.Mode. */
enum { MODE_COPYING = 1, MODE_HOLDING = 2, MODE_SKIP_EMPTY = 4 };

/* The values of compat.Way. */
enum { WAY_JOINING, WAY_EMBEDDING, WAY_BESIDE };

#pragma GCC visibility push(hidden)

/* Set in a child forked after the library was loaded. Go must not be entered then. */
extern int forked;

/* Fails a call in such a child. Either argument may be NULL. */
int refuse_forked(const mooncake_strings *keys, int64_t *results);

/* Sets what mooncake_last_error returns on this thread. */
void note_error(const char *text, size_t length);

/* mooncake_put and mooncake_get, with the modes that only Python asks for. */
int put_in_mode(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                const mooncake_put_options *options, int mode, int64_t *results);
int get_in_mode(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                const mooncake_get_options *options, int mode, int64_t *results);

/* Go cannot call through a C function pointer itself. */
void *call_allocator(const mooncake_get_options *options, size_t index, size_t size);

#pragma GCC visibility pop

#endif
