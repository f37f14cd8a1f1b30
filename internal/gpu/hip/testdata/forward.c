/* A libamdhip64 for tests, which forwards each call to CUDA's driver. It gives package hip real device
 * memory and real asynchronous copies on an NVIDIA GPU. The two number their errors and flags alike. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

static __thread int current, last_error;

static void *cuda(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

/* Every argument is an integer or a pointer, so a call needs no prototype. */
#define CUDA(name, ...) ({ \
	static int (*function)(); \
	if (!function) function = cuda(#name); \
	int result = function(__VA_ARGS__); \
	result ? last_error = result : 0; \
})

int hipSetDevice(int ordinal) {
	static void *contexts[64];
	int device, result;
	if ((result = CUDA(cuInit, 0)) || (result = CUDA(cuDeviceGet, &device, ordinal))) return result;
	if (!contexts[ordinal] && (result = CUDA(cuDevicePrimaryCtxRetain, &contexts[ordinal], device))) return result;
	current = ordinal;
	return CUDA(cuCtxSetCurrent, contexts[ordinal]);
}

int hipGetDevice(int *ordinal) { return *ordinal = current, 0; }
int hipRuntimeGetVersion(int *version) { return *version = 60300000, 0; }

int hipGetLastError(void) {
	int error = last_error;
	last_error = 0;
	return error;
}

const char *hipGetErrorString(int error) {
	const char *text = "unknown error";
	CUDA(cuGetErrorString, error, &text);
	return text;
}

/* The attributes are the kind of memory, the device, and the allocation's start and size. */
int hipPointerGetAttributes(int *attributes, uintptr_t p) {
	return CUDA(cuPointerGetAttributes, 2, (int[]){2, 9}, (void *[]){&attributes[0], &attributes[1]}, p);
}

int hipMemGetAddressRange(uintptr_t *start, size_t *size, uintptr_t p) {
	return CUDA(cuPointerGetAttributes, 2, (int[]){11, 12}, (void *[]){start, size}, p);
}

int hipDeviceGet(int *device, int ordinal) { return CUDA(cuInit, 0) ?: CUDA(cuDeviceGet, device, ordinal); }
int hipDeviceGetName(char *name, int room, int device) { return CUDA(cuDeviceGetName, name, room, device); }
int hipDeviceGetPCIBusId(char *id, int room, int device) { return CUDA(cuDeviceGetPCIBusId, id, room, device); }
int hipThreadExchangeStreamCaptureMode(int *mode) { return CUDA(cuThreadExchangeStreamCaptureMode, mode); }
int hipStreamCreateWithFlags(void **stream, unsigned flags) { return CUDA(cuStreamCreate, stream, flags); }
int hipStreamSynchronize(void *stream) { return CUDA(cuStreamSynchronize, stream); }
int hipHostRegister(uintptr_t p, size_t length, unsigned flags) { return CUDA(cuMemHostRegister_v2, p, length, flags); }
int hipHostUnregister(uintptr_t p) { return CUDA(cuMemHostUnregister, p); }
int hipMalloc(uintptr_t *p, size_t length) { return CUDA(cuMemAlloc_v2, p, length); }
int hipFree(uintptr_t p) { return CUDA(cuMemFree_v2, p); }

int hipMemcpyAsync(uintptr_t to, uintptr_t from, size_t length, int kind, void *stream) {
	return CUDA(cuMemcpyAsync, to, from, length, stream);
}

int hsa_amd_portable_export_dmabuf(uintptr_t p, size_t length, int *fd, uint64_t *offset) {
	*offset = 0;
	return hipSetDevice(current) ?: CUDA(cuMemGetHandleForAddressRange, fd, p, length, 1, 0ull);
}
