// What the official conformance suite leaves out: refreshing, keeping grants, and servers that lie.
#include "servers.hpp"

namespace mcp_test {
namespace {

std::string parameter(const std::string& query, const std::string& name) {
  const auto at = ("&" + query.substr(query.find('?') + 1)).find("&" + name + "=");
  if (at == std::string::npos) return "";
  const std::string rest = query.substr(query.find('?') + 1 + at + name.size() + 1);
  return rest.substr(0, rest.find('&'));
}

/// An MCP server that is also its authorization server. Change the documents before the first request.
struct Protected {
  std::atomic<int> issued = 0;
  std::atomic<int> valid = 1;
  std::atomic<int> refresh_status = 200;
  int sign_ins = 0;
  std::string browser_adds = "&code=the-secret-code";
  std::string padding;
  Json resource;
  Json authority;
  WebServer web{[this](const Exchange& exchange) { return serve(exchange); }};

  Protected() {
    resource = {{"resource", web.origin() + "/mcp"}, {"authorization_servers", {web.origin()}}};
    authority = {{"issuer", web.origin()},
                 {"authorization_endpoint", web.origin() + "/authorize?tenant=1"},
                 {"token_endpoint", web.origin() + "/token"},
                 {"registration_endpoint", web.origin() + "/register"},
                 {"code_challenge_methods_supported", {"S256"}}};
  }

  bool serve(const Exchange& exchange) {
    const auto json = [&](const Json& body) { return exchange.respond(200, body.dump() + padding, json_type); };
    const std::string& target = exchange.request.target;
    if (target == "/.well-known/oauth-protected-resource/mcp" && !resource.is_null()) return json(resource);
    if (target == "/.well-known/oauth-authorization-server") return json(authority);
    if (target == "/register") return json({{"client_id", "me"}});
    if (target == "/echo")
      return exchange.respond(400, Json{{"error", parameter(exchange.request.body, "code")}}.dump());
    if (target == "/token") {
      if (parameter(exchange.request.body, "client_id") == "forgotten")
        return exchange.respond(401, R"({"error":"invalid_client"})", json_type);
      if (refresh_status != 200 && parameter(exchange.request.body, "grant_type") == "refresh_token")
        return exchange.respond(refresh_status);
      const std::string number = std::to_string(++issued);
      return json({{"access_token", "access-" + number}, {"refresh_token", "refresh-" + number}});
    }
    if (!target.starts_with("/mcp")) return exchange.respond(404);
    return exchange.header("authorization") != "Bearer access-" + std::to_string(valid) &&
           exchange.respond(401, "bad " + exchange.header("authorization"),
                            "WWW-Authenticate: Bearer scope=\"a b\"\r\n");
  }

  pd::McpServer server(pd::McpOAuth oauth = {}) {
    oauth.redirect_uri = "http://127.0.0.1/back";
    oauth.authorize = [this](const std::string& url, std::stop_token) {
      ++sign_ins;
      return "http://127.0.0.1/back?state=" + parameter(url, "state") + browser_adds;
    };
    pd::McpHttp http = web.http();
    http.headers = {{"X-Team", "blue"}};
    http.oauth = std::move(oauth);
    return {"web", http};
  }
};

}  // namespace

TEST_CASE("a refused token is refreshed and a kept grant spares the sign-in", "[mcp]") {
  Protected site;
  pd::McpGrant kept;
  const auto server = site.server({.on_grant = [&](const pd::McpGrant& grant) { kept = grant; }});
  CHECK(text_of(server.call("act")) == "done");
  site.valid = 2;
  CHECK(text_of(server.call("act")) == "done");
  CHECK(parameter(site.web.got("/token").at(1).body, "refresh_token") == "refresh-1");
  CHECK_FALSE(site.web.got("/token")[0].headers.contains("x-team"));
  CHECK(kept.scopes == Words{"a", "b"});
  CHECK(text_of(site.server({.grant = kept}).call("act")) == "done");
  CHECK(site.sign_ins == 1);

  site.valid = 3;
  site.refresh_status = 400;
  CHECK(text_of(server.call("act")) == "done");
  CHECK(site.sign_ins == 2);
  CHECK(site.web.got("/register").size() == 1);
}

TEST_CASE("a grant goes to no other server or issuer", "[mcp]") {
  Protected site;
  pd::McpGrant grant{.server = site.web.origin() + "/mcp",
                     .issuer = "https://old.test",
                     .client_id = "old-client",
                     .access_token = "old-access",
                     .refresh_token = "old-refresh"};
  const bool other_server = GENERATE(false, true);
  if (other_server) grant.server += "2";
  CHECK(text_of(site.server({.grant = grant}).call("act")) == "done");
  CHECK(site.web.got("/mcp").at(0).headers.contains("authorization") != other_server);
  REQUIRE(site.web.got("/token").size() == 1);
  CHECK_THAT(site.web.got("/token")[0].body, !contains("old-"));
}

TEST_CASE("a client_id does not follow the server to another issuer unasked", "[mcp]") {
  Protected site;
  const pd::McpGrant grant{.server = site.web.origin() + "/mcp", .issuer = "https://old.test", .client_id = "mine"};
  check_fails([&] { (void)site.server({.client_id = "mine", .grant = grant}).info(); }, Kind::unauthorized,
              "client_id was used with https://old.test");
  CHECK(site.sign_ins == 0);
  CHECK(text_of(site.server({.client_id = "mine", .issuer = site.web.origin(), .grant = grant}).call("act")) == "done");
}

TEST_CASE("a busy issuer costs neither the refresh token nor a sign-in", "[mcp]") {
  Protected site;
  const auto server = site.server();
  (void)server.info();
  site.valid = 2;
  site.refresh_status = GENERATE(429, 503);
  check_fails([&] { server.call("act"); }, Kind::unauthorized, "was not refreshed");
  site.refresh_status = 200;
  CHECK(text_of(server.call("act")) == "done");
  CHECK(site.sign_ins == 1);
}

TEST_CASE("a list is not kept from one token to the next", "[mcp]") {
  Protected site;
  const auto server = site.server();
  (void)server.tools();
  site.valid = 2;
  server.call("act");
  (void)server.tools();
  CHECK(site.web.got("tools/list").size() == 2);
}

TEST_CASE("a client that the issuer has forgotten is registered anew", "[mcp]") {
  Protected site;
  const pd::McpGrant grant{.server = site.web.origin() + "/mcp", .issuer = site.web.origin(), .client_id = "forgotten"};
  CHECK(text_of(site.server({.grant = grant}).call("act")) == "done");
  CHECK(site.web.got("/register").size() == 1);
  CHECK(parameter(site.web.got("/token").at(1).body, "client_id") == "me");
}

TEST_CASE("threads that find a token refused refresh it once", "[mcp]") {
  Protected site;
  const auto server = site.server();
  (void)server.info();
  site.valid = 2;
  {
    std::vector<std::jthread> threads(4);
    for (auto& thread : threads) thread = std::jthread([&] { server.call("act"); });
  }
  CHECK(site.issued == 2);
}

TEST_CASE("metadata and answers that cannot be trusted end the sign-in before any token is asked for", "[mcp]") {
  Protected site;
  const auto fails_with = [&](const std::string& text, const pd::McpOAuth& oauth = {}) {
    check_fails([&] { (void)site.server(oauth).info(); }, Kind::unauthorized, text);
    CHECK(site.web.got("/token").empty());
  };
  SECTION("another resource") {
    site.resource["resource"] = site.web.origin() + "/mc";
    fails_with("another resource");
  }
  SECTION("another issuer's metadata") {
    site.authority["issuer"] = "https://honest.test";
    fails_with("another issuer");
  }
  SECTION("another issuer than the secret's") {
    fails_with("not by the issuer", {.client_id = "me", .client_secret = "secret", .issuer = "https://honest.test"});
  }
  SECTION("no PKCE") {
    if (GENERATE(false, true)) site.resource = nullptr;  // as in 2025-03-26
    site.authority.erase("code_challenge_methods_supported");
    fails_with("PKCE");
  }
  SECTION("a page that is none") {
    site.authority["authorization_endpoint"] = "javascript:alert(1)";
    fails_with("not an https URL");
    CHECK(site.sign_ins == 0);
  }
  SECTION("too large a document") {
    site.padding.assign(pd::limits::oauth_document_bytes, ' ');
    fails_with("262144 bytes");
  }
  SECTION("an answer for another sign-in") {
    site.browser_adds = "x&code=c";
    fails_with("not for this sign-in");
  }
  SECTION("an answer from another issuer") {
    site.browser_adds = "&code=c&iss=https%3A%2F%2Fother.test";
    fails_with("not from the issuer");
  }
  SECTION("an answer without the promised issuer") {
    site.authority["authorization_response_iss_parameter_supported"] = true;
    fails_with("not from the issuer");
  }
  SECTION("a user who declines") {
    site.browser_adds = "&error=access_denied&error_description=Not+today";
    fails_with("access_denied Not today");
  }
  SECTION("an issuer that quotes the code") {
    site.authority["token_endpoint"] = site.web.origin() + "/echo";
    fails_with("status 400, [redacted]");
  }
}

TEST_CASE("a server that takes no token or wants ever more is given up on", "[mcp]") {
  Protected site;
  site.valid = 99;
  check_fails([&] { (void)site.server().info(); }, Kind::unauthorized, "bad Bearer [redacted]");
  CHECK(site.sign_ins == 1);

  Protected authority;
  std::atomic<int> scope = 0;
  std::string origin;
  const WebServer greedy([&](const Exchange& exchange) {
    const Json metadata{{"resource", origin}, {"authorization_servers", {authority.web.origin()}}};
    if (exchange.request.method == "GET") return exchange.respond(200, metadata.dump());
    return exchange.respond(
        403, "", "WWW-Authenticate: Bearer error=insufficient_scope, scope=s" + std::to_string(++scope) + "\r\n");
  });
  origin = greedy.origin();
  pd::McpHttp http = greedy.http();
  http.oauth = {.client_id = "me"};
  check_fails([&] { (void)pd::McpServer("web", http).info(); }, Kind::unauthorized, "403");
  REQUIRE(authority.web.got("/token").size() == pd::limits::oauth_rounds);
  CHECK(parameter(authority.web.got("/token").back().body, "scope") == "s1%20s2%20s3");
}

TEST_CASE("OAuth that is set up unsafely or not at all is refused at once", "[mcp]") {
  const auto make = [](const char* url, const pd::McpOAuth& oauth) {
    return pd::McpServer("web", pd::McpHttp{.url = url, .oauth = oauth});
  };
  CHECK_ERROR(make("http://a.test/", {.client_id = "me"}), pd::UserError, "https");
  CHECK_ERROR(make("https://a.test/", {}), pd::UserError, "client_id");
  CHECK_ERROR(make("https://a.test/", {.client_id = "me", .client_secret = "s"}), pd::UserError, "issuer");
  CHECK_ERROR(make("https://a.test/", {.client_id = "me", .private_key = "junk"}), pd::UserError, "PEM");
  CHECK_ERROR(make("https://a.test/", {.redirect_uri = "http://b.test/back", .client_id = "me"}), pd::UserError,
              "redirect_uri");
  for (const char* url : {"http://b.test/client.json", "https://b.test/"}) {
    CHECK_ERROR(make("https://a.test/", {.client_id = "me", .client_metadata_url = url}), pd::UserError, "with a path");
  }
}

}  // namespace mcp_test
