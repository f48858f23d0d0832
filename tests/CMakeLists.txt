find_file(catch_module Catch.cmake PATHS ${Catch2_DIR} ${Catch2_SOURCE_DIR}/extras NO_DEFAULT_PATH NO_CACHE REQUIRED)
include(${catch_module})

# Optimising the tests would take far longer than running them. The library under test keeps its optimisation.
add_compile_options($<$<CONFIG:Release>:-O0>)

set(PADDOCK_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH "Outside specifications and test data, if present")

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC PADDOCK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           PADDOCK_BINARY_DIR="${PROJECT_BINARY_DIR}" PADDOCK_SHARED_DIR="${PADDOCK_SHARED_DIR}")
target_link_libraries(test_support PUBLIC paddock_everything paddock::needs::catch2)
target_precompile_headers(test_support PRIVATE support/precompiled.hpp ${paddock_common_headers})
if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
  # Tests may rely on what that header includes.
  target_compile_options(test_support PUBLIC -include${CMAKE_CURRENT_SOURCE_DIR}/support/precompiled.hpp)
endif()

include(harness.cmake)

# Builds all that the tests run, and no other example or benchmark.
add_custom_target(tests)
foreach(program IN ITEMS paddock demo)
  if(TARGET ${program})
    add_dependencies(tests ${program})
  endif()
endforeach()

# Each folder's *_test.cpp files make one program, test_FOLDER. Tags become CTest labels.
# A folder's setup.cmake, if it has one, adds libraries, fixtures and other kinds of test. If it sets
# `shared_service`, the folder's tests with that tag share one instance of the service.
file(GLOB setups CONFIGURE_DEPENDS */setup.cmake)
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(sources)
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} PRIVATE test_support)
    target_precompile_headers(test_${folder} REUSE_FROM test_support)
    add_dependencies(tests test_${folder})
  endif()
  set(shared_service "")
  set(setup ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/setup.cmake)
  if(setup IN_LIST setups)
    include(${setup})
  endif()
  set(discovery test_${folder} TEST_PREFIX "${folder}: " ADD_TAGS_AS_LABELS)
  if(shared_service)
    add_service_fixture(${shared_service} test_${folder} properties)
    catch_discover_tests(${discovery} TEST_SPEC "[${shared_service}]" PROPERTIES ${properties})
    catch_discover_tests(${discovery} TEST_SPEC "~[${shared_service}]")
  elseif(sources)
    catch_discover_tests(${discovery})
  endif()
endforeach()
