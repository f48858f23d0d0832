// The client that the official conformance suite runs. It lists a server's tools and calls each.
#include <iostream>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/mcp/server.hpp>

namespace pd = paddock;

namespace {

pd::detail::HttpResponse get(const std::string& url) {
  return pd::detail::HttpClient(url, {.proxy = ""}).send({.method = "GET"});
}

pd::McpOAuth oauth_for(const std::string& scenario, const std::string& url) {
  const std::string text = pd::detail::ascii::variable("MCP_CONFORMANCE_CONTEXT");
  const pd::Json context = pd::Json::parse(text.empty() ? "{}" : text);
  pd::McpOAuth oauth{.client_id = context.value("client_id", ""),
                     .client_secret = context.value("client_secret", ""),
                     .private_key = context.value("private_key_pem", "")};
  if (context.contains("idp_id_token")) {
    oauth.identity = {.token_endpoint = context.value("idp_token_endpoint", ""),
                      .client_id = context.value("idp_client_id", ""),
                      .id_token = context.value("idp_id_token", "")};
  } else if (!scenario.starts_with("auth/client-credentials")) {
    // The suite's user consents at once, so a browser would only be redirected.
    oauth.authorize = [](const std::string& page, std::stop_token) {
      return std::string(get(page).header("location"));
    };
    oauth.redirect_uri = "http://localhost:3000/callback";
  }
  if (scenario == "auth/basic-cimd") oauth.client_metadata_url = "https://conformance-test.local/client-metadata.json";
  if (!oauth.client_secret.empty()) {
    // Whoever has a secret knows its issuer, but the suite does not pass that on.
    const auto metadata = get(url.substr(0, url.rfind('/')) + "/.well-known/oauth-protected-resource/mcp");
    oauth.issuer = pd::Json::parse(metadata.body).at("authorization_servers").at(0);
  }
  return oauth;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string scenario = pd::detail::ascii::variable("MCP_CONFORMANCE_SCENARIO");
  pd::McpHttp address{.url = argv[argc - 1], .http = {.proxy = ""}};
  if (scenario.starts_with("auth/")) address.oauth = oauth_for(scenario, address.url);
  const auto accept = [](const pd::McpForm&, std::stop_token) { return pd::McpFormAnswer{pd::McpAction::accept}; };
  const pd::McpServer server("suite", address, {.on_form = accept});
  for (const pd::McpTool& tool : server.tools()) {
    if (server.call(tool.name, tool.name == "add_numbers" ? pd::Json{{"a", 2}, {"b", 3}} : pd::Json()).is_error)
      return 1;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
