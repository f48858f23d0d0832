target_compile_definitions(test_consumer PRIVATE PADDOCK_CMAKE="${CMAKE_COMMAND}" PADDOCK_CXX="${CMAKE_CXX_COMPILER}")

# Lets the consumer that uses FetchContent find this build's packages.
file(CONFIGURE OUTPUT consumer/packages.cmake
     CONTENT "set(CMAKE_PREFIX_PATH [[${paddock_found_in}]] CACHE PATH \"\")\n")

# Tells a plain compiler command where this build found its libraries and bubblewrap.
list(TRANSFORM paddock_library_folders REPLACE ".+" "\"-L\\0\" \"-Wl,-rpath,\\0\"" OUTPUT_VARIABLE paths)
get_property(bubblewrap TARGET paddock::needs::bubblewrap PROPERTY INTERFACE_COMPILE_DEFINITIONS)
list(TRANSFORM bubblewrap REPLACE ".+" "'-D\\0'")
string(JOIN " " paths ${paths} ${bubblewrap})
file(CONFIGURE OUTPUT consumer/paths.rsp CONTENT "${paths}\n")
