find_package(PkgConfig REQUIRED)
pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
option(GPUPOOL_TEST_ON_GPU "Run the tests on the installed driver, not the simulated one" OFF)

# Criterion exits 0 on a leak or undefined behaviour unless the sanitizers abort.
set(GPUPOOL_TEST_ENVIRONMENT ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=halt_on_error=1
  TSAN_OPTIONS=halt_on_error=1)
if(NOT GPUPOOL_TEST_ON_GPU)
  list(APPEND GPUPOOL_TEST_ENVIRONMENT LD_LIBRARY_PATH=${GPUPOOL_SIM_DIR})
endif()

# The tests of the pool run with assertions. If the libraries have none, they get copies that do.
if(GPUPOOL_CHECKS)
  add_library(gpupool_checked ALIAS gpupool)
  foreach(form static preload objects hooks)
    add_library(gpupool_checked_${form} ALIAS gpupool_${form})
  endforeach()
else()
  gpupool_libraries(gpupool_checked 1 ${PROJECT_BINARY_DIR}/tests/lib)
endif()

# Links libcuda.so.1 with no run path, so that one binary runs on either driver.
function(gpupool_link_driver target)
  add_dependencies(${target} gpupool_sim_cuda)
  target_link_libraries(${target} PRIVATE -L${GPUPOOL_SIM_DIR} -l:libcuda.so.1)
endfunction()

# A program in tests/bin that knows where the source and build trees are.
function(gpupool_test_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE gpupool_internal)
  target_compile_definitions(${name} PRIVATE
    SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
endfunction()

# Registers a command as a test. Exit status 77 shows as skipped.
function(gpupool_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${GPUPOOL_TEST_ENVIRONMENT}" SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

# A Criterion suite. Criterion does not start under TSan, so thread tests are plain programs.
function(gpupool_suite name)
  gpupool_test_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE PkgConfig::CRITERION)
  if(GPUPOOL_SANITIZE MATCHES thread)
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  else()
    gpupool_test(${name} ${name})
  endif()
endfunction()

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# Registers each test of a unittest file that drives the gpupool command, so that one that skips
# shows as skipped. See tests/support/commands.py.
function(gpupool_command_test name script)
  if(NOT TARGET gpupool_cli OR GPUPOOL_SANITIZE MATCHES thread)
    return()
  endif()
  if(GPUPOOL_SANITIZE MATCHES address)
    execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so
      OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  file(STRINGS ${script} lines REGEX "^    def test_")
  foreach(line ${lines})
    string(REGEX REPLACE ".*def test_([a-z0-9_]+).*" "\\1" case "${line}")
    gpupool_test(${name}_${case} ${CMAKE_COMMAND} -E env GPUPOOL_BUILD=${PROJECT_BINARY_DIR}
      PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support SANITIZER_RUNTIME=${runtime}
      ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} -v -k *.test_${case})
    set_tests_properties(${name}_${case} PROPERTIES
      SKIP_REGULAR_EXPRESSION "\nOK \\(skipped=" FAIL_REGULAR_EXPRESSION "\nRan 0 tests")
  endforeach()
endfunction()
set(PYTHON ${Python3_EXECUTABLE} CACHE INTERNAL "")

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part ${parts})
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
