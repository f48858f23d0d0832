// The one file that holds the library in a build without CMake.
#include <paddock/src.hpp>
