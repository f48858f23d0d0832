// An agent reads from an API with a token that it never sees: API_TOKEN=... secrets https://api.github.com

#include <cstdlib>
#include <iostream>
#include <string>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main(int argc, char** argv) try {
  const std::string api = argc > 1 ? argv[1] : "https://api.github.com";
  const std::string host = api.substr(api.rfind('/') + 1);

  // Commands find a placeholder in $API_TOKEN. The proxy swaps it for the token, only in GET requests to that host.
  const pd::Manifest manifest{pd::secret("API_TOKEN", std::getenv("API_TOKEN"), {host}, {.methods = {"GET"}})};
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env(), manifest};
  const auto result = runner.run(pd::sandbox_agent<"reader">(), "Ask " + api + "/user whose token I have given you.");
  std::cout << pd::printable(result.final_output) << '\n';
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
