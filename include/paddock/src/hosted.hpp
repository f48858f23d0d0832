#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `hosted`.

#include <paddock/src.hpp>

#include <paddock/detail/backends/hosted/backend.ipp>
#include <paddock/detail/backends/hosted/cloudflare.ipp>
#include <paddock/detail/backends/hosted/daytona.ipp>
#include <paddock/detail/backends/hosted/e2b.ipp>
#include <paddock/detail/backends/hosted/runloop.ipp>
#include <paddock/detail/backends/hosted/vercel.ipp>
#include <paddock/detail/io/http/websocket.ipp>
