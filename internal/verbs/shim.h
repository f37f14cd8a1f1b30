/* libibverbs behind types of our own, so that the Go side compiles without its
 * headers. Functions that return int give 0 or an errno; those that return a
 * pointer give NULL and set errno. */
#ifndef MOONCAKE_VERBS_SHIM_H
#define MOONCAKE_VERBS_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MC_MAX_CHAIN 32
#define MC_NAME_SIZE 64

struct mc_device;
struct mc_queue_pair;

struct mc_limits {
	uint64_t region_size;
	uint32_t vendor;
	int ports, regions, queue_pairs, depth, reads_out, reads_in;
};

struct mc_port {
	bool active, needs_global;
	uint16_t lid;
	int mtu, gid_table_size;
	uint32_t max_message;
};

/* The layout of struct ibv_gid_entry, which older headers lack. */
struct mc_gid {
	_Alignas(8) uint8_t value[16];
	uint32_t index, port, kind, ifindex;
};

struct mc_path {
	bool global;
	uint8_t remote_gid[16];
	uint16_t remote_lid;
	uint32_t remote_number, psn, remote_psn;
	int gid_index, mtu, reads_out, reads_in, traffic_class, service_level, timeout_exponent;
};

struct mc_work {
	uint64_t local, remote;
	uint32_t length, local_key, remote_key, padding;
};

/* status is that of the first failed completion, or 0. */
struct mc_polled {
	int chains, status;
};

bool mc_built(void);
/* Returns NULL, or why the library cannot be used. */
const char *mc_load(void);
/* Returns how many names it wrote, or a negative errno. */
int mc_list(char (*names)[MC_NAME_SIZE], int room);

struct mc_device *mc_open(const char *name, bool relaxed, int pkey_index, struct mc_limits *limits);
void mc_close(struct mc_device *device);
int mc_query_port(struct mc_device *device, int number, struct mc_port *port);
/* Returns how many GIDs of all ports it wrote, or a negative errno. */
int mc_query_gids(struct mc_device *device, struct mc_gid *gids, int room);

enum mc_event { MC_EVENT_NONE, MC_EVENT_OTHER, MC_EVENT_PORT, MC_EVENT_FATAL };
int mc_event_fd(struct mc_device *device);
enum mc_event mc_take_event(struct mc_device *device);

void *mc_register(struct mc_device *device, uint64_t address, uint64_t length, bool remote, uint32_t *key);
void *mc_register_dma_buf(struct mc_device *device, int fd, uint64_t offset, uint64_t address, uint64_t length, bool remote, uint32_t *key);
uint32_t mc_local_key(void *region);
void mc_deregister(void *region);

/* A depth of 0 makes a target, which has no completion channel. */
struct mc_queue_pair *mc_create(struct mc_device *device, int port, int depth, bool writable, uint32_t *number);
int mc_connect(struct mc_queue_pair *pair, const struct mc_path *path);
int mc_post(struct mc_queue_pair *pair, const struct mc_work *chain, int count, bool write);
struct mc_polled mc_poll(struct mc_queue_pair *pair);
const char *mc_status_text(int status);
int mc_completion_fd(struct mc_queue_pair *pair);
/* Drops past completion events, and asks for one more. */
int mc_arm(struct mc_queue_pair *pair);
/* Makes all posted work complete, with an error if it had not yet. */
void mc_flush(struct mc_queue_pair *pair);
void mc_destroy(struct mc_queue_pair *pair);

/* A queue pair whose provider drops all work, to time mc_post alone. */
struct mc_queue_pair *mc_null_queue_pair(void);

#endif
