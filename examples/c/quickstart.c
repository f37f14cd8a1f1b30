/*
 * Stores a value from two slices, then reads it back whole and in part.
 *
 *   cc -Iinclude examples/c/quickstart.c -Lbuild/lib -lmooncake -o build/quickstart
 *   LD_LIBRARY_PATH=build/lib build/quickstart 127.0.0.1:50051
 */
#include <stdio.h>
#include <stdlib.h>

#include <mooncake.h>

/* The library has already written the cause to standard error. */
static void check(int code, const char *step) {
    if (code < 0) {
        fprintf(stderr, "%s gave %d\n", step, code);
        exit(1);
    }
}

static void *allocate(void *context, size_t index, size_t size) {
    char **values = context;
    free(values[index]);
    return values[index] = malloc(size);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MASTER_HOST:PORT\n", argv[0]);
        return 2;
    }
    const char *settings[] = {
        "local_hostname", "127.0.0.1",
        "master_server_addr", argv[1],
        "global_segment_size", "64MB",
        NULL,
    };
    mooncake_store store = mooncake_create();
    check(mooncake_setup(store, settings), "setup");

    const mooncake_strings key = {1, "greeting", (size_t[]){8}};
    int64_t result;

    char first[] = "hello, ", second[] = "world";
    mooncake_slices parts = {(size_t[]){2}, (void *[]){first, second}, (size_t[]){7, 5}};
    mooncake_put_options put = MOONCAKE_PUT_OPTIONS_INIT;
    put.flags = MOONCAKE_HARD_PIN;
    check(mooncake_put(store, &key, &parts, &put, &result), "put");

    /* A value of unknown size. */
    char *value = NULL;
    mooncake_get_options whole = MOONCAKE_GET_OPTIONS_INIT;
    whole.allocate = allocate;
    whole.context = &value;
    check(mooncake_get(store, &key, NULL, &whole, &result), "get");
    printf("whole: %.*s\n", (int)result, value);
    free(value);

    /* Five bytes from offset 7, into memory of our own. */
    char word[5];
    mooncake_slices into = {NULL, (void *[]){word}, (size_t[]){sizeof word}};
    mooncake_get_options ranged = MOONCAKE_GET_OPTIONS_INIT;
    ranged.offsets = (int64_t[]){7};
    check(mooncake_get(store, &key, &into, &ranged, &result), "ranged get");
    printf("range: %.*s\n", (int)result, word);

    check(mooncake_remove(store, &key, 1, &result), "remove");
    check(mooncake_exists(store, &key, &result), "exists");
    printf("exists after removal: %d\n", (int)result);

    mooncake_close(store);
    return 0;
}
