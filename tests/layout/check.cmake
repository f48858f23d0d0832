# Checks the files under ROOT/include/paddock against the rules of docs/architecture.md.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/packages.cmake)

# From the bottom up. A layer includes only itself and the rows before its own. Folders that are joined by + are one layer.
set(rows
    "core+detail/core"
    "detail/platform"
    "net+detail/io"
    "tracing+detail/tracing schema+detail/schema"
    "sandbox+detail/sandbox+detail/conformance"
    "detail/store"
    "detail/workspace"
    "detail/session"
    "agent+detail/agent"
    "run+detail/engine"
    "models+detail/models backends+detail/backends capabilities+detail/capabilities mcp+detail/mcp \
     stores+detail/stores exporters+detail/exporters"
    "durable+detail/durable realtime+detail/realtime compose+detail/compose"
    "paddock.hpp"
    "src.hpp+src")
set(system_header "^((sys|linux|asm|arpa|net|netinet)/.*|(dirent|fcntl|fnmatch|glob|grp|ifaddrs|netdb|poll|pthread|\
pty|pwd|sched|semaphore|signal|spawn|termios|unistd)\\.h)$")
set(most_files 35)

set(height 0)
foreach(row IN LISTS rows)
  math(EXPR height "${height} + 1")
  separate_arguments(row UNIX_COMMAND "${row}")
  foreach(layer IN LISTS row)
    string(REPLACE + ";" folders ${layer})
    foreach(folder IN LISTS folders)
      set(layer_${folder} ${layer})
    endforeach()
    set(height_${layer} ${height})
  endforeach()
endforeach()

function(layer_of path result)
  string(REGEX MATCH "^paddock/((detail/)?[^/]+)" folder ${path})
  set(${result} "${layer_${CMAKE_MATCH_1}}" PARENT_SCOPE)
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
  set_property(GLOBAL PROPERTY failed TRUE)
endfunction()

# Sets `reached` to the given files and all that they include. In the compiled mode, no header includes its .ipp file.
function(follow_includes mode)
  set(reached "")
  while(ARGN)
    list(POP_BACK ARGN file)
    if(NOT seen_${file})
      set(seen_${file} TRUE)
      list(APPEND reached ${file})
      list(APPEND ARGN ${includes_${file}})
      if(mode STREQUAL header-only)
        list(APPEND ARGN ${definitions_${file}})
      endif()
    endif()
  endwhile()
  return(PROPAGATE reached)
endfunction()

file(GLOB_RECURSE files RELATIVE ${ROOT}/include ${ROOT}/include/paddock/*.hpp ${ROOT}/include/paddock/*.ipp)
foreach(file IN LISTS files)
  layer_of(${file} layer)
  if(NOT layer)
    complain(${file} "its folder is in no row of tests/layout/check.cmake")
  endif()
  cmake_path(GET file STEM stem)
  file(STRINGS ${ROOT}/include/${file} lines REGEX "^ *# *include")
  foreach(line IN LISTS lines)
    if(NOT line MATCHES "^ *# *include *<([^>]+)>")
      complain(${file} "write `${line}` with angle brackets and the whole path")
      continue()
    endif()
    set(header ${CMAKE_MATCH_1})
    library_of(${header} library)
    if(header MATCHES "\\.ipp$" AND NOT file MATCHES "^paddock/src")
      set(definitions_${file} ${header})
      set(declared_${header} TRUE)
      if(NOT header MATCHES "/${stem}\\.ipp$")
        complain(${file} "includes ${header}, which is the .ipp file of another name")
      endif()
    elseif(header MATCHES "^paddock/")
      list(APPEND includes_${file} ${header})
      layer_of(${header} included)
      if(NOT included STREQUAL layer AND NOT height_${included} LESS height_${layer})
        complain(${file} "includes ${header}, which is not below it")
      endif()
    elseif(library IN_LIST leaf_libraries)
      set(leaf_${file} ${header})
    elseif(header MATCHES "${system_header}")
      if(NOT file MATCHES "^paddock/detail/platform/")
        complain(${file} "includes ${header}, but system calls belong in detail/platform/")
      endif()
    elseif(library STREQUAL range)
      set(range_v3_${file} TRUE)
    elseif(header MATCHES "/" AND NOT library IN_LIST core_libraries)
      complain(${file} "includes ${header}, which is in no package of cmake/packages.cmake")
    endif()
  endforeach()
endforeach()

set(definitions ${files})
list(FILTER definitions INCLUDE REGEX "\\.ipp$")
foreach(file IN LISTS definitions)
  if(NOT declared_${file})
    complain(${file} "no header of its name includes it")
  endif()
endforeach()

# What lies outside detail/ is in the API reference.
set(reference "")
if(EXISTS ${ROOT}/docs/api.md)
  file(READ ${ROOT}/docs/api.md reference)
endif()
foreach(file IN LISTS files)
  string(REGEX REPLACE "^paddock/" "" path ${file})
  if(NOT path MATCHES "^detail/" AND NOT reference MATCHES "(`|<paddock/)${path}[`>]")
    complain(${file} "is not documented in docs/api.md, and so belongs in detail/")
  endif()
endforeach()

file(GLOB_RECURSE everything RELATIVE ${ROOT} ${ROOT}/include/* ${ROOT}/tests/* ${ROOT}/examples/* ${ROOT}/benchmarks/*
     ${ROOT}/docs/*)
foreach(file IN LISTS everything)
  cmake_path(GET file PARENT_PATH folder)
  math(EXPR "count_${folder}" "${count_${folder}} + 1")
  if(count_${folder} EQUAL most_files)
    set(full_${folder} TRUE)
  elseif(full_${folder})
    complain(${folder} "has more than ${most_files} files")
    unset(full_${folder})
  endif()
endforeach()

# The umbrella header must need the core packages only, and so must each .ipp file whose unit names no others.
set(roots ${definitions})
foreach(unit IN LISTS paddock_units)
  if(paddock_unit_${unit}_NEEDS)
    list(FILTER roots EXCLUDE REGEX ${paddock_unit_${unit}_REGEX})
  endif()
endforeach()
follow_includes(header-only paddock/paddock.hpp ${roots})
foreach(file IN LISTS reached)
  if(leaf_${file})
    complain(${file} "needs a component for ${leaf_${file}}, but paddock.hpp or an .ipp file includes it")
  endif()
endforeach()

set(roots ${files})
list(FILTER roots EXCLUDE REGEX "^paddock/(detail/|src)")
follow_includes(compiled ${roots})
foreach(file IN LISTS reached)
  if(range_v3_${file})
    complain(${file} "needs range-v3, but a program reads it in the compiled mode")
  endif()
endforeach()

follow_includes(header-only paddock/agent/agent.hpp paddock/agent/team.hpp paddock/run/runner.hpp
                paddock/models/openai.hpp)
list(FILTER reached INCLUDE REGEX "^paddock/detail/(store|workspace|session|backends)/")
foreach(file IN LISTS reached)
  complain(${file} "is the sandbox's code, but an agent without a sandbox includes it")
endforeach()

# `source` must hold the given .ipp files, and no others.
function(check_source source)
  follow_includes(compiled ${source})
  list(FILTER reached INCLUDE REGEX "\\.ipp$")
  foreach(file IN LISTS definitions)
    if(file IN_LIST ARGN AND NOT file IN_LIST reached)
      complain(${source} "lacks ${file}")
    elseif(file IN_LIST reached AND NOT file IN_LIST ARGN)
      complain(${source} "has ${file}, which is not its own")
    endif()
  endforeach()
endfunction()

# src.hpp has the core's definitions, and src/COMPONENT.hpp has those of the units that serve the component.
set(core ${definitions})
foreach(unit IN LISTS paddock_units)
  set(unit_files ${core})
  list(FILTER unit_files INCLUDE REGEX ${paddock_unit_${unit}_REGEX})
  list(FILTER core EXCLUDE REGEX ${paddock_unit_${unit}_REGEX})
  foreach(component IN LISTS paddock_unit_${unit}_FOR)
    list(APPEND files_of_${component} ${unit_files})
  endforeach()
endforeach()
check_source(paddock/src.hpp ${core})
foreach(component IN LISTS paddock_components)
  if(files_of_${component})
    check_source(paddock/src/${component}.hpp ${core} ${files_of_${component}})
  endif()
endforeach()

get_property(failed GLOBAL PROPERTY failed)
if(failed OR NOT files)
  message(FATAL_ERROR "The layout is broken.")
endif()
