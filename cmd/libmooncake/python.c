/*
 * Entry points for the Python package alone. The two ship together, so these
 * are not in the header and may change. Each converts Python's arguments for a
 * function of mooncake.h or bridge.h.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "bridge.h"

/*
 * The part of CPython's stable ABI that is used. The references are weak, so
 * that building needs no Python headers and a C program needs no Python.
 */
typedef struct PyObject PyObject;
#define PYTHON extern __attribute__((weak))
PYTHON void *PyEval_SaveThread(void);
PYTHON void PyEval_RestoreThread(void *thread);
PYTHON void Py_DecRef(PyObject *object);
PYTHON void PyErr_Clear(void);
PYTHON PyObject *PyErr_NoMemory(void);
PYTHON PyObject *PyObject_CallNoArgs(PyObject *callable);
PYTHON PyObject *PyBytes_FromStringAndSize(const char *bytes, ssize_t size);
PYTHON char *PyBytes_AsString(PyObject *object);
PYTHON int PyByteArray_Resize(PyObject *object, ssize_t size);
PYTHON char *PyByteArray_AsString(PyObject *object);
PYTHON PyObject *PyByteArray_FromStringAndSize(const char *bytes, ssize_t size);
PYTHON int PyBytes_AsStringAndSize(PyObject *object, char **bytes, ssize_t *size);
PYTHON const char *PyUnicode_AsUTF8AndSize(PyObject *object, ssize_t *size);
PYTHON size_t PyLong_AsSize_t(PyObject *number);
PYTHON PyObject *PyErr_Occurred(void);
PYTHON ssize_t PyList_Size(PyObject *list);
PYTHON PyObject *PyList_GetItem(PyObject *list, ssize_t index);
PYTHON int PyList_SetItem(PyObject *list, ssize_t index, PyObject *item);

/* Keys are scattered over the heap, so each is prefetched this many ahead. */
enum { KEYS_AHEAD = 12 };

static const char *text_of(PyObject *key, int encoded, ssize_t *length) {
    char *bytes;
    if (!encoded) {
        return PyUnicode_AsUTF8AndSize(key, length);
    }
    return PyBytes_AsStringAndSize(key, &bytes, length) == 0 ? bytes : NULL;
}

/*
 * Packs a list of str, or of bytes if `encoded`, into a bytearray that starts
 * with their mooncake_strings. Raises for any other item. Called with the GIL.
 */
PyObject *mooncake_py_strings(PyObject *list, int encoded) {
    ssize_t count = PyList_Size(list), total = 0, length;
    for (ssize_t i = 0; i < count; i++, total += length) {
        if (i + KEYS_AHEAD < count) {
            const char *later = (const char *)PyList_GetItem(list, i + KEYS_AHEAD);
            __builtin_prefetch(later), __builtin_prefetch(later + 64), __builtin_prefetch(later + 128);
        }
        if (!text_of(PyList_GetItem(list, i), encoded, &length)) {
            return NULL;
        }
    }
    PyObject *packed = PyByteArray_FromStringAndSize(NULL, sizeof(mooncake_strings) + count * sizeof(size_t) + total);
    if (packed) {
        mooncake_strings *head = (mooncake_strings *)PyByteArray_AsString(packed);
        size_t *lengths = (size_t *)(head + 1);
        char *next = (char *)(lengths + count);
        *head = (mooncake_strings){count, next, lengths};
        for (ssize_t i = 0; i < count; i++, next += length) {
            const char *text = text_of(PyList_GetItem(list, i), encoded, &length);
            memcpy(next, text, lengths[i] = length);
        }
    }
    return packed;
}

/*
 * Lays lists of ints end to end, as words in a bytes object. Raises for any other row or item. It runs
 * no Python code, so the lists cannot change meanwhile. Called with the GIL.
 */
PyObject *mooncake_py_words(PyObject *rows) {
    ssize_t count = PyList_Size(rows), total = 0, length = count;
    for (ssize_t i = 0; i < count && length >= 0; i++) {
        total += length = PyList_Size(PyList_GetItem(rows, i));
    }
    PyObject *packed = length < 0 ? NULL : PyBytes_FromStringAndSize(NULL, total * sizeof(size_t));
    size_t *next = packed ? (size_t *)PyBytes_AsString(packed) : NULL;
    for (ssize_t i = 0; packed && i < count; i++) {
        PyObject *row = PyList_GetItem(rows, i);
        for (ssize_t j = 0, end = PyList_Size(row); j < end; j++) {
            if ((*next++ = PyLong_AsSize_t(PyList_GetItem(row, j))) == (size_t)-1 && PyErr_Occurred()) {
                Py_DecRef(packed);
                return NULL;
            }
        }
    }
    return packed;
}

/* The single-key forms build their arrays here: in Python that would cost more than the call. */

int mooncake_py_put_one(mooncake_store store, const char *key, size_t length, void *address, size_t size,
                        const mooncake_put_options *options, int mode) {
    int64_t result;
    return mooncake_py_put(store, &(mooncake_strings){1, key, &length}, &(mooncake_slices){NULL, &address, &size},
                           options, mode, &result);
}

int64_t mooncake_py_get_one(mooncake_store store, const char *key, size_t length, void *address, size_t size) {
    int64_t result;
    mooncake_py_get(store, &(mooncake_strings){1, key, &length}, &(mooncake_slices){NULL, &address, &size}, NULL, 0,
                    &result);
    return result;
}

int64_t mooncake_py_exists_one(mooncake_store store, const char *key, size_t length) {
    int64_t result;
    mooncake_exists(store, &(mooncake_strings){1, key, &length}, &result);
    return result;
}

/*
 * A larger value is read straight into its Python object. Making one takes the
 * GIL, which a busy thread may keep for 5 ms, so smaller values are read into
 * plain memory and all copied once the GIL is back anyway.
 *
 * This is C because a ctypes callback would swallow a KeyboardInterrupt.
 */
enum { MAX_COPIED_SIZE = 256 << 10 };

struct reading {
    void *thread;          /* the state saved when the GIL was released */
    PyObject *handle_type; /* bytearray or a subclass, or NULL for bytes */
    struct value {
        PyObject *object; /* if NULL, `memory` is from malloc */
        char *memory;
    } *values;
};

/* Gives the value a new object of that size, or none. Needs the GIL. */
static void make_object(struct value *value, PyObject *handle_type, size_t size) {
    PyObject *object = handle_type ? PyObject_CallNoArgs(handle_type) : PyBytes_FromStringAndSize(NULL, size);
    if (object && (!handle_type || PyByteArray_Resize(object, size) == 0)) {
        *value = (struct value){object, handle_type ? PyByteArray_AsString(object) : PyBytes_AsString(object)};
        return;
    }
    PyErr_Clear();
    Py_DecRef(object);
    *value = (struct value){NULL, NULL};
}

static void discard(struct value *value) {
    if (value->object) {
        Py_DecRef(value->object);
    } else {
        free(value->memory);
    }
}

static void *allocate(void *context, size_t index, size_t size) {
    struct reading *reading = context;
    struct value *value = &reading->values[index];
    if (size <= MAX_COPIED_SIZE && !value->object) {
        discard(value);
        return value->memory = malloc(size);
    }
    PyEval_RestoreThread(reading->thread);
    discard(value);
    make_object(value, reading->handle_type, size);
    reading->thread = PyEval_SaveThread();
    return value->memory;
}

/*
 * Replaces each item of `list` whose key can be read with its value. Called
 * with the GIL held. In MODE_HOLDING the values take up local buffer until
 * mooncake_py_release. `handle_type` is the address of the values' type, or NULL
 * for bytes. `results` has room for one result per key.
 */
void mooncake_py_get_values(mooncake_store store, const mooncake_strings *keys, PyObject *list,
                            void *handle_type, int mode, int64_t *results) {
    struct reading reading = {NULL, handle_type, calloc(keys->count + 1, sizeof(struct value))};
    int exhausted = !reading.values;
    if (!exhausted) {
        mooncake_get_options options = MOONCAKE_GET_OPTIONS_INIT;
        options.allocate = allocate;
        options.context = &reading;
        reading.thread = PyEval_SaveThread();
        mooncake_py_get(store, keys, NULL, &options, mode, results);
        PyEval_RestoreThread(reading.thread);

        for (size_t i = 0; i < keys->count; i++) {
            struct value *value = &reading.values[i];
            if (results[i] <= 0) {
                discard(value);
                continue;
            }
            if (!value->object) {
                char *small = value->memory;
                make_object(value, handle_type, results[i]);
                if (value->object) {
                    memcpy(value->memory, small, results[i]);
                }
                free(small);
            }
            if (value->object) {
                PyList_SetItem(list, i, value->object);
            } else {
                exhausted = 1;
            }
        }
    }
    free(reading.values);
    if (exhausted) {
        PyErr_NoMemory();
    }
}

void mooncake_py_get_value(mooncake_store store, const char *key, size_t length, PyObject *list) {
    int64_t result;
    mooncake_py_get_values(store, &(mooncake_strings){1, key, &length}, list, NULL, MODE_COPYING, &result);
}
