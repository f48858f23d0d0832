target_compile_definitions(test_consumer PRIVATE PADDOCK_CMAKE="${CMAKE_COMMAND}" PADDOCK_CXX="${CMAKE_CXX_COMPILER}")

# Lets the consumer that uses FetchContent find this build's packages.
file(CONFIGURE OUTPUT consumer/packages.cmake
     CONTENT "set(CMAKE_PREFIX_PATH [[${paddock_found_in}]] CACHE PATH \"\")\n")
