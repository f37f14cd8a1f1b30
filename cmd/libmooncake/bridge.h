/* What the library's C and Go files share. None of it is a stable interface. */
#ifndef BRIDGE_H
#define BRIDGE_H

#include <string.h>

/* These are symbolic links in this folder, since Go's build cache notices changes only to files here. */
#include "mooncake.h"
#include "mooncake_engine.h"

/* The bits of compat.Mode. */
enum { MODE_COPYING = 1, MODE_HOLDING = 2, MODE_SKIP_EMPTY = 4 };

/* mooncake_put and mooncake_get, with the modes that only Python asks for. */
int mooncake_py_put(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                    const mooncake_put_options *options, int mode, int64_t *results);
int mooncake_py_get(mooncake_store store, const mooncake_strings *keys, const mooncake_slices *slices,
                    const mooncake_get_options *options, int mode, int64_t *results);

/* Gives back the local buffer that a value read in MODE_HOLDING took up. */
void mooncake_py_release(mooncake_store store, size_t size);

/* Fail a call whose arguments Python could not convert, as the library fails any other. */
int mooncake_py_reject(mooncake_store store, const char *call, const char *reason);
int mooncake_py_engine_reject(mooncake_engine engine, const char *call, const char *reason);

/* memmove for host memory, which fails where that would crash. */
int mooncake_py_engine_copy(mooncake_engine engine, void *to, const void *from, size_t size);

/*
 * Returns a caller's options in this library's layout, so that Go sees no other.
 * `defaults` is the _INIT value, and supplies all fields if `given` is NULL, or
 * those that the caller's older header lacks. Options of a size that no header
 * has had are returned as they are, and Go refuses them.
 *
 * Invariant: a program built with any released header works with this library.
 * So options grow only at their end, by whole words: a field that fitted in the
 * last one's padding would not change the size. See
 * test_options_from_an_older_header_gain_the_defaults and
 * test_options_only_grow_at_their_end.
 */
static inline void *whole_options(void *defaults, const void *given, size_t oldest_size) {
    if (!given) {
        return defaults;
    }
    const size_t word = sizeof(size_t), size = *(const size_t *)given;
    if (size < oldest_size || size >= *(size_t *)defaults || size % word != 0) {
        return (void *)given;
    }
    memcpy((char *)defaults + word, (const char *)given + word, size - word);
    return defaults;
}

/* The numbers are the sizes in the first release, and never change. */
#define WHOLE_PUT_OPTIONS(given) whole_options(&(mooncake_put_options)MOONCAKE_PUT_OPTIONS_INIT, given, 56)
#define WHOLE_GET_OPTIONS(given) whole_options(&(mooncake_get_options)MOONCAKE_GET_OPTIONS_INIT, given, 40)

#pragma GCC visibility push(hidden)

/* Set in a child forked after the library was loaded. Go must not be entered then. */
extern int forked;

/* Fails a call in such a child. Either argument may be NULL. */
int refuse_forked(const mooncake_strings *keys, int64_t *results);

/* Sets what mooncake_last_error returns on this thread. */
void note_error(const char *text, size_t length);

/* Go cannot call through a C function pointer itself. */
void *call_allocator(const mooncake_get_options *options, size_t index, size_t size);

#pragma GCC visibility pop

#endif
