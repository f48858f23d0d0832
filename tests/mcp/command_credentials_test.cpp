#include <paddock/mcp/command_credentials.hpp>

#include "support/local_service.hpp"
#include "support/support.hpp"

TEST_CASE("credentials in a command are found by their place, and references to them are not") {
  using Command = std::vector<std::string>;
  const std::string token = "a7c1d5e8b20469f3";
  const support::ScopedVariable variable("DEPLOY_SECRET", "expanded-by-the-shell");
  for (const auto& [command, place] : std::vector<std::pair<Command, std::string>>{
           {{"server", "--token", token}, "--token"},
           {{"server", "--api-key=" + token}, "--api-key"},
           {{"docker", "run", "-e", "FORGE_TOKEN=" + token, "image"}, "FORGE_TOKEN"},
           {{"sh", "-c", "FORGE_TOKEN='" + token + "' exec server"}, "FORGE_TOKEN"},
           {{"remote", "--header", "Authorization: Bearer " + token}, "Bearer"},
           {{"server", "--config", R"({"apiKey": ")" + token + "\"}"}, "apiKey"},
           {{"server", "postgres://me:" + token + "@db/app"}, "a URL"},
           {{"https://tickets.example/mcp?page=1&key=" + token}, "key"},
           {{"server", "ghp_0123456789abcdefghij"}, "a word"},
           {{"server", "-t", "expanded-by-the-shell"}, "a word"}}) {
    CAPTURE(command);
    const auto found = pd::credentials_in(command);
    REQUIRE(found.size() == 1);
    CHECK(found[0].place == place);
    CHECK(found[0].certain);
  }
  CHECK_FALSE(pd::credentials_in({"server", "--key", "id"}).at(0).certain);
  for (const Command& command :
       std::vector<Command>{{"docker", "run", "-e", "FORGE_TOKEN", "ghcr.io/forge/server"},
                            {"sh", "-c", R"(exec server --token "$FORGE_TOKEN" --key ${API_KEY} some-long-argument)"},
                            {"remote", "--header", "Authorization: Bearer ${TOKEN}"},
                            {"server", "--no-auth", "some-long-argument", "--token-file", "some-long-argument"},
                            {"server", "--credentials", "service-account.json", "--api-key-env", "FORGE_API_KEY"},
                            {"npx", "-y", "@forge/secret-server", "https://db:8080/@scope", "/srv/my key"}}) {
    CAPTURE(command);
    CHECK(pd::credentials_in(command).empty());
  }
}
