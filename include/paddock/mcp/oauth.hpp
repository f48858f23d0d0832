#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/core/secret.hpp>

namespace paddock {

/// The tokens from an authorization server. Store them as you would a password, to spare the user another sign-in.
struct McpGrant {
  std::string server{};  ///< The MCP server's URL. The grant is used for no other.
  std::string issuer{};
  std::string client_id{};
  Secret client_secret{};       ///< The secret from dynamic client registration.
  std::string client_method{};  ///< The `token_endpoint_auth_method` from registration.
  Secret access_token{};
  Secret refresh_token{};
  std::vector<std::string> scopes{};  ///< The scopes that were requested.
};

/// An ID token from an organisation's identity provider, which is exchanged for access without a browser.
struct McpIdentity {
  std::string token_endpoint{};
  std::string client_id{};
  Secret client_secret{};
  Secret id_token{};
};

/// How to get tokens when a server asks for them. With `authorize`, the user signs in. With `identity`, the ID token is
/// exchanged. With neither, the client uses its own credentials.
struct McpOAuth {
  /// Shows `url` to the user, and returns the URL under `redirect_uri` at which their browser ends up.
  std::function<std::string(const std::string& url, std::stop_token)> authorize{};
  std::string redirect_uri{};
  std::optional<McpIdentity> identity{};

  // The client is identified by `client_id`, or else by `client_metadata_url`, or else by dynamic registration.
  std::string client_id{};
  Secret client_secret{};
  Secret private_key{};  ///< In place of a secret: a P-256 or RSA key, as PEM.
  std::string client_metadata_url{};
  std::string client_name = "paddock";

  std::string issuer{};  ///< The only authorization server to use. Required with `client_secret`.
  /// The initial scopes, instead of those that the server suggests.
  std::optional<std::vector<std::string>> scopes{};

  std::optional<McpGrant> grant{};                  ///< From an earlier `on_grant`.
  std::function<void(const McpGrant&)> on_grant{};  ///< Called with each new or refreshed grant.
};

}  // namespace paddock
