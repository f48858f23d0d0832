#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `temporal`.

#include <paddock/src.hpp>

#include <paddock/detail/durable/client.ipp>
#include <paddock/detail/durable/cursor.ipp>
#include <paddock/detail/durable/temporal/options.ipp>
#include <paddock/detail/durable/temporal/temporal.ipp>
#include <paddock/detail/durable/worker.ipp>
#include <paddock/detail/io/grpc/grpc.ipp>
