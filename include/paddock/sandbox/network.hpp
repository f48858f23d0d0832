#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>

namespace paddock {

/// Where a command wants to connect.
struct HostPort {
  std::string host{};  ///< A name in lower case, or an address in its usual spelling, without brackets.
  std::uint16_t port = 0;

  /// Reads `name:port`, `1.2.3.4:port` or `[::1]:port`. Empty for anything else, wildcards included.
  [[nodiscard]] static PADDOCK_INLINE std::optional<HostPort> parse(std::string_view text);
  [[nodiscard]] PADDOCK_INLINE std::string text() const;

  bool operator==(const HostPort&) const = default;
};

/// One line of an allowlist.
struct HostRule {
  std::string host{};                   ///< As in HostPort; for a wildcard, what follows the `*.`.
  bool wildcard = false;                ///< Matches the names beneath `host`, at any depth, and not `host` itself.
  std::optional<std::uint16_t> port{};  ///< Empty means any.

  /// Reads a name, `*.name` or an address, with or without `:port`. Throws UserError, which names the fault.
  [[nodiscard]] static PADDOCK_INLINE HostRule parse(std::string_view text);
  [[nodiscard]] PADDOCK_INLINE std::string text() const;
  [[nodiscard]] PADDOCK_INLINE bool matches(const HostPort& target) const;

  bool operator==(const HostRule&) const = default;
};

/// What a sandbox's commands may connect to. By default, nothing.
class Network {
 public:
  enum class Mode : std::uint8_t { none, allowlist, full };

  Network() = default;

  /// Allows only these hosts, in the syntax of `HostRule::parse`. An empty list allows nothing.
  [[nodiscard]] static PADDOCK_INLINE Network allow(const std::vector<std::string>& hosts);

  /// Like `allow`, but a host that is refused during a run becomes a pending approval. Approving it adds it to the
  /// list.
  [[nodiscard]] static PADDOCK_INLINE Network ask(const std::vector<std::string>& hosts = {});

  /// Allows everything that the machine itself can reach, private networks included.
  [[nodiscard]] static PADDOCK_INLINE Network full();

  /// A copy that allows these hosts too. Full access stays as it is.
  [[nodiscard]] PADDOCK_INLINE Network with(const std::vector<HostRule>& more) const;

  [[nodiscard]] Mode mode() const { return mode_; }
  [[nodiscard]] const std::vector<HostRule>& hosts() const { return hosts_; }
  [[nodiscard]] bool asks() const { return asks_; }

  bool operator==(const Network&) const = default;

 private:
  Mode mode_ = Mode::none;
  std::vector<HostRule> hosts_;
  bool asks_ = false;
};

/// How a sandbox's proxy reaches the hosts that it allows.
struct ProxyOptions {
  /// Your own http:// proxy, with any user and password, or "" for none. If unset, the usual environment variables
  /// decide.
  std::optional<Secret> upstream{};
  /// By default, that proxy is given only addresses that this machine has resolved and checked. If this is set, it is
  /// given names, even those that do not resolve here, and it must block private addresses itself.
  bool upstream_resolves_names = false;
  /// PEM certificates to trust in place of the system's, for the servers that get a secret.
  std::filesystem::path ca_file{};
};

/// A connection or a request that the sandbox's network policy stopped.
struct Refusal {
  enum class Reason : std::uint8_t {
    not_listed,
    private_address,      ///< The name is listed, but leads only to private addresses that are not.
    secret_out_of_scope,  ///< The request holds a secret's placeholder, but has another host, method or path.
    secret_without_tls,   ///< The request holds a placeholder, but uses plain HTTP.
    untrusted_server,     ///< TLS with a secret's host failed, as when its certificate is bad.
    untrusted_proxy,      ///< The program did not accept the proxy's TLS, as when it pins certificates.
    unmaskable,           ///< The exchange has a form in which the proxy could not mask a secret.
  };

  HostPort target{};
  Reason reason = Reason::not_listed;
  std::string detail{};  ///< The cause in words, for the reasons that concern secrets.

  /// Names the host and the reason.
  [[nodiscard]] PADDOCK_INLINE std::string message() const;

  bool operator==(const Refusal&) const = default;
};

/// Where the application reaches a server in a sandbox.
struct PortAddress {
  std::string host{};
  std::uint16_t port = 0;
  bool tls = false;
  std::string path = "/";                        ///< With any query. Where a provider puts a token here, it is secret.
  std::map<std::string, std::string> headers{};  ///< To send with each request. They may hold a token too.

  /// Returns the address as a URL, such as `http://127.0.0.1:41234/`.
  [[nodiscard]] PADDOCK_INLINE std::string url() const;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/network.ipp>
#endif
