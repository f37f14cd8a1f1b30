/* Calls the library wrongly in every way that it can notice. Each call must give a code. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <mooncake.h>

static int refusals;
#define REFUSED(call) (assert((call) == MOONCAKE_INVALID), refusals++)

static void *no_memory(void *context, size_t index, size_t size) {
    (void)context, (void)index, (void)size;
    return NULL;
}

int main(int argc, char **argv) {
    assert(argc == 2);
    const char *settings[] = {"local_hostname", "127.0.0.1", "master_server_addr", argv[1], NULL};
    char value[8] = "value";
    const mooncake_strings key = {1, "key", (size_t[]){3}};
    const mooncake_slices slice = {NULL, (void *[]){value}, (size_t[]){sizeof value}};
    int64_t result = 0;

    mooncake_store store = mooncake_create();
    REFUSED(mooncake_put(store, &key, &slice, NULL, &result));
    assert(result == MOONCAKE_INVALID);
    REFUSED(mooncake_setup(store, NULL));
    REFUSED(mooncake_setup(store, (const char *[]){"local_hostname", NULL}));
    REFUSED(mooncake_setup(store + 1, settings));
    assert(mooncake_setup(store, settings) == 0);
    REFUSED(mooncake_setup(store, settings));
    assert(mooncake_put(store, &key, &slice, NULL, &result) == 0 && result == 0);

    REFUSED(mooncake_put(store, NULL, &slice, NULL, &result));
    REFUSED(mooncake_put(store, &key, NULL, NULL, &result));
    REFUSED(mooncake_put(store, &key, &slice, NULL, NULL));
    REFUSED(mooncake_exists(store, &(mooncake_strings){1, NULL, key.lengths}, &result));
    REFUSED(mooncake_exists(store, &(mooncake_strings){1, "key", NULL}, &result));
    REFUSED(mooncake_exists(store, &(mooncake_strings){1, "key", (size_t[]){SIZE_MAX}}, &result));
    REFUSED(mooncake_exists(store, &(mooncake_strings){SIZE_MAX, "key", key.lengths}, &result));
    REFUSED(mooncake_get(store, &key, &(mooncake_slices){NULL, NULL, slice.sizes}, NULL, &result));
    REFUSED(mooncake_get(store, &key, &(mooncake_slices){(size_t[]){SIZE_MAX}, slice.addresses, slice.sizes}, NULL,
                         &result));

    mooncake_put_options put = MOONCAKE_PUT_OPTIONS_INIT;
    put.flags = 1 << 20;
    REFUSED(mooncake_put(store, &key, &slice, &put, &result));
    REFUSED(mooncake_put(store, &key, &slice, &(mooncake_put_options){0}, &result));
    put.flags = 0, put.size = sizeof put + 8;
    REFUSED(mooncake_put(store, &key, &slice, &put, &result));
    REFUSED(mooncake_get(store, &key, &slice, &(mooncake_get_options){0}, &result));
    REFUSED(mooncake_get(store, &key, &slice, &(mooncake_get_options){sizeof(mooncake_get_options), 2, 0, 0, 0}, &result));
    mooncake_get_options get = MOONCAKE_GET_OPTIONS_INIT;
    get.offsets = (int64_t[]){-1};
    REFUSED(mooncake_get(store, &key, &slice, &get, &result));
    get.allocate = no_memory;
    REFUSED(mooncake_get(store, &key, NULL, &get, &result));

    mooncake_task_id task;
    mooncake_tensor tensor = {MOONCAKE_UINT8, 1, {8}, 2, 2, 0, 0};
    char header[MOONCAKE_TENSOR_HEADER_SIZE];
    REFUSED(mooncake_get_ranges(store, &key, NULL, &result));
    REFUSED(mooncake_upload_start(store, &key, NULL, NULL, &result));
    REFUSED(mooncake_upload_write(store, &key, &slice, NULL, &result));
    REFUSED(mooncake_replicas(store, &key, NULL, &result));
    REFUSED(mooncake_count_leading(store, NULL));
    REFUSED(mooncake_keys(store, "", 0, NULL));
    REFUSED(mooncake_remove_matching(store, NULL, 1, 1));
    REFUSED(mooncake_copy(store, "key", 3, NULL, &task));
    REFUSED(mooncake_move(store, "key", 3, NULL, NULL, &task));
    REFUSED(mooncake_query_task(store, task, NULL));
    REFUSED(mooncake_mount(store, 1 << 20, NULL, 0, NULL));
    REFUSED(mooncake_unmount(store, 1, -1));
    REFUSED(mooncake_tensor_decode(store, NULL, sizeof header, &tensor));
    REFUSED(mooncake_tensor_encode(store, NULL, header));
    REFUSED(mooncake_tensor_encode(store, &tensor, header));
    assert(strstr(mooncake_last_error(), "shard 2 of 2"));

    char name[4];
    REFUSED(mooncake_name(store, NULL, 4));
    assert(mooncake_name(store, name, sizeof name) == mooncake_name(store, NULL, 0) && strcmp(name, "127") == 0);

    if (fork() == 0) {
        mooncake_close(store);
        _exit(mooncake_sizes(store, &key, &result) == MOONCAKE_INVALID && result == MOONCAKE_INVALID ? 0 : 1);
    }
    int status;
    assert(wait(&status) > 0 && status == 0);
    refusals++;
    assert(mooncake_sizes(store, &key, &result) == 0 && result == sizeof value);

    mooncake_close(store);
    mooncake_close(store);
    REFUSED(mooncake_ping(store));
    printf("%d %s\n", refusals, mooncake_version());
    return 0;
}
