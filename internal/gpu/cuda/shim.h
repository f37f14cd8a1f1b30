/* The CUDA driver API, loaded at run time and declared here, so that building
 * needs no toolkit. Functions that return int give a CUresult. */
#ifndef MOONCAKE_CUDA_SHIM_H
#define MOONCAKE_CUDA_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mc_cuda_allocation {
	int device; /* -1 for anything but device memory */
	uintptr_t start, size;
};

struct mc_cuda_device {
	void *context, *gather;
	int exports_dma_buf;
	int reaches_pinned; /* kernels can use pinned memory at its host address */
	char name[128], pci[32];
};

/* Reports whether libcuda is in the process. It loads it only if told to. */
bool mc_cuda_find(bool load);
const char *mc_cuda_error(int result);
struct mc_cuda_allocation mc_cuda_locate(uintptr_t address);
int mc_cuda_open(int ordinal, struct mc_cuda_device *device);

int mc_cuda_load(void *context, const void *ptx, void **gather);
int mc_cuda_gather(void *context, void *stream, void *gather, void *list, size_t count);
int mc_cuda_allocate_pinned(void *context, size_t length, void **memory);

int mc_cuda_new_stream(void *context, void **stream);
int mc_cuda_start(void *context, void *stream, uintptr_t *to, uintptr_t *from, uintptr_t *length, size_t count);
/* With an alarm, the thread sleeps while it waits. Otherwise it spins. */
int mc_cuda_new_alarm(void *context, void **alarm);
int mc_cuda_wait(void *context, void *stream, void *alarm);
int mc_cuda_pin(void *context, uintptr_t address, size_t length);
int mc_cuda_unpin(void *context, uintptr_t address);
int mc_cuda_export(void *context, uintptr_t address, size_t length, int *fd);
int mc_cuda_allocate(void *context, size_t length, uintptr_t *address);
int mc_cuda_free(void *context, uintptr_t address);

#endif
