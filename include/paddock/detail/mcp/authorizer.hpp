#pragma once

#include <algorithm>
#include <ctime>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/mcp/discovery.hpp>
#include <paddock/detail/mcp/jwt.hpp>
#include <paddock/detail/mcp/stoppable_mutex.hpp>
#include <paddock/mcp/options.hpp>

namespace paddock::detail::mcp {

/// Gets and keeps the OAuth token for one server. A token is used until the server refuses it.
class Authorizer {
 public:
  /// The steps already taken for one request, so that authorization cannot loop forever.
  struct Attempts {
    std::size_t rounds = 0;
    bool refreshed = false;
    bool granted = false;
  };

  Authorizer(const McpHttp& address, Duration timeout)
      : options_(*address.oauth), http_(Url::parse(address.url), address.http, timeout) {
    const auto require = [](bool holds, const char* mistake) {
      if (!holds) throw UserError(mistake);
    };
    require(http_.server().tls || is_loopback(http_.server()),
            "OAuth needs an MCP server with https, or on this machine");
    require(address.bearer_token.empty(), "give an MCP server either oauth or a bearer_token");
    require(!options_.authorize || !options_.redirect_uri.empty(), "OAuth's authorize needs a redirect_uri");
    require(options_.authorize || !options_.client_id.empty(), "OAuth needs authorize, or else a client_id");
    require(options_.client_secret.empty() || !options_.issuer.empty(),
            "an OAuth client_secret needs its issuer, or the MCP server could choose who gets it");
    const auto redirect = plain_url(options_.redirect_uri);
    require(!redirect || redirect->tls || is_loopback(*redirect), "OAuth's redirect_uri needs https, or this machine");
    const auto document = plain_url(options_.client_metadata_url);
    require(options_.client_metadata_url.empty() || (document && document->tls && document->path.size() > 1),
            "OAuth's client_metadata_url must be an https URL with a path");
    if (options_.identity) {
      const Url provider = Url::parse(options_.identity->token_endpoint, "the identity's token_endpoint");
      require(provider.tls || is_loopback(provider), "the identity's token_endpoint needs https");
    }
    if (!options_.private_key.empty()) signer_.emplace(options_.private_key);
    if (options_.grant && options_.grant->server == canonical_url(http_.server())) grant_ = *options_.grant;
  }

  [[nodiscard]] Secret token() const {
    const std::scoped_lock lock(mutex_);
    return grant_.access_token;
  }

  /// Handles a 401 or 403 response, and returns whether there is a new token to try. Throws RequestError if a step
  /// fails.
  bool renew(const RequestError& refused, Attempts& tried, const std::stop_token& stop) {
    if (refused.status == 0 || ++tried.rounds > limits::oauth_rounds) return false;
    const auto held = long_mutex_.lock(stop);
    if (grant_.access_token.reveal() != refused.token.reveal()) return true;  // Another request renewed it.

    auto challenge = bearer_challenge(refused.challenge);
    const std::vector<std::string_view> words = ascii::split(challenge["scope"], " ");
    const std::vector<std::string> demanded(words.begin(), words.end());
    McpGrant grant = grant_;
    const bool expired = refused.status == 401;
    if (expired ? tried.granted : challenge["error"] != "insufficient_scope" || !add_to(grant.scopes, demanded)) {
      return false;
    }
    const AuthServer authority = find_auth_server(http_, challenge["resource_metadata"], options_.issuer, stop);
    if (grant.issuer != authority.issuer) {
      // Credentials from one issuer must never be sent to another.
      if (options_.issuer.empty() && !options_.client_id.empty() && grant.client_id == options_.client_id) {
        throw oauth_error({"by ", quote(authority.issuer), ", while client_id was used with ", quote(grant.issuer),
                           ". If the same client_id is valid for the new issuer, set the issuer option"});
      }
      grant = {.server = canonical_url(http_.server()), .issuer = authority.issuer};
      if (options_.scopes || demanded.empty())
        add_to(grant.scopes, options_.scopes.value_or(authority.resource_scopes));
    }
    if (!expired || !options_.scopes) add_to(grant.scopes, demanded);
    if (!expired || std::exchange(tried.refreshed, true) || !refresh(authority, grant, stop)) {
      obtain(authority, grant, stop);
      tried.granted = true;
    }
    store(grant);
    if (options_.on_grant) options_.on_grant(grant);
    return true;
  }

 private:
  using Form = std::multimap<std::string, std::string>;

  /// Appends the scopes that are missing, and returns whether there were any.
  static bool add_to(std::vector<std::string>& scopes, const std::vector<std::string>& more) {
    std::set<std::string> known(scopes.begin(), scopes.end());
    const std::size_t before = scopes.size();
    for (const std::string& scope : more) {
      if (known.insert(scope).second) scopes.push_back(scope);
    }
    return scopes.size() != before;
  }

  static void add_scope(Form& form, const std::vector<std::string>& scopes) {
    if (const std::string text = join_texts(scopes, " "); !text.empty()) form.emplace("scope", text);
  }

  static Form decoded(std::string_view query) {
    Form form;
    while (!query.empty()) {
      std::string pair(ascii::take_until(query, "&"));
      std::ranges::replace(pair, '+', ' ');
      std::string_view value = pair;
      const std::string_view name = ascii::take_until(value, "=");
      form.emplace(percent_decode(name).value_or(""), percent_decode(value).value_or(""));
    }
    return form;
  }

  static std::string encoded(const Form& form) {
    const auto field = [](const auto& pair) { return concat({pair.first, "=", percent_encode(pair.second)}); };
    return join_texts(form | ranges::views::transform(field) | ranges::to_vector, "&");
  }

  static std::string random_token() { return to_base64url(random_bytes(32)); }

  void store(const McpGrant& grant) {
    const std::scoped_lock lock(mutex_);
    grant_ = grant;
  }

  OAuthReply post(const Url& endpoint, const Form& form, HttpHeaders headers, const std::stop_token& stop) const {
    headers.emplace_back("Content-Type", "application/x-www-form-urlencoded");
    const std::string body = encoded(form);
    return http_.send(endpoint, {.headers = std::move(headers), .body = {body}, .stop = stop});
  }

  /// Calls the token endpoint as the grant's client. On success, it stores the new tokens in `grant`.
  OAuthReply request_token(const AuthServer& authority, McpGrant& grant, Form form, const std::stop_token& stop) const {
    constexpr std::string_view methods = "token_endpoint_auth_methods_supported";
    const Secret& secret = grant.client_id == options_.client_id ? options_.client_secret : grant.client_secret;
    std::string method = grant.client_method;
    if (method.empty()) {
      const bool basic = !authority.metadata.contains(methods) || authority.lists(methods, "client_secret_basic");
      method = basic                                            ? "client_secret_basic"
               : authority.lists(methods, "client_secret_post") ? "client_secret_post"
                                                                : "";
    }
    HttpHeaders headers;
    if (!secret.empty() && method == "client_secret_basic") {
      const std::string pair = concat({percent_encode(grant.client_id), ":", percent_encode(secret.reveal())});
      headers.emplace_back("Authorization", "Basic " + to_base64(pair));
    } else {
      form.emplace("client_id", grant.client_id);
      if (!secret.empty() && method == "client_secret_post") form.emplace("client_secret", secret.reveal());
    }
    if (signer_ && secret.empty()) add_assertion(form, grant);
    form.emplace("resource", authority.resource);

    OAuthReply reply = post(http_.checked(authority.endpoint("token_endpoint")), form, std::move(headers), stop);
    if (!reply.ok()) return reply;
    const auto type = string_member(reply.body, "token_type");
    if (!is_visible(string_member(reply.body, "access_token")) ||
        !(type.empty() || ascii::same_ignoring_case(type, "bearer"))) {
      throw oauth_error({quote(authority.issuer), " gave no bearer token"});
    }
    grant.access_token = text_member(reply.body, "access_token");
    if (auto fresh = text_member(reply.body, "refresh_token"); !fresh.empty()) grant.refresh_token = std::move(fresh);
    return reply;
  }

  void add_assertion(Form& form, const McpGrant& grant) const {
    constexpr std::time_t lifetime = 300;
    const std::time_t now = std::time(nullptr);
    form.emplace("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    form.emplace("client_assertion", signer_->sign({{"iss", grant.client_id},
                                                    {"sub", grant.client_id},
                                                    {"aud", grant.issuer},
                                                    {"iat", now},
                                                    {"exp", now + lifetime},
                                                    {"jti", random_token()}}));
  }

  bool refresh(const AuthServer& authority, McpGrant& grant, const std::stop_token& stop) const {
    if (grant.refresh_token.empty()) return false;
    const OAuthReply reply = request_token(
        authority, grant, {{"grant_type", "refresh_token"}, {"refresh_token", grant.refresh_token.reveal()}}, stop);
    if (reply.is_transient()) throw oauth_error({"the token was not refreshed: ", reply.error_text()});
    if (string_member(reply.body, "error") == "invalid_client") grant.client_id.clear();
    return reply.ok();
  }

  void obtain(const AuthServer& authority, McpGrant& grant, const std::stop_token& stop) {
    grant.refresh_token = {};
    if (options_.authorize && authority.described && !authority.lists("code_challenge_methods_supported", "S256")) {
      throw oauth_error({quote(authority.issuer), " does not support PKCE"});
    }
    const bool registered_before = !grant.client_id.empty() && grant.client_id != options_.client_id &&
                                   grant.client_id != options_.client_metadata_url;
    if (grant.client_id.empty()) identify_client(authority, grant, stop);
    std::vector<Secret> masked;  // They are masked while this lives, in case the issuer quotes them.
    const auto run_flow = [&] {
      const Form form = options_.authorize ? sign_in(authority, grant, stop) : without_browser(authority, grant, stop);
      for (const auto& [name, value] : form) {
        if (name == "code" || name == "assertion") masked.emplace_back(value);
      }
      return request_token(authority, grant, form, stop);
    };
    OAuthReply reply = run_flow();
    if (registered_before && string_member(reply.body, "error") == "invalid_client") {
      grant.client_id.clear();  // The issuer no longer knows this client.
      store(grant);
      identify_client(authority, grant, stop);
      reply = run_flow();
    }
    if (!reply.ok()) throw oauth_error({quote(authority.issuer), " gave no token: ", reply.error_text()});
  }

  void identify_client(const AuthServer& authority, McpGrant& grant, const std::stop_token& stop) const {
    grant.client_id = options_.client_id;
    grant.client_secret = {};
    grant.client_method.clear();
    if (grant.client_id.empty() && flag_member(authority.metadata, "client_id_metadata_document_supported")) {
      grant.client_id = options_.client_metadata_url;
    }
    if (!grant.client_id.empty()) return;
    if (!authority.metadata.contains("registration_endpoint")) {
      throw oauth_error({quote(authority.issuer), " does not register clients. Give a client_id"});
    }
    const auto redirect = plain_url(options_.redirect_uri);
    Json registration{{"client_name", options_.client_name},
                      {"redirect_uris", Json::array({options_.redirect_uri})},
                      {"grant_types", Json::array({"authorization_code", "refresh_token"})},
                      {"response_types", Json::array({"code"})},
                      {"application_type", redirect && !is_loopback(*redirect) ? "web" : "native"}};
    for (const char* method : {"none", "client_secret_basic", "client_secret_post"}) {
      if (authority.lists("token_endpoint_auth_methods_supported", method)) {
        registration.emplace("token_endpoint_auth_method", method);
      }
    }
    const std::string body = dump_json(registration);
    const OAuthReply reply =
        http_.send(http_.checked(authority.endpoint("registration_endpoint")),
                   {.headers = {{"Content-Type", "application/json"}}, .body = {body}, .stop = stop});
    grant.client_id = text_member(reply.body, "client_id");
    grant.client_secret = text_member(reply.body, "client_secret");
    grant.client_method = text_member(reply.body, "token_endpoint_auth_method");
    if (!reply.ok() || grant.client_id.empty()) {
      throw oauth_error({quote(authority.issuer), " did not register the client: ", reply.error_text()});
    }
  }

  /// Runs the authorization code flow with PKCE, and returns the form for the token request.
  Form sign_in(const AuthServer& authority, const McpGrant& grant, const std::stop_token& stop) const {
    const std::string verifier = random_token();
    const std::string state = random_token();
    Form query{{"response_type", "code"},
               {"client_id", grant.client_id},
               {"redirect_uri", options_.redirect_uri},
               {"state", state},
               {"code_challenge", to_base64url(sha256(verifier).view())},
               {"code_challenge_method", "S256"},
               {"resource", authority.resource}};
    std::vector<std::string> scopes = grant.scopes;
    // If offline_access were the only scope, it would replace the issuer's default scopes.
    if (!scopes.empty() && authority.lists("scopes_supported", "offline_access")) add_to(scopes, {"offline_access"});
    add_scope(query, scopes);
    const Url page = http_.checked(authority.endpoint("authorization_endpoint"));
    const std::string landed = options_.authorize(
        concat({origin_of(page), target_of(page), page.query.empty() ? "?" : "&", encoded(query)}), stop);
    throw_if_stopped(stop);

    std::string_view rest = ascii::trim(landed);
    ascii::take_until(rest, "?");
    const Form answer = decoded(ascii::take_until(rest, "#"));
    const auto field = [&](const std::string& name) {
      return answer.count(name) == 1 ? answer.find(name)->second : "";
    };
    if (field("state") != state) throw oauth_error({"the browser's answer is not for this sign-in"});
    if ((answer.contains("iss") || flag_member(authority.metadata, "authorization_response_iss_parameter_supported")) &&
        field("iss") != authority.issuer) {
      throw oauth_error({"the browser's answer is not from the issuer ", quote(authority.issuer)});
    }
    if (field("code").empty()) {
      throw oauth_error(
          {"the sign-in failed: ", quote(ascii::trim(field("error") + " " + field("error_description")))});
    }
    return {{"grant_type", "authorization_code"},
            {"code", field("code")},
            {"redirect_uri", options_.redirect_uri},
            {"code_verifier", verifier}};
  }

  /// Returns the form for a token request that uses client credentials, or an assertion from the identity provider (RFC
  /// 8693 and RFC 7523).
  Form without_browser(const AuthServer& authority, const McpGrant& grant, const std::stop_token& stop) const {
    Form form;
    add_scope(form, grant.scopes);
    if (!options_.identity) {
      form.emplace("grant_type", "client_credentials");
      return form;
    }
    const McpIdentity& identity = *options_.identity;
    Form exchange = form;
    exchange.insert({{"grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"},
                     {"requested_token_type", "urn:ietf:params:oauth:token-type:id-jag"},
                     {"subject_token_type", "urn:ietf:params:oauth:token-type:id_token"},
                     {"subject_token", identity.id_token.reveal()},
                     {"client_id", identity.client_id},
                     {"audience", authority.issuer},
                     {"resource", authority.resource}});
    if (!identity.client_secret.empty()) exchange.emplace("client_secret", identity.client_secret.reveal());
    const OAuthReply reply = post(Url::parse(identity.token_endpoint), exchange, {}, stop);
    if (!reply.ok()) throw oauth_error({"the identity provider refused: ", reply.error_text()});
    form.emplace("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
    form.emplace("assertion", text_member(reply.body, "access_token"));
    return form;
  }

  const McpOAuth options_;
  const OAuthHttp http_;
  std::optional<JwtSigner> signer_;
  StoppableMutex long_mutex_;  // Held while a token is renewed.
  mutable std::mutex mutex_;   // Held to change `grant_`, or to read it without `long_mutex_`.
  McpGrant grant_;
};

}  // namespace paddock::detail::mcp
