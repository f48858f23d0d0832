# Checks each #include under ROOT/paddock against the layers and against cmake/packages.cmake.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/packages.cmake)

# From the bottom up. A folder includes only itself and the rows before its own.
set(rows
    "core"
    "tracing schema net os"
    "sandbox"
    "agent"
    "run"
    "models backends capabilities mcp stores exporters"
    "durable realtime compose"
    "paddock.hpp")
set(system_headers "^(sys|linux|asm|arpa|net|netinet)$")

set(height 0)
foreach(row IN LISTS rows)
  math(EXPR height "${height} + 1")
  separate_arguments(row)
  foreach(folder IN LISTS row)
    set(height_${folder} ${height})
  endforeach()
endforeach()

# The layer of a path under paddock/. A folder of detail/ is part of the layer that it implements.
function(layer_of path result)
  string(REGEX REPLACE "^paddock/(detail/)?([^/]+).*" "\\2" ${result} ${path})
  if(path MATCHES "^paddock/detail/" AND DEFINED paddock_layer_of_${${result}})
    set(${result} ${paddock_layer_of_${${result}}})
  endif()
  return(PROPAGATE ${result})
endfunction()

# `openssl/ssl.h` gives `openssl`, and `zstd.h` gives `zstd`.
function(library_of header result)
  string(REGEX MATCH "^[^/.]+" ${result} ${header})
  return(PROPAGATE ${result})
endfunction()

function(libraries_of result)
  paddock_field(headers HEADER ${ARGN})
  foreach(header IN LISTS headers)
    library_of(${header} library)
    list(APPEND ${result} ${library})
  endforeach()
  return(PROPAGATE ${result})
endfunction()

libraries_of(core_libraries ${paddock_core_packages})
foreach(component IN LISTS paddock_components)
  libraries_of(leaf_libraries ${paddock_${component}_packages})
endforeach()

function(complain file problem)
  message(NOTICE "${file}: ${problem}")
  set(failed TRUE PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/paddock/*.hpp ${ROOT}/paddock/*.ipp)
foreach(file IN LISTS files)
  layer_of(${file} folder)
  if(NOT height_${folder})
    complain(${file} "${folder} is in no row of tests/layout/check.cmake")
  endif()
  file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include")
  foreach(line IN LISTS lines)
    if(NOT line MATCHES "^ *# *include *<([^>]+)>")
      complain(${file} "write `${line}` with angle brackets and the whole path")
      continue()
    endif()
    set(header ${CMAKE_MATCH_1})
    library_of(${header} library)
    if(header MATCHES "^paddock/")
      list(APPEND includes_${file} ${header})
      layer_of(${header} included)
      if(NOT included STREQUAL folder AND NOT height_${included} LESS height_${folder})
        complain(${file} "includes ${header}, which is not below it")
      endif()
    elseif(library IN_LIST leaf_libraries)
      set(leaf_${file} ${header})
    elseif(header MATCHES "/" AND NOT library IN_LIST core_libraries AND NOT library MATCHES "${system_headers}")
      complain(${file} "includes ${header}, which is in no package of cmake/packages.cmake")
    endif()
  endforeach()
endforeach()

# The umbrella header must need the core packages only, and so must each .ipp file whose unit names no others.
set(pending ${files})
list(FILTER pending INCLUDE REGEX "^paddock/paddock.hpp$|\\.ipp$")
foreach(unit IN LISTS paddock_units)
  if(paddock_unit_${unit}_NEEDS)
    list(FILTER pending EXCLUDE REGEX ${paddock_unit_${unit}_REGEX})
  endif()
endforeach()
while(pending)
  list(POP_BACK pending file)
  if(NOT seen_${file})
    set(seen_${file} TRUE)
    list(APPEND pending ${includes_${file}})
    if(leaf_${file})
      complain(${file} "needs a component for ${leaf_${file}}, but paddock.hpp or an .ipp file includes it")
    endif()
  endif()
endwhile()

if(failed OR NOT files)
  message(FATAL_ERROR "The layout is broken.")
endif()
