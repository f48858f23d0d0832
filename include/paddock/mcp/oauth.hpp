#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/core/secret.hpp>

namespace paddock {

/// What an authorization server has granted. Keep it where you keep passwords, and the user need not sign in again.
struct McpGrant {
  std::string server{};  ///< The MCP server's URL. The grant is used for no other.
  std::string issuer{};
  std::string client_id{};
  Secret client_secret{};       ///< One that registration gave.
  std::string client_method{};  ///< The `token_endpoint_auth_method` that registration gave.
  Secret access_token{};
  Secret refresh_token{};
  std::vector<std::string> scopes{};  ///< Those asked for.
};

/// A sign-in at an organisation's identity provider, which is exchanged for access with no browser.
struct McpIdentity {
  std::string token_endpoint{};
  std::string client_id{};
  Secret client_secret{};
  Secret id_token{};
};

/// How to get tokens when a server asks for them. With `authorize`, the user signs in; with `identity`, that is
/// exchanged; with neither, the client signs in as itself.
struct McpOAuth {
  /// Shows `url` to the user, and returns the URL under `redirect_uri` at which their browser ends up.
  std::function<std::string(const std::string& url, std::stop_token)> authorize{};
  std::string redirect_uri{};
  std::optional<McpIdentity> identity{};

  // The client is the one that is named here, else its metadata document, else it is registered.
  std::string client_id{};
  Secret client_secret{};
  Secret private_key{};  ///< In place of a secret: a P-256 or RSA key, as PEM.
  std::string client_metadata_url{};
  std::string client_name = "paddock";

  std::string issuer{};  ///< The only authorization server to use. Required with `client_secret`.
  std::optional<std::vector<std::string>> scopes{};  ///< To begin with, in place of those that the server suggests.

  std::optional<McpGrant> grant{};                  ///< From an earlier `on_grant`.
  std::function<void(const McpGrant&)> on_grant{};  ///< Called with each new or refreshed grant.
};

}  // namespace paddock
