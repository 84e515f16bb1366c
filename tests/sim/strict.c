/* Green contexts, and the misuse that `strict:1` reports. */
#include "sim/fixture.h"

#include <pthread.h>

static void start_strict(void) {
    NEEDS_SIM();
    cr_assert_null(gpupool_sim_configure("strict:1"));
    start_sim();
}

TestSuite(strict, .init = start_strict);

Test(strict, a_released_primary_context_is_reported_and_a_reset_one_is_not) {
    CUcontext other;
    unsigned long long id;
    OK(cuDevicePrimaryCtxRetain(&other, 1));
    OK(cuDevicePrimaryCtxReset(1));
    FAILS(cuCtxGetId(other, &id), CONTEXT_IS_DESTROYED);
    cr_assert_eq(gpupool_sim_race_count(), 0);
    OK(cuDevicePrimaryCtxRelease(1));
    FAILS(cuCtxGetId(other, &id), CONTEXT_IS_DESTROYED);
    OK(cuDevicePrimaryCtxRetain(&other, 1));
    OK(cuCtxGetId(other, &id));
    cr_assert_eq(gpupool_sim_race_count(), 1);
}

Test(strict, an_unknown_pointer_has_zero_attributes_with_no_context) {
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    unsigned long long id = 1, pointer = 1;
    void *answers[] = {&id, &pointer};
    OK(cuCtxSetCurrent(NULL));
    OK(cuPointerGetAttributes(COUNT(asked), asked, answers, 4096));
    cr_assert(id == 0 && pointer == 0);
}

#if CUDA_VERSION >= 12050
static void *make_current(void *context) {
    cuCtxSetCurrent(context);
    return NULL;
}

static void make_current_on_another_thread(CUcontext context) {
    pthread_t thread;
    pthread_create(&thread, NULL, make_current, context);
    pthread_join(thread, NULL);
}

Test(strict, a_green_context_is_current_on_one_thread_at_a_time) {
    CUcontext primary = current_context(), context, streams_context;
    CUgreenCtx green, streams_green;
    OK(cuGreenCtxCreate(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuCtxFromGreenCtx(&context, green));
    make_current_on_another_thread(context);
    OK(cuCtxSetCurrent(context));
    cr_assert_eq(gpupool_sim_race_count(), 0);
    make_current_on_another_thread(context);
    cr_assert_eq(gpupool_sim_race_count(), 1);
    OK(cuStreamGetCtx_v2(new_stream(CU_STREAM_NON_BLOCKING), &streams_context, &streams_green));
    cr_assert(streams_context == primary && streams_green == green);
}
#endif
