# These need the simulated driver's controls.
if(GPUPOOL_TEST_ON_GPU)
  return()
endif()

gpupool_suite(safety_linked captures.c memory.c waits.c waste.c)
gpupool_suite(safety_preloaded captures.c contexts.c memory.c preloaded.c waits.c)
foreach(suite safety_linked safety_preloaded)
  target_link_libraries(${suite} PRIVATE gpupool_checked)
  gpupool_link_driver(${suite})
endforeach()
add_dependencies(safety_preloaded gpupool_checked_preload)

if(TEST safety_preloaded)
  get_directory_property(sanitizer_runtime DIRECTORY ../preload DEFINITION runtime)
  set_property(TEST safety_preloaded APPEND PROPERTY ENVIRONMENT
    LD_PRELOAD=${sanitizer_runtime}:$<TARGET_FILE:gpupool_checked_preload>)
endif()
