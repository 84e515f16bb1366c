/* Steps that many checks take. Each ends the check if the driver refuses it. */
#ifndef GP_CLI_CHECK_STEPS_H
#define GP_CLI_CHECK_STEPS_H

#include "cli/check/kernels.h"

/* Each makes the context that it returns current. */
CUcontext use_device(int device);
CUcontext use_new_context(void);
/* NULL if this machine has none. */
CUcontext try_green_context(void);
/* These skip the check if they cannot. The second lets device 1 use this context's blocks. */
CUcontext use_green_context(void);
CUcontext use_peer(void);

CUcontext current_context(void);
int device_attribute(CUdevice_attribute attribute, int device);
size_t free_bytes(void);
/* A size that the device cannot give, and that will not be taken from the host's memory instead. */
size_t impossible_size(void);

/* `context` may be NULL. */
pthread_t start_thread(void (*body)(void), CUcontext context);

CUdeviceptr new_block(size_t size);
void free_block(CUdeviceptr block);
/* It does not wait for the legacy stream. */
CUstream new_stream(void);
CUevent event_on(CUstream stream);
void order_after(CUstream later, CUstream earlier);

extern const CUmemAllocationProp ON_DEVICE;
/* 2 MiB, or more where the driver asks for it. */
size_t page_size(void);
CUdeviceptr new_addresses(size_t size);
CUmemGenericAllocationHandle new_page(size_t size);
/* Opens the range to devices 0 to `devices` - 1. */
CUresult grant(CUdeviceptr address, size_t size, int devices);
void map_page(CUdeviceptr address, size_t size, CUmemGenericAllocationHandle page);
/* `count` pages side by side, opened to device 0 in one call. */
CUdeviceptr new_mapped_pages(size_t count);
/* Makes a page of this kind and maps it. If that fails, leaves nothing behind. */
CUresult try_page(const CUmemAllocationProp *kind, size_t size, CUdeviceptr *address);
/* The kind that the library tries first. */
CUmemAllocationProp rdma_page_kind(void);

/* A pattern gives each MiB of a buffer a byte of its own, never 0. Kernels write it. */
void write_pattern(CUstream stream, CUdeviceptr to, size_t size, unsigned seed);
/* These read by the legacy stream, and so wait for none from new_stream. */
void expect_pattern(CUdeviceptr address, size_t size, unsigned seed, const char *what);
void expect_bytes(CUdeviceptr address, size_t size, unsigned char byte, const char *what);
unsigned word_at(CUdeviceptr address);

/* Polls for up to `seconds` of real time. */
bool eventually(bool (*condition)(void), int seconds);

#endif
