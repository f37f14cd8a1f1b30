//go:build cgo

#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* The values of hip_runtime_api.h and hsa.h that are used. */
enum {
	ROCM_6 = 60000000,
	MEMORY_TYPE_DEVICE = 2, MEMORY_TYPE_DEVICE_BEFORE_6 = 1,
	STREAM_NON_BLOCKING = 1,
	CAPTURE_MODE_RELAXED = 2,
	HOST_PORTABLE = 1, HOST_MAPPED = 2,
	COPY_BY_ADDRESS = 4,
	HSA_INFO_VERSION_MAJOR = 0,
};

/* hipPointerAttribute_t, with room for fields that a later version may add. */
struct pointer_attributes {
	int type, device;
	void *rest[14];
};

#define REQUIRED(X) \
	X(hipGetLastError, void) \
	X(hipRuntimeGetVersion, int *) \
	X(hipPointerGetAttributes, struct pointer_attributes *, uintptr_t) \
	X(hipMemGetAddressRange, uintptr_t *, size_t *, uintptr_t) \
	X(hipDeviceGet, int *, int) \
	X(hipDeviceGetName, char *, int, int) \
	X(hipDeviceGetPCIBusId, char *, int, int) \
	X(hipGetDevice, int *) \
	X(hipSetDevice, int) \
	X(hipThreadExchangeStreamCaptureMode, int *) \
	X(hipStreamCreateWithFlags, void **, unsigned) \
	X(hipStreamSynchronize, void *) \
	X(hipMemcpyAsync, uintptr_t, uintptr_t, size_t, int, void *) \
	X(hipHostRegister, uintptr_t, size_t, unsigned) \
	X(hipHostUnregister, uintptr_t) \
	X(hipMalloc, uintptr_t *, size_t) \
	X(hipFree, uintptr_t)

/* These are in libhsa-runtime64, which libamdhip64 loads. */
#define OPTIONAL(X) \
	X(hsa_system_get_info, int, void *) \
	X(hsa_amd_portable_export_dmabuf, uintptr_t, size_t, int *, uint64_t *)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
REQUIRED(DECLARE)
OPTIONAL(DECLARE)
static const char *(*hipGetErrorString)(int);

static atomic_bool found;
static atomic_ullong libraries_seen;
static pthread_mutex_t finding = PTHREAD_MUTEX_INITIALIZER;

static bool resolve(void *handle) {
#define NEED(name, ...) if (!(name = dlsym(handle, #name))) return false;
#define WANT(name, ...) name = dlsym(handle, #name);
	REQUIRED(NEED)
	NEED(hipGetErrorString)
	OPTIONAL(WANT)
	return true;
}

static int count_libraries(struct dl_phdr_info *info, size_t size, void *count) {
	*(unsigned long long *)count = info->dlpi_adds;
	return 1;
}

/* The library's name has ROCm's version in it, and PyTorch brings a copy of its own. */
static int name_library(struct dl_phdr_info *info, size_t size, void *path) {
	if (!strstr(info->dlpi_name, "/libamdhip64")) return 0;
	snprintf(path, PATH_MAX, "%s", info->dlpi_name);
	return 1;
}

/* Looking is repeated only after some library has been loaded. */
bool mc_hip_find(bool load) {
	static const char *const names[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so"};
	if (found) return true;
	unsigned long long libraries = 0;
	dl_iterate_phdr(count_libraries, &libraries);
	if (!load && libraries == libraries_seen) return found;
	pthread_mutex_lock(&finding);
	if (!found) {
		char path[PATH_MAX];
		void *handle = dl_iterate_phdr(name_library, path) ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : NULL;
		for (size_t i = 0; load && !handle && i < sizeof names / sizeof *names; i++) handle = dlopen(names[i], RTLD_NOW);
		found = handle && resolve(handle);
		libraries_seen = libraries;
	}
	pthread_mutex_unlock(&finding);
	return found;
}

/* Any call of HIP's starts the runtime, after which a forked child cannot use the GPU. HSA can be asked without that. */
bool mc_hip_started(void) {
	uint16_t version;
	return !hsa_system_get_info || !hsa_system_get_info(HSA_INFO_VERSION_MAJOR, &version);
}

const char *mc_hip_error(int result) { return hipGetErrorString(result); }

/* HIP keeps a thread's last error, and PyTorch would take ours for a failure of its next kernel. */
static int forget(int result) {
	if (result) hipGetLastError();
	return result;
}

struct mc_hip_allocation mc_hip_locate(uintptr_t address) {
	struct pointer_attributes attributes = {0};
	struct mc_hip_allocation a = {.device = -1};
	int version;
	size_t size;
	if (!forget(hipRuntimeGetVersion(&version)) && !forget(hipPointerGetAttributes(&attributes, address)) &&
	    attributes.type == (version < ROCM_6 ? MEMORY_TYPE_DEVICE_BEFORE_6 : MEMORY_TYPE_DEVICE) &&
	    !forget(hipMemGetAddressRange(&a.start, &size, address)))
		a.device = attributes.device, a.size = size;
	return a;
}

int mc_hip_open(int ordinal, struct mc_hip_device *d) {
	int device, result = hipDeviceGet(&device, ordinal);
	if (!result) result = hipDeviceGetName(d->name, sizeof d->name, device);
	if (!result) result = hipDeviceGetPCIBusId(d->pci, sizeof d->pci, ordinal);
	return forget(result);
}

/* Returns the result of a call made on the device, and leaves the thread as it
 * was. The relaxed mode keeps the call from breaking a graph that another thread
 * is capturing, as engines do. */
#define RETURN_ON(device, call) \
	int before, mode = CAPTURE_MODE_RELAXED, result = hipGetDevice(&before); \
	if (result || (result = hipSetDevice(device))) return forget(result); \
	hipThreadExchangeStreamCaptureMode(&mode); \
	result = call; \
	hipThreadExchangeStreamCaptureMode(&mode); \
	hipSetDevice(before); \
	return forget(result)

static int start(void *stream, uintptr_t *to, uintptr_t *from, uintptr_t *length, size_t count) {
	int result = 0;
	for (size_t i = 0; i < count && !result; i++) result = hipMemcpyAsync(to[i], from[i], length[i], COPY_BY_ADDRESS, stream);
	return result;
}

int mc_hip_start(int device, void *stream, uintptr_t *to, uintptr_t *from, uintptr_t *length, size_t count) {
	RETURN_ON(device, start(stream, to, from, length, count));
}

int mc_hip_new_stream(int device, void **stream) { RETURN_ON(device, hipStreamCreateWithFlags(stream, STREAM_NON_BLOCKING)); }

int mc_hip_wait(int device, void *stream) { RETURN_ON(device, hipStreamSynchronize(stream)); }

int mc_hip_pin(int device, uintptr_t address, size_t length) {
	RETURN_ON(device, hipHostRegister(address, length, HOST_PORTABLE | HOST_MAPPED));
}

int mc_hip_unpin(int device, uintptr_t address) { RETURN_ON(device, hipHostUnregister(address)); }

int mc_hip_allocate(int device, size_t length, uintptr_t *address) { RETURN_ON(device, hipMalloc(address, length)); }

int mc_hip_free(int device, uintptr_t address) { RETURN_ON(device, hipFree(address)); }

int mc_hip_export(uintptr_t address, size_t length, int *fd, uint64_t *offset) {
	return hsa_amd_portable_export_dmabuf ? hsa_amd_portable_export_dmabuf(address, length, fd, offset) : -1;
}
