/* Calls about a block in use. A query must give the size that the program asked for, not the
 * block's. A block that another process or device may have mapped must not get a new owner. */
#include "api/hooks.h"
#include "preload/table.h"

GP_HOOK(cuMemGetAddressRange_v2, CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    CUdeviceptr own_base;
    if (!base)
        base = &own_base;
    CUresult result = GP_REAL(cuMemGetAddressRange_v2)(base, size, address);
    if (result == CUDA_SUCCESS && size)
        gp_hook_requested_size(*base, size);
    return result;
}

static void after_query(void *value, CUpointer_attribute attribute, CUdeviceptr address);

GP_HOOK(cuPointerGetAttribute, void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    CUresult result = GP_REAL(cuPointerGetAttribute)(value, attribute, address);
    if (result == CUDA_SUCCESS)
        after_query(value, attribute, address);
    return result;
}

GP_HOOK(cuPointerGetAttributes, unsigned count, CUpointer_attribute *attributes, void **values,
        CUdeviceptr address) {
    CUresult result = GP_REAL(cuPointerGetAttributes)(count, attributes, values, address);
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++)
        after_query(values[i], attributes[i], address);
    return result;
}

static void after_query(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    CUdeviceptr base;
    /* Registration caches count on an id never being seen again. */
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS || attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        gp_hook_never_reuse(address);
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE &&
             GP_REAL(cuPointerGetAttribute)(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                            address) == CUDA_SUCCESS)
        gp_hook_requested_size(base, value);
}

static CUresult after_export(CUresult result, CUdeviceptr address) {
    if (result == CUDA_SUCCESS)
        gp_hook_never_reuse(address);
    return result;
}

/* The only attribute that can be set is SYNC_MEMOPS, which marks memory for RDMA. */
GP_HOOK(cuPointerSetAttribute, const void *value, CUpointer_attribute attribute,
        CUdeviceptr address) {
    return after_export(GP_REAL(cuPointerSetAttribute)(value, attribute, address), address);
}

GP_HOOK(cuIpcGetMemHandle, CUipcMemHandle *handle, CUdeviceptr address) {
    return after_export(GP_REAL(cuIpcGetMemHandle)(handle, address), address);
}

GP_HOOK(cuMemGetHandleForAddressRange, void *handle, CUdeviceptr address, size_t size,
        CUmemRangeHandleType type, unsigned long long flags) {
    return after_export(GP_REAL(cuMemGetHandleForAddressRange)(handle, address, size, type, flags),
                        address);
}
