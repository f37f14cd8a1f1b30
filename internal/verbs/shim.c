//go:build cgo

#include "shim.h"

#if __has_include(<infiniband/verbs.h>) && !defined(MOONCAKE_WITHOUT_VERBS)

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Posting, polling and arming are inline in the header and need no symbol. */
#define SYMBOLS(X) \
	X(fork_init) X(get_device_list) X(free_device_list) X(get_device_name) X(open_device) X(close_device) \
	X(query_device) X(query_port) X(get_async_event) X(ack_async_event) X(alloc_pd) X(dealloc_pd) \
	X(reg_mr_iova2) X(dereg_mr) X(create_comp_channel) X(destroy_comp_channel) X(create_cq) X(destroy_cq) \
	X(get_cq_event) X(ack_cq_events) X(create_qp) X(modify_qp) X(destroy_qp) X(wc_status_str)

static struct {
#define FIELD(name) __typeof__(ibv_##name) *name;
	SYMBOLS(FIELD)
	ssize_t (*query_gid_table)(struct ibv_context *, struct mc_gid *, size_t, uint32_t, size_t);
	struct ibv_mr *(*reg_dmabuf_mr)(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int); /* from rdma-core 34 */
} lib;

struct mc_device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *unused_cq; /* Targets must name one, and never complete anything. */
	int access, pkey_index;
};

struct mc_queue_pair {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_comp_channel *channel;
	int port;
};

bool mc_built(void) { return true; }

const char *mc_load(void) {
	void *handle = dlopen("libibverbs.so.1", RTLD_NOW);
	if (!handle) return "libibverbs.so.1 is not installed";
#define LOAD(name) if (!(lib.name = dlsym(handle, "ibv_" #name))) return "libibverbs lacks ibv_" #name;
	SYMBOLS(LOAD)
	if (!(lib.query_gid_table = dlsym(handle, "_ibv_query_gid_table"))) return "libibverbs is older than rdma-core 32";
	lib.reg_dmabuf_mr = dlsym(handle, "ibv_reg_dmabuf_mr");
	/* Before Linux 5.12 a fork could leave pinned pages with the child. This fails
	 * if the process has registered memory already; that choice was not ours. */
	lib.fork_init();
	return NULL;
}

int mc_list(char (*names)[MC_NAME_SIZE], int room) {
	int count = 0;
	struct ibv_device **list = lib.get_device_list(&count);
	if (!list) return -errno;
	if (count > room) count = room;
	for (int i = 0; i < count; i++) snprintf(names[i], MC_NAME_SIZE, "%s", lib.get_device_name(list[i]));
	lib.free_device_list(list);
	return count;
}

static struct ibv_context *open_by_name(const char *name) {
	struct ibv_device **list = lib.get_device_list(NULL), **found = list;
	if (!list) return NULL;
	while (*found && strcmp(lib.get_device_name(*found), name)) found++;
	struct ibv_context *context = *found ? lib.open_device(*found) : NULL;
	int failure = *found ? errno : ENODEV;
	lib.free_device_list(list);
	errno = failure;
	return context;
}

static bool set_nonblocking(int fd) { return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0; }

struct mc_device *mc_open(const char *name, bool relaxed, int pkey_index, struct mc_limits *limits) {
	struct ibv_device_attr attr;
	struct mc_device *d = calloc(1, sizeof *d);
	if (!d) return NULL;
	/* A kernel or a driver that lacks relaxed ordering ignores the flag. */
	d->access = IBV_ACCESS_LOCAL_WRITE | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
	d->pkey_index = pkey_index;
	if (!(d->context = open_by_name(name)) || (errno = lib.query_device(d->context, &attr)) ||
	    !set_nonblocking(d->context->async_fd) || !(d->pd = lib.alloc_pd(d->context)) ||
	    !(d->unused_cq = lib.create_cq(d->context, 1, NULL, NULL, 0))) {
		int failure = errno;
		mc_close(d);
		errno = failure;
		return NULL;
	}
	*limits = (struct mc_limits){
		.vendor = attr.vendor_id, .region_size = attr.max_mr_size, .ports = attr.phys_port_cnt, .regions = attr.max_mr, .queue_pairs = attr.max_qp,
		.depth = attr.max_qp_wr < attr.max_cqe ? attr.max_qp_wr : attr.max_cqe,
		.reads_out = attr.max_qp_init_rd_atom, .reads_in = attr.max_qp_rd_atom,
	};
	return d;
}

void mc_close(struct mc_device *d) {
	if (d->unused_cq) lib.destroy_cq(d->unused_cq);
	if (d->pd) lib.dealloc_pd(d->pd);
	if (d->context) lib.close_device(d->context);
	free(d);
}

int mc_query_port(struct mc_device *d, int number, struct mc_port *port) {
	struct ibv_port_attr attr = {0};
	/* The exported function fills in only the fields that its first version had. */
	struct verbs_context *extended = verbs_get_ctx_op(d->context, query_port);
	int failure = extended ? extended->query_port(d->context, number, &attr, sizeof attr) : lib.query_port(d->context, number, (void *)&attr);
	*port = (struct mc_port){
		.active = attr.state == IBV_PORT_ACTIVE, .lid = attr.lid, .mtu = 128 << attr.active_mtu,
		.gid_table_size = attr.gid_tbl_len, .max_message = attr.max_msg_sz, .needs_global = attr.flags & IBV_QPF_GRH_REQUIRED,
	};
	return failure;
}

int mc_query_gids(struct mc_device *d, struct mc_gid *gids, int room) {
	return lib.query_gid_table(d->context, gids, room, 0, sizeof *gids);
}

int mc_event_fd(struct mc_device *d) { return d->context->async_fd; }

enum mc_event mc_take_event(struct mc_device *d) {
	struct ibv_async_event event;
	if (lib.get_async_event(d->context, &event)) return errno == EAGAIN || errno == EINTR ? MC_EVENT_NONE : MC_EVENT_FATAL;
	enum ibv_event_type type = event.event_type;
	lib.ack_async_event(&event); /* Destroying a queue pair waits for this. */
	switch (type) {
	case IBV_EVENT_DEVICE_FATAL:
		return MC_EVENT_FATAL;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
		return MC_EVENT_PORT;
	default: /* A broken queue pair shows as a failed completion at its initiator. */
		return MC_EVENT_OTHER;
	}
}

static void *with_key(struct ibv_mr *mr, bool remote, uint32_t *key) {
	if (mr) *key = remote ? mr->rkey : mr->lkey;
	return mr;
}

static int access_for(struct mc_device *d, bool remote) {
	return d->access | (remote ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0);
}

void *mc_register(struct mc_device *d, uint64_t address, uint64_t length, bool remote, uint32_t *key) {
	return with_key(lib.reg_mr_iova2(d->pd, (void *)(uintptr_t)address, length, address, access_for(d, remote)), remote, key);
}

void *mc_register_dma_buf(struct mc_device *d, int fd, uint64_t offset, uint64_t address, uint64_t length, bool remote, uint32_t *key) {
	errno = EOPNOTSUPP;
	return lib.reg_dmabuf_mr ? with_key(lib.reg_dmabuf_mr(d->pd, offset, length, address, fd, access_for(d, remote)), remote, key) : NULL;
}

uint32_t mc_local_key(void *region) { return ((struct ibv_mr *)region)->lkey; }

void mc_deregister(void *region) { lib.dereg_mr(region); }

static bool create(struct mc_device *d, struct mc_queue_pair *p, int depth, bool writable) {
	/* After an error every request completes, signalled or not, so the queue holds them all. */
	if (depth && (!(p->channel = lib.create_comp_channel(d->context)) || !set_nonblocking(p->channel->fd) ||
	              !(p->cq = lib.create_cq(d->context, depth, NULL, p->channel, 0))))
		return false;
	struct ibv_cq *cq = depth ? p->cq : d->unused_cq;
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = depth ? depth : 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
	};
	if (!(p->qp = lib.create_qp(d->pd, &init))) return false;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = p->port, .pkey_index = d->pkey_index,
		.qp_access_flags = (depth ? 0 : IBV_ACCESS_REMOTE_READ) | (writable ? IBV_ACCESS_REMOTE_WRITE : 0),
	};
	return !(errno = lib.modify_qp(p->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

struct mc_queue_pair *mc_create(struct mc_device *d, int port, int depth, bool writable, uint32_t *number) {
	struct mc_queue_pair *p = calloc(1, sizeof *p);
	if (!p) return NULL;
	p->port = port;
	if (!create(d, p, depth, writable)) {
		int failure = errno;
		mc_destroy(p);
		errno = failure;
		return NULL;
	}
	*number = p->qp->qp_num;
	return p;
}

int mc_connect(struct mc_queue_pair *p, const struct mc_path *path) {
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = __builtin_ctz(path->mtu) - 7, /* IBV_MTU_256 is 1. */
		.dest_qp_num = path->remote_number, .rq_psn = path->remote_psn,
		.max_dest_rd_atomic = path->reads_in, .min_rnr_timer = 12,
		.ah_attr = {
			.is_global = path->global, .dlid = path->remote_lid, .sl = path->service_level, .port_num = p->port,
			.grh = {.sgid_index = path->gid_index, .hop_limit = 255, .traffic_class = path->traffic_class},
		},
		.sq_psn = path->psn, .timeout = path->timeout_exponent, .retry_cnt = 7, .max_rd_atomic = path->reads_out,
	};
	memcpy(attr.ah_attr.grh.dgid.raw, path->remote_gid, sizeof path->remote_gid);
	int failure = lib.modify_qp(p->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
	                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	if (failure) return failure;
	attr.qp_state = IBV_QPS_RTS;
	return lib.modify_qp(p->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
	                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

int mc_post(struct mc_queue_pair *p, const struct mc_work *chain, int count, bool write) {
	struct ibv_send_wr requests[MC_MAX_CHAIN], *refused;
	struct ibv_sge pieces[MC_MAX_CHAIN];
	if (count < 1 || count > MC_MAX_CHAIN) return EINVAL;
	for (int i = 0; i < count; i++) {
		bool last = i == count - 1;
		pieces[i] = (struct ibv_sge){.addr = chain[i].local, .length = chain[i].length, .lkey = chain[i].local_key};
		requests[i] = (struct ibv_send_wr){
			.wr_id = last, .next = last ? NULL : &requests[i + 1], .sg_list = &pieces[i], .num_sge = 1,
			.opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, .send_flags = last ? IBV_SEND_SIGNALED : 0,
			.wr.rdma = {.remote_addr = chain[i].remote, .rkey = chain[i].remote_key},
		};
	}
	return ibv_post_send(p->qp, requests, &refused);
}

struct mc_polled mc_poll(struct mc_queue_pair *p) {
	struct ibv_wc done[MC_MAX_CHAIN];
	int count = ibv_poll_cq(p->cq, MC_MAX_CHAIN, done);
	struct mc_polled polled = {.status = count < 0 ? IBV_WC_GENERAL_ERR : 0};
	for (int i = 0; i < count; i++) {
		polled.chains += done[i].wr_id;
		if (!polled.status) polled.status = done[i].status;
	}
	return polled;
}

const char *mc_status_text(int status) { return lib.wc_status_str(status); }

int mc_completion_fd(struct mc_queue_pair *p) { return p->channel->fd; }

int mc_arm(struct mc_queue_pair *p) {
	struct ibv_cq *cq;
	void *unused;
	while (!lib.get_cq_event(p->channel, &cq, &unused)) lib.ack_cq_events(cq, 1);
	return ibv_req_notify_cq(p->cq, 0);
}

void mc_flush(struct mc_queue_pair *p) {
	lib.modify_qp(p->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void mc_destroy(struct mc_queue_pair *p) {
	/* Callers go on to reuse memory that a surviving queue pair could still write. */
	if (p->qp && lib.destroy_qp(p->qp)) mc_flush(p);
	if (p->cq) lib.destroy_cq(p->cq);
	if (p->channel) lib.destroy_comp_channel(p->channel);
	free(p);
}

static int drop_work(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **refused) { return 0; }

struct mc_queue_pair *mc_null_queue_pair(void) {
	static struct ibv_context context = {.ops.post_send = drop_work};
	static struct ibv_qp qp = {.context = &context};
	static struct mc_queue_pair pair = {.qp = &qp};
	return &pair;
}

#endif
