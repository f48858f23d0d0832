# Settings for the project's own programs. None of them reaches a consumer.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(PADDOCK_WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
add_compile_options(${PADDOCK_WARNINGS})
target_compile_options(paddock_compiled PRIVATE ${PADDOCK_WARNINGS})
