# Each folder's sources make the program of that name.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS folders)
  paddock_add_program(${folder} ${folder} cli11 benchmark)
endforeach()
