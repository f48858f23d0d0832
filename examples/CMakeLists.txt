# The work is done in paddock::compiled, so optimising these further would only make them slower to build.
add_compile_options($<$<CONFIG:Release>:-O1>)

paddock_add_program(paddock paddock cli11)
paddock_add_program(demo demo cli11)
paddock_add_program(voice voice cli11)
paddock_add_program(durable durable cli11)
if(TARGET demo)
  target_compile_definitions(demo_objects PRIVATE PADDOCK_DEMO_PROJECT="${CMAKE_CURRENT_SOURCE_DIR}/demo/project")
  add_custom_target(run_demo COMMAND demo WORKING_DIRECTORY ${PROJECT_BINARY_DIR} USES_TERMINAL)
  if(TARGET paddock)
    add_dependencies(run_demo paddock)
  endif()
endif()

file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
add_library(examples_precompiled OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(examples_precompiled PRIVATE paddock_everything paddock::needs::cli11)
target_precompile_headers(examples_precompiled PRIVATE ${paddock_precompiled})

# Each NAME.cpp is the program NAME.
set(CMAKE_UNITY_BUILD OFF)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE paddock_everything paddock::needs::cli11)
  target_precompile_headers(${name} REUSE_FROM examples_precompiled)
endforeach()
