cmake_minimum_required(VERSION 3.25)
project(paddock VERSION 0.1.0 DESCRIPTION "Typed agents that do real work on files" LANGUAGES CXX)

option(PADDOCK_BUILD_PROGRAMS "Build the paddock program, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(PADDOCK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

include(cmake/dependencies.cmake)
include(cmake/library.cmake)

if(PADDOCK_BUILD_PROGRAMS OR PADDOCK_BUILD_TESTS)
  include(cmake/programs.cmake)
endif()
if(PADDOCK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
