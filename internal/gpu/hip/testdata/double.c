/* A libamdhip64 for tests, with two devices that share one allocation. The CPU cannot touch
 * the allocation at its address, and a copy happens only when its stream is waited for. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, MAX_COPIES = 4096, OFFSET_IN_DMA_BUF = 8192 };

static int started, owner;
static char *address, *contents;
static size_t size;
static __thread int current, last_error;

struct stream {
	int count;
	struct { char *to, *from; size_t length; } copies[MAX_COPIES];
};

static int fail(int error) { return last_error = error; }
static int on_device(char *p) { return p >= address && p < address + size; }
static char *backing(char *p) { return on_device(p) ? contents + (p - address) : p; }

/* The calls that begin and end our work on a thread check that the thread was left as it was. */
static void check_thread(void) {
	if (last_error || current) abort();
}

int hsa_system_get_info(int attribute, void *value) { return started ? 0 : 0x100b; }

int hsa_amd_portable_export_dmabuf(char *p, size_t length, int *fd, uint64_t *offset) {
	if (!on_device(p) || !on_device(p + length - 1)) return 0x1003;
	*fd = memfd_create("dmabuf", 0), *offset = OFFSET_IN_DMA_BUF + (p - address);
	return 0;
}

int hipGetLastError(void) {
	int error = last_error;
	last_error = 0;
	return error;
}

const char *hipGetErrorString(int error) { return error == INVALID_DEVICE ? "invalid device ordinal" : "invalid argument"; }

int hipRuntimeGetVersion(int *version) {
	check_thread();
	started = 1, *version = MAJOR * 10000000;
	return 0;
}

int hipPointerGetAttributes(int *attributes, char *p) {
	if (MAJOR < 6 && !on_device(p)) return fail(INVALID_VALUE);
	/* From version 6 on, 1 is host memory that is pinned. */
	attributes[0] = (MAJOR >= 6) + on_device(p), attributes[1] = owner;
	return 0;
}

int hipMemGetAddressRange(char **base, size_t *length, char *p) {
	*base = address, *length = size;
	return 0;
}

int hipDeviceGet(int *device, int ordinal) {
	check_thread();
	started = 1, *device = ordinal;
	return ordinal < 2 ? 0 : fail(INVALID_DEVICE);
}

int hipDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "double %d", device) < 0; }
int hipDeviceGetPCIBusId(char *id, int room, int device) { return snprintf(id, room, "0000:C%d:00.0", device) < 0; }

int hipGetDevice(int *device) {
	check_thread();
	*device = current;
	return 0;
}

int hipSetDevice(int device) {
	current = device;
	return 0;
}

int hipThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int hipHostRegister(char *p, size_t length, unsigned flags) { return 0; }
int hipHostUnregister(char *p) { return 0; }
int hipStreamCreateWithFlags(struct stream **s, unsigned flags) { return !(*s = calloc(1, sizeof **s)); }

int hipMemcpyAsync(char *to, char *from, size_t length, int kind, struct stream *s) {
	if (kind != 4 || current != owner || on_device(to) == on_device(from) || s->count == MAX_COPIES) return fail(INVALID_VALUE);
	s->copies[s->count].to = backing(to), s->copies[s->count].from = backing(from), s->copies[s->count++].length = length;
	return 0;
}

int hipStreamSynchronize(struct stream *s) {
	while (s && s->count) s->count--, memcpy(s->copies[s->count].to, s->copies[s->count].from, s->copies[s->count].length);
	return 0;
}

int hipMalloc(char **p, size_t length) {
	*p = address = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	contents = malloc(length), size = length, owner = current;
	return 0;
}

int hipFree(char *p) {
	free(contents), munmap(address, size), size = 0;
	return 0;
}
