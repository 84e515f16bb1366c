/* Modules, linking, and copies of rows. */
#include "sim/fixture.h"

TestSuite(code, .init = start_sim);

Test(code, linked_variables_hold_data_until_the_module_goes) {
    char first[] = ".extern .global .u64 count;\n.visible .global .align 16 .f32 table[100];\n";
    char second[] = ".visible .const .align 8 .u64 count = 1;\n.entry run() {\n.reg .u32 local;\n}";
    CUlinkState link;
    CUmodule module;
    CUdeviceptr table, again;
    void *image;
    size_t size;
    OK(cuLinkCreate(0, NULL, NULL, &link));
    OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, first, sizeof first, NULL, 0, NULL, NULL));
    OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, second, sizeof second, NULL, 0, NULL, NULL));
    OK(cuLinkComplete(link, &image, NULL));
    OK(cuModuleLoadData(&module, image));
    OK(cuLinkDestroy(link));
    OK(cuModuleGetGlobal(NULL, &size, module, "count"));
    cr_assert_eq(size, 8);
    FAILS(cuModuleGetGlobal(NULL, &size, module, "local"), NOT_FOUND);
    OK(cuModuleGetGlobal(&table, &size, module, "table"));
    cr_assert_eq(size, 400);
    OK(cuMemsetD32(table, 7, 100));
    FAILS(cuMemsetD32(table, 7, 101), INVALID_VALUE);
    OK(cuModuleGetGlobal(&again, NULL, module, "table"));
    cr_assert_eq(gpupool_sim_peek(again + 396), 7);
    OK(cuCtxSynchronize());
    OK(cuModuleUnload(module));
    FAILS(cuMemGetAddressRange(NULL, &size, table), NOT_FOUND);
}

Test(code, a_reset_takes_the_variables) {
    CUmodule module;
    CUdeviceptr word;
    OK(cuModuleLoadData(&module, ".global .u32 word;"));
    OK(cuModuleGetGlobal(&word, NULL, module, "word"));
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    FAILS(cuMemGetAddressRange(&word, NULL, word), NOT_FOUND);
    cr_assert_eq(gpupool_sim_get_counters(0).used_bytes, 0);
}

Test(code, rows_leave_the_gaps_between_them) {
    char rows[] = "............";
    CUdeviceptr block = new_block(64);
    OK(cuMemsetD8(block, 'a', 64));
    OK(cuMemsetD2D8(block + 1, 16, 'b', 2, 2));
    CUDA_MEMCPY2D shape = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = block,
                           .srcXInBytes = 2,
                           .srcY = 1,
                           .srcPitch = 16,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = rows,
                           .dstPitch = 4,
                           .WidthInBytes = 3,
                           .Height = 3};
    OK(cuMemcpy2D(&shape));
    cr_assert_str_eq(rows, "baa.aaa.aaa.");
    shape.srcY = 2;
    FAILS(cuMemcpy2D(&shape), INVALID_VALUE);
    FAILS(cuMemsetD2D8(block, 16, 0, 17, 2), INVALID_VALUE);
}
