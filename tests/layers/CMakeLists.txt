# A layer's suite is linked from that layer and those below it alone, so a call upward cannot link.
function(layer_suite name folders)
  gpupool_suite(layers_${name} ${ARGN} fixture.c
    "$<FILTER:$<TARGET_OBJECTS:gpupool_checked_objects>,INCLUDE,/(${folders})/[^/]+$>")
  target_compile_definitions(layers_${name} PRIVATE
    $<TARGET_PROPERTY:gpupool_checked_static,INTERFACE_COMPILE_DEFINITIONS>)
  gpupool_link_driver(layers_${name})
endfunction()

layer_suite(order "core|driver|process|order" after.c gate.c visits.c)
layer_suite(heap "core|driver|process|order|heap" toy.c heap.c marks.c meter.c pending.c routes.c)

gpupool_test(layers_check ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/check_script.py
  ${CMAKE_C_COMPILER} $<JOIN:$<TARGET_OBJECTS:gpupool_checked_objects>,:>
  $<JOIN:$<TARGET_OBJECTS:gpupool_checked_hooks>,:>)
