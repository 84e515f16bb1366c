# The library. Its objects also go into the preload, which needs no other file.
file(GLOB sources CONFIGURE_DEPENDS api/*.c core/*.c driver/*.c pool/*.c device/*.c diag/*.c)
add_library(gpupool_objects OBJECT ${sources})
target_link_libraries(gpupool_objects PRIVATE gpupool_internal gpupool_symbols)
target_compile_definitions(gpupool_objects PRIVATE GP_VERSION="${PROJECT_VERSION}")
# Packing two pointer stores into one vector store lengthens the hit paths.
target_compile_options(gpupool_objects PRIVATE -fno-tree-slp-vectorize)
# The leak report tells the library's own frames by their source files.
target_compile_options(gpupool_objects PRIVATE $<$<CONFIG:Release,MinSizeRel>:-g1>)
# Link-time optimization does not see the symbols that assembly defines.
set_source_files_properties(api/entries.c PROPERTIES COMPILE_OPTIONS -fno-lto)
set_target_properties(gpupool_objects PROPERTIES C_VISIBILITY_PRESET hidden)

add_library(gpupool SHARED $<TARGET_OBJECTS:gpupool_objects>)
add_library(gpupool_static STATIC $<TARGET_OBJECTS:gpupool_objects>)
set_target_properties(gpupool PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(gpupool_static PROPERTIES OUTPUT_NAME gpupool)
target_link_options(gpupool PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
# nodelete: threads and exit handlers run the library's code after a dlclose.
target_link_options(gpupool PRIVATE LINKER:-z,nodelete)
target_link_options(gpupool_static INTERFACE LINKER:-z,nodelete)

foreach(library gpupool gpupool_static)
  add_library(gpupool::${library} ALIAS ${library})
  # By name: Threads::Threads cannot be found in a project whose only language is CUDA.
  target_link_libraries(${library} PRIVATE pthread ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:gpupool_symbols>)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
