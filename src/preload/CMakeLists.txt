add_library(gpupool_hooks OBJECT
  captures.c contexts.c dlopen.c dlsym.c launches.c memory.c pointers.c proc_address.c process.c retry.c
  summary.c table.c)
target_link_libraries(gpupool_hooks PRIVATE gpupool_internal)
set_target_properties(gpupool_hooks PROPERTIES C_VISIBILITY_PRESET hidden)
# Link-time optimization neither sees the assembly nor accepts the table's untyped declarations.
target_compile_options(gpupool_hooks PRIVATE -fno-lto)
# A sanitizer calls dlsym before it has started.
set_source_files_properties(dlopen.c dlsym.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# The preload carries its own copy of the library, so it is the only file that a job needs.
add_library(gpupool_preload SHARED
  $<TARGET_OBJECTS:gpupool_hooks> $<TARGET_OBJECTS:gpupool_objects>)
target_link_libraries(gpupool_preload PRIVATE gpupool_internal gpupool_symbols)
set_target_properties(gpupool_preload PROPERTIES
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# -Bsymbolic-functions: the table must hold our hooks, even if another preload has the same names.
target_link_options(gpupool_preload PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
install(TARGETS gpupool_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
