/* HIP's runtime API, loaded at run time and declared here, so that building needs
 * no ROCm. Functions that return int give a hipError_t. */
#ifndef MOONCAKE_HIP_SHIM_H
#define MOONCAKE_HIP_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mc_hip_allocation {
	int device; /* -1 for anything but device memory */
	uintptr_t start, size;
};

struct mc_hip_device {
	char name[128], pci[32];
};

/* Reports whether libamdhip64 is in the process. It loads it only if told to. */
bool mc_hip_find(bool load);
/* Reports whether the process has started the runtime, and does not start it. */
bool mc_hip_started(void);
const char *mc_hip_error(int result);
struct mc_hip_allocation mc_hip_locate(uintptr_t address);
int mc_hip_open(int ordinal, struct mc_hip_device *device);

int mc_hip_new_stream(int device, void **stream);
int mc_hip_start(int device, void *stream, uintptr_t *to, uintptr_t *from, uintptr_t *length, size_t count);
int mc_hip_wait(int device, void *stream);
int mc_hip_pin(int device, uintptr_t address, size_t length);
int mc_hip_unpin(int device, uintptr_t address);
int mc_hip_allocate(int device, size_t length, uintptr_t *address);
int mc_hip_free(int device, uintptr_t address);
/* Returns an hsa_status_t, or -1 if this ROCm cannot export. */
int mc_hip_export(uintptr_t address, size_t length, int *fd, uint64_t *offset);

#endif
