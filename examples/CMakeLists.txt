paddock_add_program(paddock paddock cli11)
# The work is done in paddock::compiled, so optimising this further would only make it slower to build.
target_compile_options(paddock_objects PRIVATE $<$<CONFIG:Release>:-O1>)

foreach(name IN ITEMS demo voice durable)
  paddock_add_program(${name} ${name} cli11)
  paddock_compile_quickly(${name}_objects)
endforeach()
target_compile_definitions(demo_objects PRIVATE PADDOCK_DEMO_PROJECT="${CMAKE_CURRENT_SOURCE_DIR}/demo/project")
add_custom_target(run_demo COMMAND demo WORKING_DIRECTORY ${PROJECT_BINARY_DIR} USES_TERMINAL)
add_dependencies(run_demo paddock)

# Each NAME.cpp is the program NAME.
set(CMAKE_UNITY_BUILD OFF)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE paddock_everything paddock::needs::cli11)
  paddock_compile_quickly(${name})
endforeach()
