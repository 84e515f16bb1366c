/* A program that fits on the device without the preload fits with it. */
#include "preload/suite.h"
#include <unistd.h>

static const size_t most = 8 * GiB; /* of a device with 10 GiB free */

static void fill_the_cache(void) {
    cache_block(3 * GiB);
    cr_assert_geq(driver_counters().used_bytes, 3 * GiB);
}

Test(pressure, the_drivers_other_allocators_get_the_cache) {
    simulate("free:10GiB");
    CUdeviceptr ptr;
    size_t pitch;
    fill_the_cache();
    OK(cuMemAllocPitch(&ptr, &pitch, MiB, most / MiB, 4));
    OK(cuMemFree(ptr));

    fill_the_cache();
    CUarray array;
    CUDA_ARRAY3D_DESCRIPTOR shape = {1024, 1024, most / MiB, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0};
    OK(cuArray3DCreate(&array, &shape));
    OK(cuArrayDestroy(array));

    fill_the_cache();
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    OK(cuMemCreate(&handle, most, &kind, 0));
    OK(cuMemRelease(handle));

    fill_the_cache();
    CUcontext context;
    OK(gpupool_sim_set_busy(0, 7 * GiB));
    OK(create_context(&context, 0, 0));
    OK(cuCtxDestroy(context));
    OK(gpupool_sim_set_busy(0, 0));

    fill_the_cache();
    OK(cuMemAllocAsync(&ptr, most, NULL));
    cr_assert_eq(cuMemAllocPitch(&ptr, &pitch, MiB, most / MiB, 4), CUDA_ERROR_OUT_OF_MEMORY);
}

Test(pressure, a_launch_that_needs_memory_gets_the_cache) {
    simulate("free:10GiB");
    fill_the_cache();
    gpupool_sim_fail("cuLaunchHostFunc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    OK(cuLaunchHostFunc(NULL, free, NULL));
    cr_assert_eq(driver_counters().used_bytes, 0);
}

Test(pressure, a_buffer_id_is_never_seen_again) {
    unsigned long long ids[2];
    simulate("");
    for (int i = 0; i < 2; i++) {
        CUdeviceptr ptr = allocate((3 + i) * MiB);
        OK(cuPointerGetAttribute(&ids[i], CU_POINTER_ATTRIBUTE_BUFFER_ID, ptr));
        OK(cuMemFree(ptr));
    }
    cr_assert_neq(ids[0], ids[1]);
}

Test(pressure, pinned_blocks_decay_unattended_but_not_behind_a_kernel) {
    void *ptr;
    OK(gpupool_configure("decay:20ms"));
    simulate("");
    OK(cuMemAllocHost(&ptr, 64 * MiB));
    OK(cuMemFreeHost(ptr));
    OK(gpupool_sim_gate(NULL));
    uint64_t held = driver_counters().pinned_bytes;
    usleep(200000);
    cr_assert(driver_counters().pinned_bytes == held && !gpupool_sim_blocked_threads());
    gpupool_sim_open_gates();
    gpupool_sim_complete();
    while (driver_counters().pinned_bytes)
        usleep(5000);
}

Test(pressure, the_preload_and_a_linked_framework_take_turns) {
    simulate("free:10GiB");
    for (int turn = 0; turn < 3; turn++) {
        void *ptr;
        fill_the_cache();
        OK(gpupool_alloc_async(&ptr, most, NULL));
        OK(gpupool_free_async(ptr, NULL));
    }
}

Test(pressure, small_buffers_do_not_pin_down_a_large_block) {
    simulate("free:10GiB");
    cache_block(7 * GiB);
    for (int i = 0; i < 30; i++)
        allocate(16000000);
    allocate(7 * GiB);
}

Test(pressure, a_size_just_past_a_power_of_two_is_not_rounded_up) {
    simulate("free:1028MiB");
    cache_block(100 * MiB);
    allocate(GiB + 1);
}

Test(pressure, a_nearly_full_device_gets_its_blocks_back_at_once) {
    simulate("free:8GiB");
    CUdeviceptr idle = allocate(GiB);
    allocate(7 * GiB - 8 * MiB);
    OK(cuMemFree(idle));
    cr_assert_eq(gpupool_sim_set_busy(0, 512 * MiB), CUDA_SUCCESS);
}

Test(pressure, the_cache_levels_off_under_ever_new_sizes) {
    simulate("");
    unsigned seed = 1;
    for (int round = 0; round < 1000; round++) {
        size_t height = 500 + rand_r(&seed) % 501, width = 500 + rand_r(&seed) % 501;
        CUdeviceptr odd = allocate(1 + rand_r(&seed) % 5000);
        cr_assert_eq((cache_block(height * width * 4) | odd) % 512, 0);
        OK(cuMemFree(odd));
    }
    cr_assert_leq(driver_counters().peak_bytes, 16 * MiB);
    OK(gpupool_gc(0));
    cr_assert_eq(driver_counters().used_bytes, 0);
}
