#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/core/encoding.hpp>

namespace paddock::detail {

/// An http or https URL.
struct Url {
  bool tls = false;
  Secret credentials{};  ///< `user:password`, decoded.
  std::string host{};    ///< In lower case; an IPv6 address has no brackets.
  std::uint16_t port = 0;
  std::string path{};
  std::string query{};  ///< Without the `?`.

  /// Throws UserError, which calls the text `what` and does not quote it: a URL may hold a password.
  [[nodiscard]] static PADDOCK_INLINE Url parse(std::string_view text, std::string_view what = "the URL");

  /// `host:port`, which is safe to show.
  [[nodiscard]] PADDOCK_INLINE std::string endpoint() const;
  /// As in a Host header: without the port where it is the scheme's own.
  [[nodiscard]] PADDOCK_INLINE std::string authority() const;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/url.ipp>
#endif
