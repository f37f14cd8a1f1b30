/* The functions of mooncake_engine.h. As in api.c, none enters Go in a forked child. */
#include "_cgo_export.h"

static int refuse(void) {
    refuse_forked(NULL, NULL);
    return MOONCAKE_ENGINE_FAILED;
}

mooncake_engine mooncake_engine_open(const char *name, const char *metadata, const char *protocol,
                                     const char *devices) {
    return forked ? (refuse(), 0)
                  : mooncakeGoEngineOpen((char *)name, (char *)metadata, (char *)protocol, (char *)devices);
}

void mooncake_engine_close(mooncake_engine engine) {
    if (!forked) {
        mooncakeGoEngineClose(engine);
    }
}

int mooncake_engine_port(mooncake_engine engine) { return forked ? refuse() : mooncakeGoEnginePort(engine); }

int mooncake_engine_register(mooncake_engine engine, size_t count, void *const *addresses, const size_t *sizes) {
    return forked ? refuse() : mooncakeGoEngineRegister(engine, count, (void *)addresses, (void *)sizes);
}

int mooncake_engine_unregister(mooncake_engine engine, size_t count, void *const *addresses) {
    return forked ? refuse() : mooncakeGoEngineUnregister(engine, count, (void *)addresses);
}

void *mooncake_engine_allocate(mooncake_engine engine, size_t size) {
    return forked ? (refuse(), NULL) : (void *)mooncakeGoEngineAllocate(engine, size);
}

int mooncake_engine_free(mooncake_engine engine, void *address) {
    return forked ? refuse() : mooncakeGoEngineFree(engine, (uintptr_t)address);
}

int mooncake_engine_transfer(mooncake_engine engine, int op, const char *peer, size_t count, void *const *local,
                             const uint64_t *remote, const size_t *sizes) {
    return forked ? refuse()
                  : mooncakeGoEngineTransfer(engine, op, (char *)peer, count, (void *)local, (void *)remote,
                                             (void *)sizes);
}

uint64_t mooncake_engine_submit(mooncake_engine engine, int op, const char *peer, size_t count, void *const *local,
                                const uint64_t *remote, const size_t *sizes) {
    return forked ? (refuse(), 0)
                  : mooncakeGoEngineSubmit(engine, op, (char *)peer, count, (void *)local, (void *)remote,
                                           (void *)sizes);
}

int mooncake_engine_result(mooncake_engine engine, uint64_t id, int wait) {
    return forked ? refuse() : mooncakeGoEngineResult(engine, id, wait);
}

int mooncake_engine_probe(mooncake_engine engine, const char *peer, uint64_t *first_buffer) {
    return forked ? refuse() : mooncakeGoEngineProbe(engine, (char *)peer, first_buffer);
}

/* These two are for the Python package alone. */

/* memmove for host memory, which fails where that would crash. */
int mooncake_py_engine_copy(mooncake_engine engine, void *to, const void *from, size_t size) {
    return forked ? refuse() : mooncakeGoEngineCopy(engine, (uintptr_t)to, (uintptr_t)from, size);
}

/* Fails a call whose arguments Python could not convert. */
int mooncake_py_engine_reject(mooncake_engine engine, char *call, char *reason) {
    return forked ? refuse() : mooncakeGoEngineReject(engine, call, reason);
}
