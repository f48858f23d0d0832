#pragma once

// Finds the authorization server of an MCP server (RFC 9728 and RFC 8414). Every URL found on the way is untrusted.

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/mcp/decode.hpp>
#include <paddock/detail/mcp/urls.hpp>

namespace paddock::detail::mcp {

inline RequestError oauth_error(std::initializer_list<std::string_view> why) {
  return unsent(RequestError(Kind::unauthorized, {"needs authorization, but ", concat(why)}));
}

struct OAuthReply {
  int status = 0;
  Json body{};  ///< Null unless the body is a JSON object.

  [[nodiscard]] bool ok() const { return status / 100 == 2 && body.is_object(); }
  /// Returns whether the failure is temporary, and so says nothing about the requested document or token.
  [[nodiscard]] bool is_transient() const { return status >= 500 || status == 408 || status == 429; }
  [[nodiscard]] std::string error_text() const {
    const auto description = string_member(body, "error_description");
    return concat({"status ", std::to_string(status), body.contains("error") ? ", " : "",
                   quote(concat({string_member(body, "error"), description.empty() ? "" : ": ", description}))});
  }
};

/// Sends the OAuth requests for one MCP server. They never carry that server's headers or follow redirects.
class OAuthHttp {
 public:
  OAuthHttp(Url server, const HttpOptions& http, Duration timeout)
      : server_(std::move(server)),
        options_{.connect_timeout = http.connect_timeout,
                 .timeout = timeout,
                 .max_response_bytes = limits::oauth_document_bytes,
                 .ca_file = http.ca_file,
                 .proxy = http.proxy} {}

  [[nodiscard]] const Url& server() const { return server_; }

  /// Parses a URL that a server named. Requiring TLS stops a server from directing requests to hosts that trust the
  /// local network. Only a loopback server may name a loopback address, which needs no TLS.
  [[nodiscard]] Url checked(std::string_view text) const {
    auto url = plain_url(text);
    if (!url || (is_loopback(*url) ? !is_loopback(server_) : !url->tls)) {
      throw oauth_error({"'", quote(text), "' is not an https URL, or is on this machine while the server is not"});
    }
    return std::move(*url);
  }

  [[nodiscard]] OAuthReply send(const Url& url, HttpRequest request) const {
    request.headers.emplace_back("Accept", "application/json");
    try {
      const HttpResponse response = HttpClient(url, options_).send(request);
      OAuthReply reply{.status = response.status};
      if (ascii::trim(response.body).starts_with('{')) reply.body = parse_json(response.body);
      return reply;
    } catch (const HttpError& error) {
      throw oauth_error({error.what()});
    } catch (const JsonError& error) {
      throw oauth_error({"what ", url.endpoint(), " sent is ", error.what()});
    }
  }

  /// Returns the first of these documents that exists, or null.
  [[nodiscard]] Json first_document(const std::vector<std::string>& urls, const std::stop_token& stop) const {
    for (const std::string& url : urls) {
      OAuthReply reply = send(checked(url), {.method = "GET", .stop = stop});
      if (reply.ok()) return std::move(reply.body);
      if (reply.is_transient()) throw oauth_error({quote(url), " answered with ", reply.error_text()});
    }
    return nullptr;
  }

 private:
  Url server_;
  HttpOptions options_;
};

/// The authorization server that grants access to an MCP server.
struct AuthServer {
  std::string resource{};
  std::vector<std::string> resource_scopes{};
  std::string issuer{};
  Json metadata{};
  bool described = true;  ///< False for a server of 2025-03-26 that has no metadata at all.

  [[nodiscard]] bool lists(std::string_view key, std::string_view value) const {
    return std::ranges::count(strings_of(member(metadata, key)), value) != 0;
  }
  [[nodiscard]] std::string_view endpoint(std::string_view key) const {
    if (string_member(metadata, key).empty()) throw oauth_error({quote(issuer), " has no ", key});
    return string_member(metadata, key);
  }
};

inline std::string canonical_url(const Url& url) { return origin_of(url) + (url.path == "/" ? "" : url.path); }

inline bool same_issuer(std::string_view a, std::string_view b) {
  return without_last_slash(a) == without_last_slash(b);
}

/// Without this check, a server could obtain a token that is valid for another server.
inline bool resource_covers(std::string_view resource, const Url& server) {
  const auto url = plain_url(resource);
  return url && origin_of(*url) == origin_of(server) &&
         (server.path + "/").starts_with(concat({without_last_slash(url->path), "/"}));
}

inline Json auth_server_metadata(const OAuthHttp& http, std::string_view issuer, const std::stop_token& stop) {
  const Url url = http.checked(issuer);
  const std::string origin = origin_of(url);
  const std::string path(without_last_slash(url.path));
  std::vector places{concat({origin, "/.well-known/oauth-authorization-server", path}),
                     concat({origin, "/.well-known/openid-configuration", path})};
  if (!path.empty()) places.push_back(concat({origin, path, "/.well-known/openid-configuration"}));
  return http.first_document(places, stop);
}

inline AuthServer default_auth_server(const OAuthHttp& http, const std::stop_token& stop) {
  const std::string origin = origin_of(http.server());
  AuthServer authority{.resource = canonical_url(http.server()), .issuer = origin};
  authority.metadata = auth_server_metadata(http, origin, stop);
  if (authority.metadata.is_null()) {
    authority.described = false;
    authority.metadata = {{"authorization_endpoint", origin + "/authorize"},
                          {"token_endpoint", origin + "/token"},
                          {"registration_endpoint", origin + "/register"}};
  } else if (const auto claimed = plain_url(string_member(authority.metadata, "issuer"));
             claimed && origin_of(*claimed) == origin) {
    authority.issuer = text_member(authority.metadata, "issuer");
  }
  return authority;
}

/// `named` is the challenge's `resource_metadata`, and `wanted` the only issuer to accept. Either may be empty.
inline AuthServer find_auth_server(const OAuthHttp& http, const std::string& named, std::string_view wanted,
                                   const std::stop_token& stop) {
  const std::string root = origin_of(http.server()) + "/.well-known/oauth-protected-resource";
  std::vector places{named.empty() ? root : named};
  if (const auto path = without_last_slash(http.server().path); named.empty() && !path.empty()) {
    places.insert(places.begin(), concat({root, path}));
  }
  const auto other_issuer = [&] { return oauth_error({"not by the issuer ", wanted}); };
  const Json document = http.first_document(places, stop);
  if (document.is_null()) {
    if (!named.empty()) throw oauth_error({"there is no metadata at ", quote(named)});
    AuthServer own = default_auth_server(http, stop);
    if (!wanted.empty() && !same_issuer(own.issuer, wanted)) throw other_issuer();
    return own;
  }

  AuthServer authority{text_member(document, "resource"), strings_of(member(document, "scopes_supported"))};
  if (!resource_covers(authority.resource, http.server())) {
    throw oauth_error({"its metadata is that of another resource, '", quote(authority.resource), "'"});
  }
  const auto issuers = strings_of(member(document, "authorization_servers"));
  if (issuers.empty()) throw oauth_error({"its metadata names no authorization server"});
  const auto issuer =
      std::ranges::find_if(issuers, [&](const std::string& one) { return wanted.empty() || same_issuer(one, wanted); });
  if (issuer == issuers.end()) throw other_issuer();
  authority.metadata = auth_server_metadata(http, *issuer, stop);
  authority.issuer = text_member(authority.metadata, "issuer");
  if (!same_issuer(authority.issuer, *issuer)) {
    throw oauth_error({quote(*issuer), " has no metadata, or that of another issuer"});
  }
  return authority;
}

}  // namespace paddock::detail::mcp
