//go:build cgo

#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>

/* The values of cuda.h that are used. */
enum {
	ERROR_NOT_SUPPORTED = 801,
	POINTER_MEMORY_TYPE = 2, POINTER_DEVICE_ORDINAL = 9, POINTER_RANGE_START = 11, POINTER_RANGE_SIZE = 12,
	MEMORY_TYPE_DEVICE = 2,
	DEVICE_CAN_USE_HOST_POINTER = 91, DEVICE_DMA_BUF_SUPPORTED = 124,
	STREAM_NON_BLOCKING = 1,
	EVENT_BLOCKING_SYNC = 1, EVENT_DISABLE_TIMING = 2,
	CAPTURE_MODE_RELAXED = 2,
	HOST_PORTABLE = 1, HOST_DEVICE_MAP = 2,
	HANDLE_DMA_BUF_FD = 1,
	ACCESS_ORDER_STREAM = 1,
};

/* CUmemcpyAttributes. */
struct copy_attributes {
	int source_access_order, source_hint[2], destination_hint[2];
	unsigned flags;
};

#define REQUIRED(X) \
	X(cuInit, unsigned) \
	X(cuGetErrorString, int, const char **) \
	X(cuPointerGetAttributes, unsigned, int *, void **, uintptr_t) \
	X(cuDeviceGet, int *, int) \
	X(cuDeviceGetName, char *, int, int) \
	X(cuDeviceGetPCIBusId, char *, int, int) \
	X(cuDeviceGetAttribute, int *, int, int) \
	X(cuDevicePrimaryCtxRetain, void **, int) \
	X(cuCtxPushCurrent_v2, void *) \
	X(cuCtxPopCurrent_v2, void **) \
	X(cuThreadExchangeStreamCaptureMode, int *) \
	X(cuStreamCreateWithPriority, void **, unsigned, int) \
	X(cuModuleLoadData, void **, const void *) \
	X(cuModuleGetFunction, void **, void *, const char *) \
	X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
	X(cuMemHostAlloc, void **, size_t, unsigned) \
	X(cuStreamSynchronize, void *) \
	X(cuEventCreate, void **, unsigned) \
	X(cuEventRecord, void *, void *) \
	X(cuEventSynchronize, void *) \
	X(cuMemcpyAsync, uintptr_t, uintptr_t, size_t, void *) \
	X(cuMemHostRegister_v2, uintptr_t, size_t, unsigned) \
	X(cuMemHostUnregister, uintptr_t) \
	X(cuMemAlloc_v2, uintptr_t *, size_t) \
	X(cuMemFree_v2, uintptr_t)

/* From CUDA 11.7, 12.8 and 13.0. */
#define OPTIONAL(X) \
	X(cuMemGetHandleForAddressRange, void *, uintptr_t, size_t, int, unsigned long long) \
	X(cuMemcpyBatchAsync, uintptr_t *, uintptr_t *, uintptr_t *, size_t, struct copy_attributes *, size_t *, size_t, size_t *, void *) \
	X(cuMemcpyBatchAsync_v2, uintptr_t *, uintptr_t *, uintptr_t *, size_t, struct copy_attributes *, size_t *, size_t, void *)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
REQUIRED(DECLARE)
OPTIONAL(DECLARE)

static atomic_bool found;
static atomic_ullong libraries_seen;
static pthread_mutex_t finding = PTHREAD_MUTEX_INITIALIZER;

static bool resolve(void *handle) {
#define NEED(name, ...) if (!(name = dlsym(handle, #name))) return false;
#define WANT(name, ...) name = dlsym(handle, #name);
	REQUIRED(NEED)
	OPTIONAL(WANT)
	return true;
}

static int count_libraries(struct dl_phdr_info *info, size_t size, void *count) {
	*(unsigned long long *)count = info->dlpi_adds;
	return 1;
}

/* A process has no device memory before it has the library, so a host without a
 * GPU never loads it. Looking takes file system calls, and is repeated only after
 * some library has been loaded. */
bool mc_cuda_find(bool load) {
	if (found) return true;
	unsigned long long libraries = 0;
	dl_iterate_phdr(count_libraries, &libraries);
	if (!load && libraries == libraries_seen) return found;
	pthread_mutex_lock(&finding);
	if (!found) {
		void *handle = dlopen("libcuda.so.1", RTLD_NOW | (load ? 0 : RTLD_NOLOAD));
		found = handle && resolve(handle);
		libraries_seen = libraries;
	}
	pthread_mutex_unlock(&finding);
	return found;
}

const char *mc_cuda_error(int result) {
	const char *text = NULL;
	cuGetErrorString(result, &text);
	return text ? text : "unknown error";
}

/* This fails before cuInit, which is as good an answer: there is no device memory yet. */
struct mc_cuda_allocation mc_cuda_locate(uintptr_t address) {
	struct mc_cuda_allocation a = {0};
	unsigned type = 0;
	int names[] = {POINTER_MEMORY_TYPE, POINTER_DEVICE_ORDINAL, POINTER_RANGE_START, POINTER_RANGE_SIZE};
	void *values[] = {&type, &a.device, &a.start, &a.size};
	if (cuPointerGetAttributes(4, names, values, address) || type != MEMORY_TYPE_DEVICE) a.device = -1;
	return a;
}

int mc_cuda_open(int ordinal, struct mc_cuda_device *d) {
	int device, result;
	if ((result = cuInit(0)) || (result = cuDeviceGet(&device, ordinal)) ||
	    (result = cuDeviceGetName(d->name, sizeof d->name, device)) ||
	    (result = cuDeviceGetPCIBusId(d->pci, sizeof d->pci, device)))
		return result;
	if (!cuMemGetHandleForAddressRange || cuDeviceGetAttribute(&d->exports_dma_buf, DEVICE_DMA_BUF_SUPPORTED, device))
		d->exports_dma_buf = 0;
	if (cuDeviceGetAttribute(&d->reaches_pinned, DEVICE_CAN_USE_HOST_POINTER, device)) d->reaches_pinned = 0;
	return cuDevicePrimaryCtxRetain(&d->context, device);
}

/* Returns the result of a call made in the context, and leaves the thread as it
 * was. The relaxed mode keeps the call from breaking a graph that another thread
 * is capturing, as engines do. */
#define RETURN_IN(context, call) \
	int mode = CAPTURE_MODE_RELAXED, result = cuCtxPushCurrent_v2(context); \
	if (result) return result; \
	cuThreadExchangeStreamCaptureMode(&mode); \
	result = call; \
	cuThreadExchangeStreamCaptureMode(&mode); \
	cuCtxPopCurrent_v2(&context); \
	return result

static int start(void *stream, uintptr_t *to, uintptr_t *from, uintptr_t *length, size_t count) {
	struct copy_attributes attributes = {.source_access_order = ACCESS_ORDER_STREAM};
	size_t first = 0, failed;
	int result = ERROR_NOT_SUPPORTED;
#ifndef MOONCAKE_WITHOUT_BATCHES
	if (count > 1 && cuMemcpyBatchAsync_v2)
		result = cuMemcpyBatchAsync_v2(to, from, length, count, &attributes, &first, 1, stream);
	else if (count > 1 && cuMemcpyBatchAsync)
		result = cuMemcpyBatchAsync(to, from, length, count, &attributes, &first, 1, &failed, stream);
#endif
	if (result != ERROR_NOT_SUPPORTED) return result;
	for (size_t i = 0; i < count; i++)
		if ((result = cuMemcpyAsync(to[i], from[i], length[i], stream))) return result;
	return 0;
}

int mc_cuda_start(void *context, void *stream, uintptr_t *to, uintptr_t *from, uintptr_t *length, size_t count) {
	RETURN_IN(context, start(stream, to, from, length, count));
}

static int load(const void *ptx, void **gather) {
	void *module;
	int result = cuModuleLoadData(&module, ptx);
	return result ? result : cuModuleGetFunction(gather, module, "mooncake_gather");
}

int mc_cuda_load(void *context, const void *ptx, void **gather) { RETURN_IN(context, load(ptx, gather)); }

/* Enough threads to keep the link busy, and few enough to leave the GPU to the model. */
enum { GATHER_BLOCKS = 32, GATHER_THREADS = 512 };

int mc_cuda_gather(void *context, void *stream, void *gather, void *list, size_t count) {
	void *parameters[] = {&list, &count};
	RETURN_IN(context, cuLaunchKernel(gather, GATHER_BLOCKS, 1, 1, GATHER_THREADS, 1, 1, 0, stream, parameters, NULL));
}

int mc_cuda_allocate_pinned(void *context, size_t length, void **memory) {
	RETURN_IN(context, cuMemHostAlloc(memory, length, HOST_PORTABLE | HOST_DEVICE_MAP));
}

/* The driver clamps this to its highest priority, so that the kernel does not queue behind the model's. */
enum { URGENT = -100 };

int mc_cuda_new_stream(void *context, void **stream) {
	RETURN_IN(context, cuStreamCreateWithPriority(stream, STREAM_NON_BLOCKING, URGENT));
}

int mc_cuda_new_alarm(void *context, void **alarm) {
	RETURN_IN(context, cuEventCreate(alarm, EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING));
}

/* cuStreamSynchronize spins, unless the program has told its context otherwise. It still has the last
 * word, so that a failure of the alarm cannot end the wait early. */
static int finish(void *stream, void *alarm) {
	if (alarm && !cuEventRecord(alarm, stream)) cuEventSynchronize(alarm);
	return cuStreamSynchronize(stream);
}

int mc_cuda_wait(void *context, void *stream, void *alarm) { RETURN_IN(context, finish(stream, alarm)); }

int mc_cuda_pin(void *context, uintptr_t address, size_t length) {
	RETURN_IN(context, cuMemHostRegister_v2(address, length, HOST_PORTABLE | HOST_DEVICE_MAP));
}

int mc_cuda_unpin(void *context, uintptr_t address) { RETURN_IN(context, cuMemHostUnregister(address)); }

int mc_cuda_export(void *context, uintptr_t address, size_t length, int *fd) {
	RETURN_IN(context, cuMemGetHandleForAddressRange(fd, address, length, HANDLE_DMA_BUF_FD, 0));
}

int mc_cuda_allocate(void *context, size_t length, uintptr_t *address) { RETURN_IN(context, cuMemAlloc_v2(address, length)); }

int mc_cuda_free(void *context, uintptr_t address) { RETURN_IN(context, cuMemFree_v2(address)); }
