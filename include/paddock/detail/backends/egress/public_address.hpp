#pragma once

#include <string>

#include <paddock/core/config.hpp>

namespace paddock::detail {

/// Whether an IPv4 or IPv6 address is one of the internet at large. False for text that is no address.
PADDOCK_INLINE bool is_public_address(const std::string& address);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/egress/public_address.ipp>
#endif
