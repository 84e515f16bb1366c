# The gpupool command. cmake/ToolLibraries.cmake finds what it needs.
include(ToolLibraries)
if(NOT GPUPOOL_TOOL_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c check/*.c lab/*.c)
add_executable(gpupool_cli ${sources} ${PROJECT_SOURCE_DIR}/src/driver/driver.c
  ${PROJECT_SOURCE_DIR}/src/device/claims.c)
target_link_libraries(gpupool_cli PRIVATE gpupool gpupool_trace gpupool_rivals gpupool_jansson m)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(gpupool_cli PRIVATE
  GP_VERSION="${PROJECT_VERSION}" GP_BIN_TO_LIB="${bin_to_lib}")
set(style ${CMAKE_CURRENT_SOURCE_DIR}/lab/page.css)
set_source_files_properties(lab/page.c PROPERTIES
  COMPILE_DEFINITIONS GP_PAGE_STYLE="${style}" OBJECT_DEPENDS ${style})
set(ptx ${CMAKE_CURRENT_SOURCE_DIR}/check/kernels.ptx)
set_source_files_properties(check/kernels.c PROPERTIES
  COMPILE_DEFINITIONS GP_CHECK_PTX="${ptx}" OBJECT_DEPENDS ${ptx})
set_target_properties(gpupool_cli PROPERTIES
  OUTPUT_NAME gpupool INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
install(TARGETS gpupool_cli)
