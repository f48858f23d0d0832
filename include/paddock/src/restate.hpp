#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `restate`.

#include <paddock/src.hpp>

#include <paddock/detail/durable/client.ipp>
#include <paddock/detail/durable/cursor.ipp>
#include <paddock/detail/durable/restate/restate.ipp>
#include <paddock/detail/durable/worker.ipp>
