gpupool_suite(core base.c bins.c range.c size.c spans.c lock.c table.c vector.c verify.c)
target_link_libraries(core PRIVATE gpupool_checked_static)
add_dependencies(core gpupool_sim_cuda)
