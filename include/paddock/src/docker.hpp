#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `docker`.

#include <paddock/src.hpp>

#include <paddock/detail/backends/docker/docker.ipp>
