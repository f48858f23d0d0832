# Fixtures, and the tests that run the compiler themselves.

# Adds the fixture `name`, whose service is held by the hidden test case "fixture: NAME" of `program`. Sets `result` to
# the properties of a test that takes its turn with that service.
function(add_service_fixture name program result)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/fixture-${name}.json)
  set(script sh ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fixture.sh)
  add_test(NAME "harness: start ${name}" COMMAND ${script} start ${file} $<TARGET_FILE:${program}> "fixture: ${name}")
  add_test(NAME "harness: stop ${name}" COMMAND ${script} stop ${file})
  set_tests_properties("harness: start ${name}" PROPERTIES FIXTURES_SETUP ${name})
  set_tests_properties("harness: stop ${name}" PROPERTIES FIXTURES_CLEANUP ${name})
  set(${result} FIXTURES_REQUIRED ${name} RESOURCE_LOCK ${name} ENVIRONMENT PADDOCK_TEST_FIXTURE=${file} PARENT_SCOPE)
endfunction()

# A response file with the standard and every include folder. The checks of .ci/run use it too.
set(compiler_flags ${PROJECT_BINARY_DIR}/flags.rsp)
add_library(every_package INTERFACE)
paddock_link_packages(every_package INTERFACE ${paddock_required})
foreach(package IN LISTS paddock_optional_packages)
  if(TARGET paddock::needs::${package})
    paddock_link_packages(every_package INTERFACE ${package})
  endif()
endforeach()
set(includes "$<REMOVE_DUPLICATES:$<TARGET_PROPERTY:every_package,INTERFACE_INCLUDE_DIRECTORIES>>")
set(includes "$<$<BOOL:${includes}>:-isystem \"$<JOIN:${includes},\" -isystem \">\">")
file(GENERATE OUTPUT ${compiler_flags} CONTENT "-std=c++20 -I\"${PROJECT_SOURCE_DIR}/include\" ${includes}\n")

# The fixture `precompiled` precompiles paddock.hpp for `-include ${precompiled_header}`.
set(precompiled_header ${PROJECT_BINARY_DIR}/tests/precompiled/all.hpp)
file(CONFIGURE OUTPUT ${precompiled_header} CONTENT "#include <paddock/paddock.hpp>\n")
add_test(NAME "harness: precompile paddock.hpp"
         COMMAND ${CMAKE_CXX_COMPILER} @${compiler_flags} -DPADDOCK_COMPILED -x c++-header ${precompiled_header}
                 -o ${precompiled_header}.$<IF:$<STREQUAL:${CMAKE_CXX_COMPILER_ID},GNU>,gch,pch>)
set_tests_properties("harness: precompile paddock.hpp" PROPERTIES FIXTURES_SETUP precompiled)

# Adds a test that runs the check.cmake beside the caller, with COMPILER, FLAGS and the given NAME=VALUE settings.
function(add_script_test name label)
  list(TRANSFORM ARGN PREPEND -D)
  add_test(NAME "${label}: ${name}" COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${compiler_flags}
                                            ${ARGN} -P ${CMAKE_CURRENT_LIST_DIR}/check.cmake)
  set_tests_properties("${label}: ${name}" PROPERTIES LABELS ${label})
  if(ARGN MATCHES "-DPRECOMPILED=")
    set_tests_properties("${label}: ${name}" PROPERTIES FIXTURES_REQUIRED precompiled)
  endif()
endfunction()

# The same, for faulty input: the check must refuse it with `complaint`.
function(add_refusal_test name label complaint)
  add_script_test("the check refuses ${name}" ${label} ${ARGN})
  set_tests_properties("${label}: the check refuses ${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${complaint}")
endfunction()
