/* The linker compiles nothing: its output is its PTX inputs, joined. */
#include "sim/context.h"

#include <unistd.h>

struct CUlinkState_st {
    char *text;
    size_t length;
};

/* Compiler options mean nothing where no code is run. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

ENTRY(cuLinkCreate, _v2, 6050, unsigned count, CUjit_option *options, void **values,
      CUlinkState *state) {
    ENTER(MODEST);
    CURRENT(context);
    REQUIRE(state, INVALID_VALUE);
    *state = sim_zeroed(sizeof **state);
    (*state)->text = sim_zeroed(1);
    return CUDA_SUCCESS;
}

ENTRY(cuLinkAddData, _v2, 6050, CUlinkState state, CUjitInputType type, void *data, size_t size,
      const char *name, unsigned count, CUjit_option *options, void **values) {
    ADMIT(MODEST);
    REQUIRE(state, INVALID_HANDLE);
    REQUIRE(data && size, INVALID_VALUE);
    size_t length = type == CU_JIT_INPUT_PTX ? strnlen(data, size) : 0;
    char *joined = sim_zeroed(state->length + length + 1);
    memcpy(mempcpy(joined, state->text, state->length), data, length);
    free(state->text);
    *state = (struct CUlinkState_st){joined, state->length + length};
    return CUDA_SUCCESS;
}

ENTRY(cuLinkAddFile, _v2, 6050, CUlinkState state, CUjitInputType type, const char *path,
      unsigned count, CUjit_option *options, void **values) {
    ADMIT(MODEST);
    REQUIRE(state, INVALID_HANDLE);
    REQUIRE(path && access(path, R_OK) == 0, FILE_NOT_FOUND);
    return CUDA_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */

ENTRY(cuLinkCreate, , 5050, unsigned count, CUjit_option *options, void **values,
      CUlinkState *state) {
    return cuLinkCreate_v2(count, options, values, state);
}

ENTRY(cuLinkAddData, , 5050, CUlinkState state, CUjitInputType type, void *data, size_t size,
      const char *name, unsigned count, CUjit_option *options, void **values) {
    return cuLinkAddData_v2(state, type, data, size, name, count, options, values);
}

ENTRY(cuLinkComplete, , 5050, CUlinkState state, void **image, size_t *size) {
    ADMIT(MODEST);
    REQUIRE(state, INVALID_HANDLE);
    if (image)
        *image = state->text;
    if (size)
        *size = state->length + 1;
    return CUDA_SUCCESS;
}

ENTRY(cuLinkDestroy, , 5050, CUlinkState state) {
    ADMIT(CHEAP);
    REQUIRE(state, INVALID_HANDLE);
    free(state->text);
    free(state);
    return CUDA_SUCCESS;
}
