# Adds paddock::NAME. Its real name is paddock_NAME, since `paddock` is the program.
function(paddock_add_library name)
  add_library(paddock_${name} ${ARGN})
  add_library(paddock::${name} ALIAS paddock_${name})
  # The check that no enum value is missed is a compiler diagnostic, which a system header would not give.
  set_target_properties(paddock_${name} PROPERTIES EXPORT_NAME ${name} EXPORT_NO_SYSTEM TRUE)
endfunction()

function(paddock_link_packages target scope)
  list(TRANSFORM ARGN PREPEND paddock::needs::)
  target_link_libraries(${target} ${scope} ${ARGN})
endfunction()

paddock_add_library(paddock INTERFACE)
target_compile_features(paddock_paddock INTERFACE cxx_std_20)
target_include_directories(paddock_paddock INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                     $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(paddock_paddock INTERFACE Threads::Threads)
paddock_link_packages(paddock_paddock INTERFACE ${paddock_core_packages} bubblewrap)

# Each target that links this precompiles the umbrella header for itself, with its own flags and in its own mode.
paddock_add_library(precompiled INTERFACE)
target_link_libraries(paddock_precompiled INTERFACE paddock::paddock)
target_precompile_headers(paddock_precompiled INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:<paddock/paddock.hpp$<ANGLE-R>>")

foreach(component IN LISTS paddock_components)
  paddock_add_library(${component} INTERFACE)
  target_link_libraries(paddock_${component} INTERFACE paddock::paddock)
  paddock_link_packages(paddock_${component} INTERFACE ${paddock_${component}_packages})
endforeach()

paddock_add_library(compiled STATIC)
target_compile_definitions(paddock_compiled PUBLIC PADDOCK_COMPILED)
target_compile_options(paddock_compiled PRIVATE -ffunction-sections -fdata-sections)
target_link_libraries(paddock_compiled PUBLIC paddock::paddock)
set_target_properties(paddock_compiled PROPERTIES OUTPUT_NAME paddock UNITY_BUILD_MODE GROUP)
if(NOT PADDOCK_INSTALL)
  set_target_properties(paddock_compiled PROPERTIES EXCLUDE_FROM_ALL TRUE)
endif()

# Adds the source NAME.cpp to paddock::compiled, which includes the given .ipp files, and sets `source` to its path.
function(paddock_add_definitions name)
  list(TRANSFORM ARGN REPLACE ".+" "#include <\\0>\n")
  string(JOIN "" text ${ARGN})
  set(source ${PROJECT_BINARY_DIR}/compiled/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "${text}")
  target_sources(paddock_compiled PRIVATE ${source})
  return(PROPAGATE source)
endfunction()

# Shadows the headers of the given .ipp files, so that a program that uses them is told why it would not link.
set(left_out ${PROJECT_BINARY_DIR}/left-out)
file(GLOB_RECURSE stale ${left_out}/*)
set(is_compiled $<BOOL:$<FILTER:$<TARGET_PROPERTY:COMPILE_DEFINITIONS>,INCLUDE,^PADDOCK_COMPILED$>>)
target_include_directories(paddock_paddock BEFORE INTERFACE $<BUILD_INTERFACE:$<${is_compiled}:${left_out}>>)
function(paddock_leave_out component)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file STEM name)
    file(READ ${PROJECT_SOURCE_DIR}/include/${file} text)
    string(REGEX MATCH "paddock/[a-z0-9_/]+/${name}\\.hpp" header "${text}")
    file(CONFIGURE OUTPUT ${left_out}/${header} CONTENT
         "#error \"paddock::compiled was built without this part: add ${component} to PADDOCK_COMPONENTS\"\n")
    list(REMOVE_ITEM stale ${left_out}/${header})
  endforeach()
  return(PROPAGATE stale)
endfunction()

# Inside another project, only the components that it names are worth their compile time.
set(wanted ${PADDOCK_COMPONENTS})
if(PADDOCK_BUILD_PROGRAMS OR PADDOCK_BUILD_TESTS OR PADDOCK_INSTALL)
  set(wanted ${paddock_components})
endif()

file(GLOB_RECURSE definitions CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include include/paddock/*.ipp)

foreach(unit IN LISTS paddock_units)
  set(files ${definitions})
  list(FILTER files INCLUDE REGEX ${paddock_unit_${unit}_REGEX})
  list(FILTER definitions EXCLUDE REGEX ${paddock_unit_${unit}_REGEX})
  paddock_have(found ${paddock_unit_${unit}_NEEDS})
  set(unwanted ${paddock_unit_${unit}_FOR})
  list(REMOVE_ITEM unwanted "" ${wanted})
  if(unwanted STREQUAL paddock_unit_${unit}_FOR)
    list(GET unwanted 0 component)
    paddock_leave_out(${component} ${files})
  elseif(files AND found)
    paddock_add_definitions(${unit} ${files})
    # These mostly wait for a network, so more optimisation would only slow the build.
    set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION TRUE
                                COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    foreach(package IN LISTS paddock_unit_${unit}_NEEDS)
      target_link_libraries(paddock_compiled PRIVATE $<BUILD_INTERFACE:paddock::needs::${package}>)
    endforeach()
  endif()
endforeach()
if(stale)
  file(REMOVE ${stale})
endif()

# Of the rest, each folder makes one source. A unity build joins those into four units, so that the templates that they
# share are optimised four times instead of once a folder.
set(group_1 "^(io|models|exporters|tracing)")
set(group_2 "^(core|schema|agent|engine|compose|stores)")
set(group_3 "^(sandbox|store$|workspace|session)")

list(TRANSFORM definitions REPLACE "^paddock/detail/(.+)/[^/]+$" "\\1" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  set(files ${definitions})
  list(FILTER files INCLUDE REGEX "^paddock/detail/${folder}/[^/]+$")
  string(REPLACE / - name ${folder})
  paddock_add_definitions(${name} ${files})
  set(group 4)
  foreach(number RANGE 1 3)
    if(folder MATCHES ${group_${number}})
      set(group ${number})
    endif()
  endforeach()
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
