cmake_minimum_required(VERSION 3.20...4.0)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(pyhipdnn VERSION ${version} LANGUAGES C)

option(PYHIPDNN_WERROR "Treat compiler warnings as errors" OFF)
set(PYHIPDNN_SANITIZE "" CACHE STRING "Build the C tests with this sanitizer: address or thread")

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${PYHIPDNN_WERROR}>:-Werror>)

find_package(Threads REQUIRED)

# A wheel holds the same tree as a plain install, inside the Python package.
if(SKBUILD)
    find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.SABIModule)
    set(INSTALL_ROOT hipdnn_backend/)
else()
    find_package(Python 3.12 REQUIRED COMPONENTS Interpreter)
    set(INSTALL_ROOT "")
endif()

# ---- libhipdnn_backend.so

set(GENERATED ${PROJECT_BINARY_DIR}/generated)
file(GLOB GENERATOR_SOURCES CONFIGURE_DEPENDS csrc/generate/*.py)
file(GLOB_RECURSE MODEL_SOURCES CONFIGURE_DEPENDS hipdnn_backend/model/*.py)
file(GLOB PUBLIC_HEADERS CONFIGURE_DEPENDS csrc/include/*.h plugin_sdk/include/*/*.h)
file(GLOB LIBRARY_SOURCES CONFIGURE_DEPENDS csrc/backend/*.c csrc/bridge/*.c csrc/player/*.c)
set(WITH_SOURCES ${CMAKE_COMMAND} -E chdir ${PROJECT_SOURCE_DIR})
set(GENERATED_SOURCES ${GENERATED}/wire_tables.c ${GENERATED}/descriptor_tables.c)

# -S keeps out any installed copy of the package: the tables come from this tree's model.
add_custom_command(
    OUTPUT ${GENERATED_SOURCES} ${GENERATED}/schema.h
        ${GENERATED}/include/hipdnn_plugin_sdk/GraphReader.h
    COMMAND ${WITH_SOURCES} ${Python_EXECUTABLE} -S -B -m csrc.generate tables ${GENERATED}
    DEPENDS ${GENERATOR_SOURCES} ${MODEL_SOURCES} ${PUBLIC_HEADERS}
    COMMENT "Generating tables and schemas")
add_custom_target(tables DEPENDS ${GENERATED_SOURCES})

add_library(hipdnn_headers INTERFACE)
target_include_directories(hipdnn_headers INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/plugin_sdk/include>
    $<BUILD_INTERFACE:${GENERATED}/include>
    $<INSTALL_INTERFACE:${INSTALL_ROOT}include/hipdnn/backend>
    $<INSTALL_INTERFACE:${INSTALL_ROOT}include>)

# What anything needs that compiles the library's own sources.
add_library(internals INTERFACE)
target_compile_definitions(internals INTERFACE _GNU_SOURCE PYHIPDNN_VERSION="${PROJECT_VERSION}")
target_include_directories(internals INTERFACE csrc ${GENERATED})
target_link_libraries(internals INTERFACE hipdnn_headers Threads::Threads ${CMAKE_DL_LIBS} m)
add_dependencies(internals tables)

add_library(hipdnn_backend SHARED ${LIBRARY_SOURCES} ${GENERATED_SOURCES})
target_link_libraries(hipdnn_backend PUBLIC hipdnn_headers PRIVATE $<BUILD_INTERFACE:internals>)
# Python and worker threads hold pointers into the library, so it must never be unloaded.
target_link_options(hipdnn_backend PRIVATE
    LINKER:-z,nodelete LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/backend/exports.map)

install(TARGETS hipdnn_backend hipdnn_headers EXPORT package LIBRARY DESTINATION ${INSTALL_ROOT}lib)
install(DIRECTORY csrc/include/ DESTINATION ${INSTALL_ROOT}include/hipdnn/backend)
install(DIRECTORY plugin_sdk/include/ ${GENERATED}/include/ DESTINATION ${INSTALL_ROOT}include)
install(DIRECTORY ${GENERATED}/schemas DESTINATION ${INSTALL_ROOT}share/hipdnn)
install(DIRECTORY hipdnn_providers/plugins/ DESTINATION ${INSTALL_ROOT}lib/hipdnn_plugins/engines
    FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)

include(CMakePackageConfigHelpers)
set(PACKAGE_FOLDER ${INSTALL_ROOT}lib/cmake/hipdnn_backend)
write_basic_package_version_file(hipdnn_backendConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT package FILE hipdnn_backendConfig.cmake DESTINATION ${PACKAGE_FOLDER})
install(FILES ${PROJECT_BINARY_DIR}/hipdnn_backendConfigVersion.cmake DESTINATION ${PACKAGE_FOLDER})

add_subdirectory(test_plugins)
if(PYHIPDNN_SANITIZE)
    add_subdirectory(tests/backend/native)
endif()

# ---- Python extension modules

# python_module(PACKAGE NAME SOURCES...) builds PACKAGE/NAME.abi3.so, linked to the backend.
function(python_module package name)
    Python_add_library(${name} MODULE WITH_SOABI USE_SABI 3.12 ${ARGN})
    target_link_libraries(${name} PRIVATE hipdnn_backend)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN/../hipdnn_backend/lib")
    install(TARGETS ${name} LIBRARY DESTINATION ${package})
endfunction()

if(SKBUILD)
    add_custom_command(
        OUTPUT ${GENERATED}/bindings.c
        COMMAND ${WITH_SOURCES} ${Python_EXECUTABLE} -B -m csrc.generate bindings ${GENERATED}
        DEPENDS ${GENERATOR_SOURCES} ${PUBLIC_HEADERS}
        COMMENT "Generating the cffi module")
    python_module(hipdnn_backend _bindings ${GENERATED}/bindings.c)
    target_compile_options(_bindings PRIVATE -w)

    file(GLOB LAUNCHER_SOURCES CONFIGURE_DEPENDS csrc/extension/*.c)
    python_module(hipdnn_frontend _launcher ${LAUNCHER_SOURCES})
endif()
