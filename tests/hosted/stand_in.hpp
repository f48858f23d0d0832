#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/backends/cloudflare.hpp>
#include <paddock/backends/daytona.hpp>
#include <paddock/backends/e2b.hpp>
#include <paddock/backends/runloop.hpp>
#include <paddock/backends/vercel.hpp>
#include <paddock/sandbox/workspace.hpp>
#ifdef PADDOCK_HAS_GRPC
#define PADDOCK_TESTS_MODAL
#include <paddock/backends/modal.hpp>
#endif

#include "support/local_service.hpp"

namespace hosted_test {

using pd::Json;
using namespace std::chrono_literals;

inline const std::string scripts = PADDOCK_SOURCE_DIR "/tests/hosted/stand_in/";
inline const std::string right_key = "key-for-the-stand-in-0123456789";

/// The options that every provider takes in some form.
struct Settings {
  std::string url{};
  std::string key = right_key;
  pd::Network network{};
  pd::HostedOptions hosted{};
};

struct Provider {
  std::string name;
  pd::AnySandboxClient (*make)(const Settings&);
  /// The variables that point it at a stand-in.
  std::map<std::string, std::string> (*variables)(const std::string& url);
  /// From the real variables, for the live service.
  pd::AnySandboxClient (*live)();
  const char* key_variable;
  const char* package;       ///< What the stand-in is held to, from npm.
  bool has_sdk = true;       ///< Whether that is a client, which sdk.mjs drives.
  bool has_spec = false;     ///< Whether the stand-in checks traffic against a published specification.
  bool keeps_output = true;  ///< Whether a stream that is cut can be taken up again.
  bool denies_egress = true;
  bool pauses = true;
  bool names_commands = false;  ///< Whether ids and offsets make every request about a command safe to repeat.
  bool grpc = false;            ///< Whether the stand-in is a gRPC server, made from the published specification.
};

using Variables = std::map<std::string, std::string>;

template <class Backend>
pd::AnySandboxClient from_variables() {
  return Backend();
}

inline const std::vector<Provider> all_providers{
    {.name = "e2b",
     .make = [](const Settings& s) -> pd::AnySandboxClient {
       return pd::E2B({.api_key = s.key,
                       .network = s.network,
                       .api_url = s.url,
                       .sandbox_url = s.url + "/sandbox",
                       .hosted = s.hosted,
                       .accept_public_dns = true});
     },
     .variables = [](const std::string& url) -> Variables {
       return {{"E2B_API_KEY", right_key}, {"E2B_API_URL", url}, {"E2B_SANDBOX_URL", url + "/sandbox"}};
     },
     .live = from_variables<pd::E2B>,
     .key_variable = "E2B_API_KEY",
     .package = "e2b",
     .has_spec = true,
     .keeps_output = false},
    {.name = "daytona",
     .make = [](const Settings& s) -> pd::AnySandboxClient {
       return pd::Daytona({.api_key = s.key, .network = s.network, .api_url = s.url + "/api", .hosted = s.hosted});
     },
     .variables = [](const std::string& url) -> Variables {
       return {{"DAYTONA_API_KEY", right_key}, {"DAYTONA_API_URL", url + "/api"}};
     },
     .live = from_variables<pd::Daytona>,
     .key_variable = "DAYTONA_API_KEY",
     .package = "@daytona/sdk",
     .has_spec = true},
    {.name = "runloop",
     .make = [](const Settings& s) -> pd::AnySandboxClient {
       return pd::Runloop({.api_key = s.key,
                           .network = s.network,
                           .api_url = s.url,
                           .tunnel_url = s.url + "/tunnel/*",
                           .hosted = s.hosted});
     },
     .variables = [](const std::string& url) -> Variables {
       return {{"RUNLOOP_API_KEY", right_key}, {"RUNLOOP_BASE_URL", url}};
     },
     .live = from_variables<pd::Runloop>,
     .key_variable = "RUNLOOP_API_KEY",
     .package = "@runloop/api-client"},
    {.name = "vercel",
     .make = [](const Settings& s) -> pd::AnySandboxClient {
       return pd::Vercel({.token = s.key,
                          .team = "team_1",
                          .project = "prj_1",
                          .network = s.network,
                          .api_url = s.url,
                          .hosted = s.hosted});
     },
     .variables = [](const std::string& url) -> Variables {
       return {{"VERCEL_TOKEN", right_key},
               {"VERCEL_TEAM_ID", "team_1"},
               {"VERCEL_PROJECT_ID", "prj_1"},
               {"VERCEL_API_URL", url}};
     },
     .live = from_variables<pd::Vercel>,
     .key_variable = "VERCEL_TOKEN",
     .package = "@vercel/sandbox"},
    {.name = "cloudflare",
     .make = [](const Settings& s) -> pd::AnySandboxClient {
       return pd::Cloudflare({.api_url = s.url, .api_key = s.key, .network = pd::Network::full(), .hosted = s.hosted});
     },
     .variables = [](const std::string& url) -> Variables {
       return {{"CLOUDFLARE_SANDBOX_API_KEY", right_key},
               {"CLOUDFLARE_SANDBOX_WORKER_URL", url},
               {"PADDOCK_CLOUDFLARE_NETWORK", "full"}};
     },
     .live = from_variables<pd::Cloudflare>,
     .key_variable = "CLOUDFLARE_SANDBOX_API_KEY",
     .package = "@cloudflare/sandbox",
     .has_sdk = false,
     .keeps_output = false,
     .denies_egress = pd::Cloudflare::denies_egress,
     .pauses = pd::Cloudflare::pauses},
#ifdef PADDOCK_TESTS_MODAL
    {.name = "modal",
     .make = [](const Settings& s) -> pd::AnySandboxClient {
       return pd::Modal(
           {.token_id = "ak-1", .token_secret = s.key, .network = s.network, .api_url = s.url, .hosted = s.hosted});
     },
     .variables = [](const std::string& url) -> Variables {
       return {{"MODAL_TOKEN_ID", "ak-1"}, {"MODAL_TOKEN_SECRET", right_key}, {"MODAL_SERVER_URL", url}};
     },
     .live = from_variables<pd::Modal>,
     .key_variable = "MODAL_TOKEN_SECRET",
     .package = "modal",
     .has_spec = true,
     .names_commands = true,
     .grpc = true},
#endif
};

/// For GENERATE. PADDOCK_TEST_PROVIDER picks one.
inline auto providers(const std::function<bool(const Provider&)>& wanted = nullptr) {
  const char* only = std::getenv("PADDOCK_TEST_PROVIDER");
  std::vector<Provider> chosen;
  for (const Provider& provider : all_providers) {
    // Unless it is asked for, the provider's own tests report that its specification is missing.
    if (provider.grpc && only == nullptr && !std::filesystem::exists(PADDOCK_SHARED_DIR "/data/" + provider.name))
      continue;
    if ((only == nullptr || provider.name == only) && (!wanted || wanted(provider))) chosen.push_back(provider);
  }
  if (chosen.empty()) SKIP("it is not about " << only);
  return Catch::Generators::from_range(chosen);
}

inline const Provider& provider_named(std::string_view name) {
  return *std::ranges::find(all_providers, name, &Provider::name);
}

/// One provider's service on loopback. It fails the test if any request broke the provider's specification.
class StandIn {
 public:
  /// Checking traffic against a specification takes a second to set up, so it is a choice.
  enum class Checks : std::uint8_t { routes, specification };

  explicit StandIn(const Provider& provider, Checks checks = Checks::routes) : provider_(provider) {
    for (const char* package : {"ws", "ajv", "yaml", "protobufjs", provider.package}) support::node_package(package);
    std::vector<std::string> command{"node", scripts + "main.mjs", provider.name, folder_.path()};
    const std::filesystem::path specs = PADDOCK_SHARED_DIR "/data";
    if (provider.grpc) support::shared_file("data/" + provider.name);
    if ((provider.grpc || checks == Checks::specification) && std::filesystem::exists(specs)) command.push_back(specs);
    service_.emplace(command, [&] { return std::filesystem::exists(folder_ / "url"); });
    url_ = support::read_file(folder_ / "url");
    settings = {.url = url_, .hosted = {.first_backoff_time = 1ms, .folder = local.path(), .http = {.proxy = ""}}};
    if (provider.grpc) settings.url = support::read_file(folder_ / "grpc_url");
  }

  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;

  ~StandIn() {
    Json violations = "it no longer answers";
    pd::detail::ignoring_errors([&] { violations = order("expire").at("violations"); });
    INFO(provider_.name << ": " << service_->output());
    CHECK(violations == Json::array());
  }

  [[nodiscard]] pd::AnySandboxClient client() const { return provider_.make(settings); }

  /// A count: requests, created, sandboxes, running, renewals, checked, or bytes uploaded, downloaded or streamed.
  [[nodiscard]] std::int64_t operator[](const char* count) const { return order("report").at(count); }

  /// The `egress` and the `request` of the newest sandbox.
  [[nodiscard]] Json latest() const { return order("report").at("latest"); }

  /// `{step, after, times}` says which requests meet it, and `{status, message, retry_after}`, `{lose}`, `{hold}`,
  /// `{slow}` or `{silent}` what it is.
  void inject(const Json& fault) const { order("fault", fault); }
  void mend() const { order("mend"); }
  void cut_streams() const { order("cut"); }
  void mute_streams() const { order("mute"); }
  void archive() const { order("archive"); }
  void expire() const { order("expire"); }
  void expire_tokens() const { order("expire-tokens"); }

  support::TempDir local;  ///< The client's folder.
  Settings settings;

 private:
  Json order(const std::string& what, const Json& body = Json::object()) const {  // NOLINT(*-use-nodiscard)
    const pd::detail::HttpClient control(url_, {.proxy = ""});
    return Json::parse(control.send({.path = "/_stand_in/" + what, .body = {body.dump()}}).body);
  }

  Provider provider_;
  support::TempDir folder_;
  std::optional<support::LocalService> service_;
  std::string url_;
};

/// The HostedError that `action` must throw.
inline pd::HostedError failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const pd::HostedError& error) {
    return error;
  }
  throw std::logic_error("no HostedError was thrown");
}

}  // namespace hosted_test
