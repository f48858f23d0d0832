# Finds the packages of packages.cmake. Nothing here downloads or installs.
#
# All packages are searched for in one order, and nothing is cached. So a prefix that holds a package's headers also
# supplies its libraries, even if it gained that package only as a dependency of another.

# Declares a package. It is found by one of
#   HEADER, with LIBRARIES if it has any;
#   CONFIG, the name of its own CMake package;
#   PROGRAM, whose path becomes the macro DEFINE if it is not on the PATH.
# TARGET is used as it is, where the enclosing project has defined it. The rest say where to get it.
macro(paddock_package name)
  cmake_parse_arguments(paddock_${name} "" "HEADER;CONFIG;PROGRAM;DEFINE;VERSION;TARGET;CONDA;APT;URL;SHA256"
                        "LIBRARIES" ${ARGN})
endmacro()

# Declares a unit of paddock::compiled: the .ipp files whose paths under paddock/detail/ begin with one of PATHS. It
# serves the components of FOR, and needs the packages of NEEDS.
macro(paddock_unit name)
  cmake_parse_arguments(paddock_unit_${name} "" "" "PATHS;FOR;NEEDS" ${ARGN})
  list(JOIN paddock_unit_${name}_PATHS "|" paddock_unit_${name}_REGEX)
  set(paddock_unit_${name}_REGEX "^paddock/detail/(${paddock_unit_${name}_REGEX})")
  list(APPEND paddock_units ${name})
endmacro()

function(_paddock_check_version accepted folder)
  if(paddock_${name}_VERSION)
    file(STRINGS "${folder}/${paddock_${name}_HEADER}" line REGEX "(version |_VERSION \")[0-9]+\\.[0-9]+" LIMIT_COUNT 1)
    string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${line}")
    if(NOT version VERSION_GREATER_EQUAL paddock_${name}_VERSION)
      set(${accepted} FALSE PARENT_SCOPE)
    endif()
  endif()
endfunction()

# Sets `found`, `includes`, `libraries`, `folders` (of the libraries), `definitions` and `hint` (finds it again).
function(_paddock_locate name)
  foreach(result IN ITEMS includes libraries folders definitions hint)
    set(${result} "")
  endforeach()
  set(found TRUE)

  if(paddock_${name}_CONFIG AND NOT TARGET "${paddock_${name}_TARGET}")
    find_package(${paddock_${name}_CONFIG} ${paddock_${name}_VERSION} CONFIG QUIET)
  endif()
  if(TARGET "${paddock_${name}_TARGET}")
    set(libraries ${paddock_${name}_TARGET})
    if(${paddock_${name}_CONFIG}_DIR)
      get_filename_component(folders "${${paddock_${name}_CONFIG}_DIR}/../.." ABSOLUTE)
    endif()
  elseif(paddock_${name}_PROGRAM)
    find_program(_paddock_on_path ${paddock_${name}_PROGRAM} PATHS ENV PATH NO_DEFAULT_PATH NO_CACHE)
    find_program(_paddock_program ${paddock_${name}_PROGRAM} HINTS ${paddock_hints} NO_CACHE)
    if(NOT _paddock_program)
      set(found FALSE)
    elseif(NOT _paddock_on_path)
      set(definitions "${paddock_${name}_DEFINE}=\"${_paddock_program}\"")
      cmake_path(GET _paddock_program PARENT_PATH hint)
    endif()
  elseif(paddock_${name}_HEADER)
    find_path(_paddock_include ${paddock_${name}_HEADER} HINTS ${paddock_hints} VALIDATOR _paddock_check_version
              NO_CACHE)
    if(NOT _paddock_include)
      set(found FALSE)
      return(PROPAGATE found)
    endif()
    string(REGEX REPLACE "/$" "" includes "${_paddock_include}")
    cmake_path(GET includes PARENT_PATH prefix)
    list(PREPEND CMAKE_PREFIX_PATH "${prefix}")
    list(REMOVE_ITEM includes ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
    set(hint ${includes})
    foreach(library IN LISTS paddock_${name}_LIBRARIES)
      unset(_paddock_library)
      find_library(_paddock_library ${library} NO_CACHE)
      if(NOT _paddock_library)
        set(found FALSE)
      endif()
      cmake_path(GET _paddock_library PARENT_PATH folder)
      list(APPEND libraries "${_paddock_library}")
      list(APPEND folders "${folder}")
    endforeach()
  else()
    set(found FALSE)
  endif()
  return(PROPAGATE found includes libraries folders definitions hint)
endfunction()

# Sets `result` to those of the given packages that cannot be found.
function(paddock_missing result)
  set(absent "")
  foreach(name IN LISTS ARGN)
    _paddock_locate(${name})
    if(NOT found)
      list(APPEND absent ${name})
    endif()
  endforeach()
  set(${result} "${absent}" PARENT_SCOPE)
endfunction()

# Defines paddock::needs::NAME for each of the given packages that is found. Sets `paddock_found_in` and
# `paddock_library_folders`, which leave out the system's folders.
function(paddock_import)
  set(paddock_found_in "")
  set(paddock_library_folders "")
  foreach(name IN LISTS ARGN)
    _paddock_locate(${name})
    # A program is needed only at run time, and may be installed by then.
    if(TARGET paddock::needs::${name} OR NOT (found OR paddock_${name}_PROGRAM))
      continue()
    endif()
    add_library(paddock::needs::${name} INTERFACE IMPORTED GLOBAL)
    target_include_directories(paddock::needs::${name} INTERFACE ${includes})
    target_link_libraries(paddock::needs::${name} INTERFACE ${libraries})
    target_compile_definitions(paddock::needs::${name} INTERFACE ${definitions})
    foreach(folder IN LISTS folders)
      # conda-forge builds against a newer libstdc++ than the system's, and ships it beside its libraries.
      if(EXISTS "${folder}/libstdc++.so")
        target_link_directories(paddock::needs::${name} INTERFACE "${folder}")
      endif()
    endforeach()
    list(APPEND paddock_found_in ${hint})
    list(APPEND paddock_library_folders ${folders})
  endforeach()
  list(REMOVE_DUPLICATES paddock_found_in)
  list(REMOVE_DUPLICATES paddock_library_folders)
  list(REMOVE_ITEM paddock_library_folders ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  return(PROPAGATE paddock_found_in paddock_library_folders)
endfunction()

# Sets `result` to the distinct values of one field of the given packages.
function(paddock_field result field)
  set(values "")
  foreach(name IN LISTS ARGN)
    list(APPEND values ${paddock_${name}_${field}})
  endforeach()
  list(REMOVE_DUPLICATES values)
  set(${result} "${values}" PARENT_SCOPE)
endfunction()

# Sets `result` to a message that says how to get the given packages.
function(paddock_advice result)
  list(JOIN ARGN ", " names)
  set(advice "paddock needs packages that are missing or too old: ${names}.\n")

  paddock_field(apt APT ${ARGN})
  list(LENGTH apt apt_count)
  list(LENGTH ARGN count)
  if(apt_count EQUAL count)
    list(JOIN apt " " apt)
    string(APPEND advice "On Debian or Ubuntu:\n  sudo apt-get install ${apt}\n")
  endif()

  foreach(name IN LISTS ARGN)
    if(NOT paddock_${name}_CONDA AND NOT apt_count EQUAL count)
      string(APPEND advice "${name} comes from your system:\n  sudo apt-get install ${paddock_${name}_APT}\n")
    endif()
  endforeach()

  paddock_field(conda CONDA ${ARGN})
  if(conda)
    list(JOIN conda "' '" conda)
    string(APPEND advice "From conda-forge, without root:\n"
                         "  micromamba create -y -p \"$HOME/paddock-deps\" -c conda-forge '${conda}'\n"
                         "and then configure with -DCMAKE_PREFIX_PATH=\"$HOME/paddock-deps\".\n")
  endif()
  set(${result} "${advice}" PARENT_SCOPE)
endfunction()
