pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
gpupool_suite(diag_suite test_oom.c test_snapshot.c)
target_link_libraries(diag_suite PRIVATE gpupool PkgConfig::JANSSON)

add_library(diag_leaky_plugin MODULE leaky_plugin.c)
target_link_libraries(diag_leaky_plugin PRIVATE gpupool_internal)
set_target_properties(diag_leaky_plugin PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

gpupool_test_program(diag_leaky leaky.c)
gpupool_test_program(diag_leaky_shared leaky.c)
gpupool_test_program(diag_leaky_static leaky.c)
target_compile_definitions(diag_leaky PRIVATE UNMODIFIED)
target_link_libraries(diag_leaky_shared PRIVATE gpupool)
target_link_libraries(diag_leaky_static PRIVATE gpupool_static)

enable_language(CXX)
gpupool_test_program(diag_leaky_templates leaky_templates.cpp)
target_link_libraries(diag_leaky_templates PRIVATE gpupool)
# The test compares with addr2line, whose 2.40 misses inlined functions in Clang's DWARF 5.
target_compile_options(diag_leaky_templates PRIVATE -gdwarf-4 -fno-optimize-sibling-calls)

foreach(target diag_leaky diag_leaky_shared diag_leaky_static diag_leaky_plugin)
  target_compile_options(${target} PRIVATE -g -fno-optimize-sibling-calls)
endforeach()
foreach(target diag_suite diag_leaky diag_leaky_plugin)
  gpupool_link_driver(${target})
endforeach()

foreach(name holder threads)
  gpupool_test_program(diag_${name} ${name}.c)
  target_link_libraries(diag_${name} PRIVATE gpupool)
endforeach()

gpupool_test_program(diag_exits exits.c)
gpupool_link_driver(diag_exits)
if(GPUPOOL_SANITIZE)
  target_compile_definitions(diag_exits PRIVATE SANITIZED)
endif()
target_compile_options(diag_exits PRIVATE -g)
gpupool_test_program(diag_landing_pads landing_pads.c)
target_link_libraries(diag_landing_pads PRIVATE gpupool_static)

gpupool_command_test(diag_exits check_exits.py)
gpupool_test(diag_landing_pads diag_landing_pads)
gpupool_test(diag_threads diag_threads)
gpupool_command_test(diag_leaks check_leaks.py)
gpupool_command_test(diag_top check_top.py)
