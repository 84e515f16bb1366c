gpupool_suite(device_suite test_device.c test_available.c)
target_link_libraries(device_suite PRIVATE gpupool)
gpupool_link_driver(device_suite)

gpupool_command_test(device_commands check_commands.py)
gpupool_command_test(device_claims check_claims.py)
