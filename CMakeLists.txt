cmake_minimum_required(VERSION 3.20...4.0)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(pyhipdnn VERSION ${version} LANGUAGES C)

option(PYHIPDNN_WERROR "Treat compiler warnings as errors" OFF)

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
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
    set(INSTALL_ROOT hipdnn_backend/)
else()
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
    set(INSTALL_ROOT "")
endif()

# ---- libhipdnn_backend.so

set(GENERATED ${PROJECT_BINARY_DIR}/generated)
file(GLOB GENERATOR_SOURCES CONFIGURE_DEPENDS csrc/generate/*.py)
file(GLOB PUBLIC_HEADERS CONFIGURE_DEPENDS csrc/include/*.h plugin_sdk/include/*/*.h)
file(GLOB LIBRARY_SOURCES CONFIGURE_DEPENDS csrc/backend/*.c csrc/bridge/*.c csrc/player/*.c)

add_library(hipdnn_headers INTERFACE)
target_include_directories(hipdnn_headers INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/plugin_sdk/include>
    $<INSTALL_INTERFACE:${INSTALL_ROOT}include/hipdnn/backend>
    $<INSTALL_INTERFACE:${INSTALL_ROOT}include>)

add_library(hipdnn_backend SHARED ${LIBRARY_SOURCES})
target_compile_definitions(hipdnn_backend PRIVATE _GNU_SOURCE PYHIPDNN_VERSION="${PROJECT_VERSION}")
target_include_directories(hipdnn_backend PRIVATE csrc ${GENERATED})
target_link_libraries(hipdnn_backend PUBLIC hipdnn_headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
# Python and worker threads hold pointers into the library, so it must never be unloaded.
target_link_options(hipdnn_backend PRIVATE
    LINKER:-z,nodelete LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/backend/exports.map)

install(TARGETS hipdnn_backend hipdnn_headers EXPORT package LIBRARY DESTINATION ${INSTALL_ROOT}lib)
install(DIRECTORY csrc/include/ DESTINATION ${INSTALL_ROOT}include/hipdnn/backend)
install(DIRECTORY plugin_sdk/include/ DESTINATION ${INSTALL_ROOT}include)
set(ENGINE_PLUGIN_FOLDER ${INSTALL_ROOT}lib/hipdnn_plugins/engines)

# ---- Python extension modules

# python_module(PACKAGE NAME SOURCES...) builds PACKAGE/NAME.abi3.so, linked to the backend.
function(python_module package name)
    Python_add_library(${name} MODULE WITH_SOABI USE_SABI 3.11 ${ARGN})
    target_link_libraries(${name} PRIVATE hipdnn_backend)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "$ORIGIN/../hipdnn_backend/lib")
    install(TARGETS ${name} LIBRARY DESTINATION ${package})
endfunction()
