// The library and those components that need no optional package, in a build without CMake.
#include <paddock/src/cloud.hpp>
#include <paddock/src/docker.hpp>
#include <paddock/src/hosted.hpp>
#include <paddock/src/mcp.hpp>
#include <paddock/src/realtime.hpp>
#include <paddock/src/restate.hpp>
