# sim_facts uses the driver API alone, so it also runs on a GPU.
gpupool_suite(sim_facts facts_memory.c facts_streams.c facts_processes.c)
gpupool_suite(sim_features code.c races.c controls.c machine.c nvml.c strict.c waits.c)
gpupool_test_program(sim_threads threads.c)
gpupool_test(sim_threads sim_threads)
foreach(program sim_facts sim_features sim_threads)
  gpupool_link_driver(${program})
endforeach()
add_dependencies(sim_features gpupool_sim_nvml)

if(GPUPOOL_TEST_ON_GPU AND TEST sim_facts)
  # Some of them watch the device's free memory.
  set_tests_properties(sim_facts PROPERTIES RUN_SERIAL ON)
  set_property(TEST sim_facts APPEND PROPERTY ENVIRONMENT CRITERION_JOBS=1)
endif()
