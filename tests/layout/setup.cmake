add_script_test("includes point downward, and to declared packages" layout ROOT=${PROJECT_SOURCE_DIR}/include)

# Each argument after `complaint` is FILE=HEADER: a file under paddock/, and what it includes.
function(refuse_tree name complaint)
  set(root "${CMAKE_CURRENT_BINARY_DIR}/layout/${name}")
  foreach(entry IN LISTS ARGN)
    string(REGEX MATCH "(.+)=(.+)" entry ${entry})
    file(CONFIGURE OUTPUT ${root}/paddock/${CMAKE_MATCH_1} CONTENT "#include <${CMAKE_MATCH_2}>\n")
  endforeach()
  add_refusal_test(${name} layout ${complaint} ROOT=${root})
endfunction()

refuse_tree("an upward include" "not below" core/a.hpp=paddock/run/b.hpp)
refuse_tree("one plug-in inside another" "not below" models/a.ipp=paddock/stores/b.hpp)
refuse_tree("an unknown folder" "no row" extras/a.hpp=string)
refuse_tree("an undeclared package" "no package" core/a.hpp=curl/curl.h)
refuse_tree("a leaf in the core" "needs a component" paddock.hpp=paddock/os/a.hpp os/a.hpp=paddock/os/b.hpp
            os/b.hpp=sqlite3.h)
