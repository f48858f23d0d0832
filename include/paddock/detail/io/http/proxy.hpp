#pragma once

#include <optional>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/io/http/url.hpp>

namespace paddock::detail {

/// Reads a proxy's address, with or without `http://`. Throws UserError, which calls it `what`, for any other scheme.
PADDOCK_INLINE Url parse_proxy(std::string_view text, std::string_view what);

/// Whether a NO_PROXY list names `target`: by `*`, domain, address or CIDR range, each with or without a port.
PADDOCK_INLINE bool bypasses_proxy(const Url& target, std::string_view no_proxy);

/// The proxy that https_proxy, http_proxy, all_proxy and no_proxy, in either case, choose for `target`.
PADDOCK_INLINE std::optional<Url> proxy_from_environment(const Url& target);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/proxy.ipp>
#endif
