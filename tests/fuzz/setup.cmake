file(GLOB targets CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*_targets.cpp)
target_sources(test_fuzz PRIVATE ${targets})

option(PADDOCK_FUZZ "Build the program `fuzzer`, and guide it by the library's coverage; needs clang and a sanitizer" OFF)
if(PADDOCK_FUZZ)
  target_compile_options(paddock_compiled PRIVATE -fsanitize=fuzzer-no-link)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR}.a
                  OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_executable(fuzzer ${CMAKE_CURRENT_LIST_DIR}/fuzzer.cpp ${targets})
  target_include_directories(fuzzer PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(fuzzer PRIVATE -fsanitize=fuzzer-no-link)
  target_link_libraries(fuzzer PRIVATE paddock_everything ${runtime})
endif()
