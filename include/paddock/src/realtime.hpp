#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `realtime`.

#include <paddock/src.hpp>

#include <paddock/detail/io/http/websocket.ipp>
#include <paddock/detail/realtime/runner.ipp>
#include <paddock/detail/realtime/session.ipp>
