#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `mcp`.

#include <paddock/src.hpp>

#include <paddock/detail/mcp/command_credentials.ipp>
#include <paddock/detail/mcp/server.ipp>
