/* Arrays, modules and libraries: they take device memory, and hold only their variables. No code is
 * run. */
#include "sim/memory.h"
#include "sim/stream.h"
#include "sim/variables.h"

#include <unistd.h>

#define CODE_BYTES GRANULE

typedef struct resource {
    sim_object object;
    sim_device *device; /* NULL for a library loaded with no context */
    uint64_t bytes;
    sim_variable *variables;
} resource;

/* `out` is the address of a handle of any type. */
static CUresult create(void *out, sim_device *device, sim_context *owner, uint64_t bytes) {
    REQUIRE(out, INVALID_VALUE);
    if (device)
        TRY(sim_device_charge(device, bytes));
    resource *created = sim_object_new(RESOURCE, sizeof *created, owner);
    created->device = device;
    created->bytes = bytes;
    memcpy(out, &created, sizeof created);
    return CUDA_SUCCESS;
}

void sim_resource_destroy(void *handle) {
    const resource *destroyed = handle;
    if (destroyed->device)
        sim_device_refund(destroyed->device, destroyed->bytes);
    sim_variables_free(destroyed->variables);
    sim_object_delete(handle);
}

#define DESTROYER(name, version, type)                     \
    ENTRY(name, , version, type handle) {                  \
        ENTER_MEMORY();                                    \
        REQUIRE(sim_is(handle, RESOURCE), INVALID_HANDLE); \
        sim_resource_destroy(handle);                      \
        return CUDA_SUCCESS;                               \
    }
DESTROYER(cuArrayDestroy, 2000, CUarray)
DESTROYER(cuMipmappedArrayDestroy, 5000, CUmipmappedArray)
DESTROYER(cuModuleUnload, 2000, CUmodule)
DESTROYER(cuLibraryUnload, 12000, CUlibrary)

static unsigned channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 4;
    }
}

static CUresult create_array(void *out, sim_context *context, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                             unsigned levels) {
    REQUIRE(shape && shape->Width && shape->NumChannels && shape->NumChannels <= 4, INVALID_VALUE);
    REQUIRE(MAX(shape->Width, MAX(shape->Height, shape->Depth)) <= 131072, INVALID_VALUE);
    uint64_t elements = 0;
    for (unsigned level = 0; level < MIN(MAX(levels, 1), 18); level++)
        elements += MAX(shape->Width >> level, 1) * MAX(shape->Height >> level, 1) *
                    MAX(shape->Depth >> level, 1);
    uint64_t bytes = elements * shape->NumChannels * channel_bytes(shape->Format);
    return create(out, context->device, context, sim_round_up(bytes, GRANULE));
}

ENTRY(cuArrayCreate, _v2, 3020, CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    ENTER_UNSAFE();
    REQUIRE(flat, INVALID_VALUE);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    return create_array(array, context, &shape, 1);
}

ENTRY(cuArray3DCreate, _v2, 3020, CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    ENTER_UNSAFE();
    return create_array(array, context, shape, 1);
}

ENTRY(cuMipmappedArrayCreate, , 5000, CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
      unsigned levels) {
    ENTER_UNSAFE();
    return create_array(array, context, shape, levels);
}

static CUresult load_module(CUmodule *module, const void *image) {
    CURRENT(context);
    REQUIRE(image, INVALID_VALUE);
    TRY(create(module, context->device, context, CODE_BYTES));
    ((resource *)*module)->variables = sim_variables_parse(image);
    return CUDA_SUCCESS;
}

static CUresult load_library(CUlibrary *library, const void *image) {
    REQUIRE(image, INVALID_VALUE);
    sim_context *context;
    TRY(create(library, sim_context_find(NULL, &context) ? NULL : context->device, NULL,
               CODE_BYTES));
    ((resource *)*library)->variables = sim_variables_parse(image);
    return CUDA_SUCCESS;
}

ENTRY(cuModuleLoad, , 2000, CUmodule *module, const char *path) {
    ENTER_MEMORY();
    REQUIRE(!path || access(path, R_OK) == 0, FILE_NOT_FOUND);
    return load_module(module, path);
}

ENTRY(cuModuleLoadData, , 2000, CUmodule *module, const void *image) {
    ENTER_MEMORY();
    return load_module(module, image);
}

ENTRY(cuModuleLoadFatBinary, , 2000, CUmodule *module, const void *image) {
    ENTER_MEMORY();
    return load_module(module, image);
}

ENTRY(cuModuleGetLoadingMode, , 11070, CUmoduleLoadingMode *mode) {
    ADMIT(CHEAP);
    REQUIRE(mode, INVALID_VALUE);
    *mode = CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

/* Loaded code has every function, and one handle stands for it and all its parts. */
static CUresult give_part(void *out, const void *whole) {
    REQUIRE(out, INVALID_VALUE);
    REQUIRE(sim_is(whole, RESOURCE), INVALID_HANDLE);
    memcpy(out, &whole, sizeof whole);
    return CUDA_SUCCESS;
}

ENTRY(cuModuleGetFunction, , 2000, CUfunction *function, CUmodule module, const char *name) {
    ADMIT(CHEAP);
    return give_part(name ? function : NULL, module);
}

ENTRY(cuLibraryGetKernel, , 12000, CUkernel *kernel, CUlibrary library, const char *name) {
    ADMIT(CHEAP);
    return give_part(name ? kernel : NULL, library);
}

ENTRY(cuLibraryGetModule, , 12000, CUmodule *module, CUlibrary library) {
    ADMIT(CHEAP);
    return give_part(module, library);
}

ENTRY(cuKernelGetFunction, , 12000, CUfunction *function, CUkernel kernel) {
    ADMIT(CHEAP);
    return give_part(function, kernel);
}

ENTRY(cuModuleGetGlobal, _v2, 3020, CUdeviceptr *address, size_t *size, CUmodule module,
      const char *name) {
    ENTER(CHEAP);
    CURRENT(context);
    REQUIRE(sim_is(module, RESOURCE), INVALID_HANDLE);
    return sim_variable_find(((resource *)module)->variables, name, context, address, size);
}

ENTRY(cuLibraryGetGlobal, , 12000, CUdeviceptr *address, size_t *size, CUlibrary library,
      const char *name) {
    return cuModuleGetGlobal_v2(address, size, (CUmodule)library, name);
}

ENTRY(cuFuncLoad, , 12040, CUfunction function) {
    ADMIT(CHEAP);
    return sim_is(function, RESOURCE) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* Compiler options mean nothing where no code is run. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

ENTRY(cuModuleLoadDataEx, , 2010, CUmodule *module, const void *image, unsigned count,
      CUjit_option *options, void **values) {
    ENTER_MEMORY();
    return load_module(module, image);
}

ENTRY(cuLibraryLoadData, , 12000, CUlibrary *library, const void *image, CUjit_option *jit_options,
      void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values,
      unsigned count) {
    ENTER_MEMORY();
    return load_library(library, image);
}

ENTRY(cuLibraryLoadFromFile, , 12000, CUlibrary *library, const char *path,
      CUjit_option *jit_options, void **jit_values, unsigned jit_count, CUlibraryOption *options,
      void **values, unsigned count) {
    ENTER_MEMORY();
    REQUIRE(!path || access(path, R_OK) == 0, FILE_NOT_FOUND);
    return load_library(library, path);
}

/* NOLINTEND(misc-unused-parameters) */
