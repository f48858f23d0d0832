# Compiles the cpp blocks of PAGE, by the rule in docs/contributing.md. Errors point at the page's own lines.
cmake_minimum_required(VERSION 3.25)

cmake_path(GET PAGE STEM page_name)

function(compile name text)
  set(source "${WORK}/${page_name}-${name}.cpp")
  file(WRITE ${source} "${text}")
  execute_process(COMMAND ${COMPILER} @${FLAGS} -DPADDOCK_COMPILED -fsyntax-only ${ARGN} ${source}
                  RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(SEND_ERROR "The code above does not compile. It was put together in ${source}")
  endif()
endfunction()

# Moves the start of `rest` into `taken`, and advances `line` past it.
macro(take length)
  string(SUBSTRING "${rest}" 0 ${length} taken)
  string(SUBSTRING "${rest}" ${length} -1 rest)
  string(REGEX MATCHALL "\n" breaks "${taken}")
  list(LENGTH breaks count)
  math(EXPR line "${line} + ${count}")
endmacro()

file(READ ${PAGE} rest)
string(REPLACE "\r" "" rest "\n${rest}")
set(line 0)
while(rest MATCHES "\n *```(cpp|c\\+\\+) *\n")
  string(FIND "${rest}" "${CMAKE_MATCH_0}" start)
  string(LENGTH "${CMAKE_MATCH_0}" length)
  math(EXPR length "${start} + ${length}")
  take(${length})
  set(first_line ${line})
  set(place "#line ${line} \"${PAGE}\"\n")

  if(NOT rest MATCHES "(^|\n) *``` *(\n|$)")
    message(NOTICE "${PAGE}:${line}: error: the block's closing fence is missing")
    message(FATAL_ERROR "The page is malformed.")
  endif()
  string(FIND "${rest}" "${CMAKE_MATCH_0}" length)
  take(${length})

  if(taken MATCHES "(^|\n) *int main\\(")
    # Without the precompiled header, which would hide a missing #include.
    compile(${first_line} "${place}${taken}\n")
  elseif(taken MATCHES "^ *// At namespace scope")
    string(APPEND declarations "${place}${taken}\n")
  else()
    if(taken MATCHES "^(( *(#include|//)[^\n]*)?\n)* *#include[^\n]*")
      string(APPEND includes "${place}${CMAKE_MATCH_0}\n")
      string(LENGTH "${CMAKE_MATCH_0}" length)
      string(REGEX REPLACE "[^\n]" "" blank "${CMAKE_MATCH_0}")
      string(SUBSTRING "${taken}" ${length} -1 taken)
      string(PREPEND taken "${blank}")
    endif()
    # Each block's scope lies inside the last one's, so it may use an earlier name or declare it anew.
    string(APPEND statements "{\n${place}${taken}\n")
    string(APPEND closings "}")
  endif()
endwhile()

if(DEFINED declarations OR DEFINED statements)
  compile(statements "#include <paddock/paddock.hpp>\nnamespace pd = paddock;\n${includes}${declarations}\
auto statements_of_the_page() {\n${statements}${closings}}\n" -include ${PRECOMPILED})
endif()
