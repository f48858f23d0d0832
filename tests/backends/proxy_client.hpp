#pragma once

// A client of the proxy, on a socket pair.

#include <sys/socket.h>

#include <array>
#include <string>
#include <string_view>

#include <paddock/detail/backends/egress/egress_proxy.hpp>

#include "support/support.hpp"

namespace proxy_client {

inline pd::detail::Fd open(pd::detail::EgressProxy& proxy, std::string_view first = {}) {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  pd::detail::Fd client(ends[0]);
  proxy.serve(pd::detail::Fd(ends[1]));
  ::send(client.get(), first.data(), first.size(), MSG_NOSIGNAL);
  return client;
}

/// All that the proxy sends until it closes.
inline std::string ask(pd::detail::EgressProxy& proxy, const std::string& request) {
  const pd::detail::Fd client = open(proxy, request);
  ::shutdown(client.get(), SHUT_WR);
  return read_all(client);
}

}  // namespace proxy_client
