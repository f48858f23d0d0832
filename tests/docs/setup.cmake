set(work ${CMAKE_CURRENT_BINARY_DIR}/docs)

file(GLOB pages CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/README.md
     ${PROJECT_SOURCE_DIR}/docs/*.md ${PROJECT_SOURCE_DIR}/docs/*/*.md)
foreach(page IN LISTS pages)
  add_script_test(${page} docs PAGE=${PROJECT_SOURCE_DIR}/${page} WORK=${work} PRECOMPILED=${precompiled_header})
endforeach()

function(refuse_page name line text)
  set(page "${work}/${name}.md")
  file(CONFIGURE OUTPUT ${page} CONTENT "${text}")
  add_refusal_test(${name} docs "\\.md:${line}:[0-9:]* error[^\n]*missing" PAGE=${page} WORK=${work} ${ARGN})
endfunction()

refuse_page("a broken program" 5 "Text; [\n\n```cpp\nint main() {\n  return missing;\n}\n```\n")
refuse_page("a broken statement" 9
            "```cpp\n#include <list>\nstd::list<int> a;\n```\n\n- Item\n  ```cpp\n  a.clear();\n  missing();\n  ```\n"
            PRECOMPILED=${precompiled_header})
refuse_page("a broken declaration" 3 "```cpp\r\n// At namespace scope\r\nint f() { return missing; }\r\n```"
            PRECOMPILED=${precompiled_header})
refuse_page("an open block" 2 "```cpp\nint a;\n")
