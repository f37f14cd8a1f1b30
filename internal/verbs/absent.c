//go:build cgo

/* What stands in for shim.c without the headers. Only mc_built is ever called. */
#include "shim.h"

#if !__has_include(<infiniband/verbs.h>) || defined(MOONCAKE_WITHOUT_VERBS)

#warning "<infiniband/verbs.h> is missing: THIS BUILD WILL HAVE NO RDMA. Install libibverbs-dev or rdma-core-devel and run make again."

#include <stdlib.h>

bool mc_built(void) { return false; }
const char *mc_load(void) { abort(); }
int mc_list(char (*names)[MC_NAME_SIZE], int room) { abort(); }
struct mc_device *mc_open(const char *name, bool relaxed, int pkey_index, struct mc_limits *limits) { abort(); }
void mc_close(struct mc_device *d) { abort(); }
int mc_query_port(struct mc_device *d, int number, struct mc_port *port) { abort(); }
int mc_query_gids(struct mc_device *d, struct mc_gid *gids, int room) { abort(); }
int mc_event_fd(struct mc_device *d) { abort(); }
enum mc_event mc_take_event(struct mc_device *d) { abort(); }
void *mc_register(struct mc_device *d, uint64_t address, uint64_t length, bool remote, uint32_t *key) { abort(); }
void *mc_register_dma_buf(struct mc_device *d, int fd, uint64_t offset, uint64_t address, uint64_t length, bool remote, uint32_t *key) { abort(); }
uint32_t mc_local_key(void *region) { abort(); }
void mc_deregister(void *region) { abort(); }
struct mc_queue_pair *mc_create(struct mc_device *d, int port, int depth, bool writable, uint32_t *number) { abort(); }
int mc_connect(struct mc_queue_pair *p, const struct mc_path *path) { abort(); }
int mc_post(struct mc_queue_pair *p, const struct mc_work *chain, int count, bool write) { abort(); }
struct mc_polled mc_poll(struct mc_queue_pair *p) { abort(); }
const char *mc_status_text(int status) { abort(); }
int mc_completion_fd(struct mc_queue_pair *p) { abort(); }
int mc_arm(struct mc_queue_pair *p) { abort(); }
void mc_flush(struct mc_queue_pair *p) { abort(); }
void mc_destroy(struct mc_queue_pair *p) { abort(); }
struct mc_queue_pair *mc_null_queue_pair(void) { abort(); }

#endif
