# Passes if compiling CASE gives one short error that holds the text of each `// expect: TEXT` line.
cmake_minimum_required(VERSION 3.25)

set(max_lines 30)

file(STRINGS ${CASE} not_precompiled REGEX "^// not precompiled")
if(PRECOMPILED AND NOT not_precompiled)
  set(options -include ${PRECOMPILED})
endif()
set(ENV{LC_ALL} C)
execute_process(COMMAND ${COMPILER} @${FLAGS} -DPADDOCK_COMPILED -fsyntax-only ${options} ${CASE}
                RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
message(NOTICE "${output}")
if(status EQUAL 0)
  message(FATAL_ERROR "It compiles, and must not.")
endif()

string(REGEX MATCHALL "\n" lines "${output}")
list(LENGTH lines count)
if(count GREATER max_lines)
  message(SEND_ERROR "The message is ${count} lines long. The limit is ${max_lines}.")
endif()

# Quoted source does not count: the compiler's own words must name the culprit.
string(REGEX REPLACE "\n *[0-9]+ \\|[^\n]*" "" output "${output}")

string(REGEX MATCHALL ": (fatal )?error: " errors "${output}")
list(LENGTH errors count)
if(NOT count EQUAL 1)
  message(SEND_ERROR "It gives ${count} errors instead of one.")
endif()

file(READ ${CASE} rest)
set(expectation "// expect: ([^\r\n]+)(.*)")
if(NOT rest MATCHES "${expectation}")
  message(SEND_ERROR "The case has no `// expect: TEXT` line.")
endif()
while(rest MATCHES "${expectation}")
  set(rest "${CMAKE_MATCH_2}")
  string(FIND "${output}" "${CMAKE_MATCH_1}" position)
  if(position EQUAL -1)
    message(SEND_ERROR "The message lacks: ${CMAKE_MATCH_1}")
  endif()
endwhile()
