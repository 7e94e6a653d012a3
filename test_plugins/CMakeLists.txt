add_compile_options(-Wno-unused-parameter -Wno-missing-field-initializers)

add_library(fixture_support STATIC
    fixtures.c ${PROJECT_SOURCE_DIR}/csrc/backend/wire_write.c ${GENERATED}/wire_tables.c)
set_source_files_properties(${GENERATED}/wire_tables.c PROPERTIES GENERATED TRUE)
target_compile_options(fixture_support PRIVATE -fdata-sections)
target_link_libraries(fixture_support PUBLIC internals)

foreach(part common base details names overrides serialization policies)
    add_library(fixture_${part} OBJECT ${part}.c)
    target_link_libraries(fixture_${part} PRIVATE internals)
endforeach()

# fixture(NAME FOLDER PARTS...) builds FOLDER/libtest_NAME_plugin.so.
function(fixture name folder)
    set(target test_${name}_plugin)
    list(TRANSFORM ARGN PREPEND fixture_)
    add_library(${target} MODULE select.c)
    target_compile_definitions(${target} PRIVATE FIXTURE=${name})
    target_link_libraries(${target} PRIVATE fixture_common ${ARGN} fixture_support)
    # Fixtures must not bind to each other's symbols, however they are loaded.
    target_link_options(${target} PRIVATE LINKER:--gc-sections,-Bsymbolic)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
    install(TARGETS ${target} LIBRARY DESTINATION ${INSTALL_ROOT}lib/test_plugins/${folder})
endfunction()

set(usual base details serialization)
fixture(good_default default ${usual} names)
foreach(name
        autotune duplicate_id_a duplicate_id_b faulty good incompatible_version
        knob_constraint_validation knobs malformed_version no_applicable_engines_a
        no_applicable_engines_b pass_by_value pass_by_value_recorder version_liar version_zero)
    fixture(${name} custom ${usual})
endforeach()
foreach(name execute_fails hashed_name lying_engine_name mismatched_name)
    fixture(${name} custom ${usual} names)
endforeach()
foreach(name override_implementing second_override)
    fixture(${name} custom ${usual} overrides)
endforeach()
fixture(override_omitting custom base details)
fixture(incomplete_api custom)
fixture(heuristic heuristics policies)
