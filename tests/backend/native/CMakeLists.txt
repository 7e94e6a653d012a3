# The library's sources and the C tests in one program each, built by clang with sanitizers.
# PYHIPDNN_SANITIZE is "address" (with UBSan, LeakSanitizer and the fuzzers) or "thread".

add_library(sanitized OBJECT ${LIBRARY_SOURCES} ${GENERATED_SOURCES} scenario.c)
set_source_files_properties(${GENERATED_SOURCES} PROPERTIES GENERATED TRUE)
target_link_libraries(sanitized PUBLIC internals)
target_compile_definitions(sanitized PUBLIC PYHIPDNN_FAULT_INJECTION)

if(PYHIPDNN_SANITIZE STREQUAL thread)
    set(flags -fsanitize=thread)
    set(programs threads)
else()
    set(flags -O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
    set(programs allocation_faults fuzz_calls fuzz_graph fuzz_plan fuzz_program)
    set_source_files_properties(fuzz_program.c PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
endif()
target_compile_options(sanitized PUBLIC ${flags} -gline-tables-only)
target_link_options(sanitized PUBLIC ${flags})

foreach(program ${programs})
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} PRIVATE sanitized)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    if(program MATCHES ^fuzz_)
        target_link_options(${program} PRIVATE -fsanitize=fuzzer)
    endif()
endforeach()
add_custom_target(native_tests DEPENDS ${programs})
