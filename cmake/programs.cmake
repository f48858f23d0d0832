# Settings for the project's own programs and tests. None of them reaches a consumer.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)

set(paddock_warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # When optimising, g++ 12 reports an impossible overlap inside std::string (GCC bug 105329).
  list(APPEND paddock_warnings $<$<CONFIG:Release,RelWithDebInfo>:-Wno-restrict>)
endif()
add_compile_options(${paddock_warnings})
target_compile_options(paddock_compiled PRIVATE ${paddock_warnings})

# Every program is offered every component that can be built, and keeps only the code and the libraries that it uses.
add_library(paddock_everything INTERFACE)
target_link_libraries(paddock_everything INTERFACE paddock::compiled)
foreach(component IN LISTS paddock_components)
  paddock_have(found ${paddock_${component}_packages})
  if(found)
    target_link_libraries(paddock_everything INTERFACE paddock::${component})
  else()
    list(JOIN paddock_${component}_packages ", " names)
    message(STATUS "Leaving out the optional component ${component}, which needs: ${names}")
  endif()
endforeach()
foreach(package IN LISTS paddock_optional_packages)
  if(TARGET paddock::needs::${package})
    string(TOUPPER ${package} name)
    target_compile_definitions(paddock_everything INTERFACE PADDOCK_HAS_${name})
  endif()
endforeach()
add_link_options(LINKER:--as-needed LINKER:--gc-sections)

# Adds a program made of a folder's sources, if it has any. They go in the object library NAME_objects, which lets Make
# compile them while paddock::compiled is still being built.
function(paddock_add_program name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_library(${name}_objects OBJECT ${sources})
    target_link_libraries(${name}_objects PUBLIC paddock_everything)
    paddock_link_packages(${name}_objects PUBLIC ${ARGN})
    add_executable(${name})
    target_link_libraries(${name} PRIVATE ${name}_objects)
  endif()
endfunction()

# A unity build is a build from scratch, so it precompiles paddock's own headers too. In any other build, that would
# recompile everything after each edit.
set(paddock_common_headers <filesystem> <iostream> <thread> <nlohmann/json.hpp>)
if(CMAKE_UNITY_BUILD)
  list(APPEND paddock_common_headers <paddock/paddock.hpp>)
endif()

# Leaves a target unoptimised, for programs whose work is done in paddock::compiled. Such targets share one precompiled
# header.
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
add_library(paddock_precompiled_header OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(paddock_precompiled_header PRIVATE paddock_everything)
target_compile_options(paddock_precompiled_header PRIVATE $<$<CONFIG:Release>:-O0>)
target_precompile_headers(paddock_precompiled_header PRIVATE ${paddock_common_headers})
function(paddock_compile_quickly target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O0>)
  target_precompile_headers(${target} REUSE_FROM paddock_precompiled_header)
endfunction()
