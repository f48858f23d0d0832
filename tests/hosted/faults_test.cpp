#include <paddock/backends/hosted/limits.hpp>
#include <paddock/detail/conformance/assertions.hpp>

#include "stand_in.hpp"

namespace hosted_test {

using Kind = pd::HostedError::Kind;
using pd::detail::conformance::read_until;

TEST_CASE("A wrong key, a quota and a rate limit give typed errors", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  StandIn service(provider);
  const auto create = [&] { (void)pd::Session::create(service.client()); };

  service.settings.key = "a-wrong-key";
  const auto refused = failure_of(create);
  CHECK(refused.kind() == Kind::credentials);
  CHECK_THAT(refused.what(), !support::contains("a-wrong-key"));
  CHECK(service["requests"] <= 2);
  service.settings.key = right_key;

  for (const auto& [status, message] : {std::pair{402, "payment required"},
                                        {429, "You have reached the maximum number of concurrent sandboxes"},
                                        {400, "Total CPU limit exceeded"}}) {
    service.inject({{"step", "create"}, {"status", status}, {"message", message}});
    const auto quota = failure_of(create);
    CHECK(quota.kind() == Kind::quota);
    CHECK_THAT(quota.what(), support::contains(message));
  }

  service.inject({{"step", "create"}, {"status", 429}, {"message", "Rate limit exceeded"}, {"times", 5}});
  CHECK(failure_of(create).kind() == Kind::rate_limit);
  const auto too_long = pd::limits::hosted_retry_time + 1s;
  service.inject({{"step", "create"}, {"status", 429}, {"message", "later"}, {"retry_after", too_long.count()}});
  CHECK(failure_of(create).retry_after() == too_long);
  CHECK(service["created"] == 0);
  CHECK(std::filesystem::is_empty(service.local.path()));

  service.inject({{"step", "create"}, {"status", 429}, {"message", "slow down"}, {"times", 4}});
  const auto session = pd::Session::create(service.client());
  service.inject({{"step", "exec"}, {"status", 429}, {"message", "slow down"}, {"times", 4}});
  CHECK(session.exec("echo once >> log; cat log").out.text() == "once\n");
  CHECK(service["created"] == 1);

  service.settings.url = "http://127.0.0.1:" + std::to_string(support::free_port());
  CHECK(failure_of(create).kind() == Kind::unreachable);
}

TEST_CASE("A create that fails at any request leaves no sandbox", "[hosted]") {
  const Provider provider = GENERATE(providers());
  StandIn service(provider);
  service.settings.hosted.attempts = 1;
  const pd::ManifestSpec manifest{.entries = {{"file", pd::source::File{"text"}}}};
  const auto session = pd::open_sandbox(service.client(), manifest);
  const auto requests = service["requests"];
  session.close();

  int failures = 0;
  for (std::int64_t after = 0; after < requests; ++after) {
    CAPTURE(provider.name, after);
    const auto created = service["created"];
    service.inject({{"step", "any"}, {"after", after}, {"lose", true}});
    try {
      const auto opened = pd::open_sandbox(service.client(), manifest);
      service.mend();
    } catch (const pd::SandboxError&) {
      ++failures;
    }
    CHECK(service["created"] - created <= 1);
    CHECK(service["sandboxes"] == 0);
  }
  CHECK(failures >= 4);
  CHECK(std::filesystem::is_empty(service.local.path()));
}

TEST_CASE("A create that is cancelled leaves no sandbox", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  std::stop_source stop;
  stop.request_stop();
  CHECK_THROWS_AS(service.client().create({}, stop.get_token()), pd::CancelledError);
  CHECK(service["sandboxes"] == 0);
  // Runloop asks for its network policy first, and Modal for its image.
  CHECK(service["created"] == (provider.name == "runloop" || provider.name == "modal" ? 0 : 1));
}

TEST_CASE("What may have happened is not repeated, and what is safe is", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);

  // Cloudflare's first request names its container, so that one can be repeated.
  service.inject({{"step", "create"}, {"lose", true}, {"times", 5}});
  CHECK(failure_of([&] { (void)pd::Session::create(service.client()); }).kind() == Kind::unknown_outcome);
  CHECK(service["created"] == 1);
  CHECK(service["sandboxes"] == 0);
  service.mend();

  const auto session = pd::Session::create(service.client());
  session.write("log", "");
  if (provider.names_commands) {
    service.inject({{"step", "exec"}, {"lose", true}, {"times", 2}});
    CHECK(session.exec("echo ran >> log; cat log").out.text() == "ran\n");
  }
  const int losses = provider.names_commands ? service.settings.hosted.attempts : 1;
  service.inject({{"step", "exec"}, {"lose", true}, {"times", losses}});
  CHECK_ERROR(session.exec("echo ran >> log"), pd::CommandLostError, "may have run");
  CHECK(session.read("log").size() <= (provider.names_commands ? 8 : 4));

  service.inject({{"step", "exec"}, {"after", 1}, {"lose", true}, {"times", losses}});
  CHECK_ERROR(session.driver().rename("log", "moved"), pd::CommandLostError, "may or may not");
  support::wait_until([&] { return session.stat("moved").has_value(); });

  service.inject({{"step", "exec"}, {"lose", true}, {"times", 2}});
  service.inject({{"step", "upload"}, {"status", 500}, {"message", "oops"}, {"times", 2}});
  CHECK(session.exec(pd::Command{.argv = {"sh", "-c", "echo $A"}, .cwd = "moved/..", .env = {{"A", "a"}}}).ok());

  service.inject({{"step", "delete"}, {"status", 503}, {"message", "busy"}, {"times", 2}});
  session.close();
  CHECK(service["sandboxes"] == 0);
}

TEST_CASE("A stream that is cut goes on where it can, and else the command is killed", "[hosted]") {
  const Provider provider = GENERATE(providers());
  const StandIn service(provider);
  const auto session = pd::Session::create(service.client());
  const pd::detail::conformance::Sleepers sleepers;
  for (const bool on_terminal : {false, true}) {
    CAPTURE(provider.name, on_terminal);
    auto command =
        sleepers.command("rm -f go; echo first; sleep $NAP & until [ -e go ]; do sleep 0.05; done; kill $!; echo 2");
    if (on_terminal) command.terminal.emplace();
    pd::Process process = session.spawn(command);
    read_until(process, "first");
    service.cut_streams();
    if (provider.keeps_output && (!on_terminal || provider.names_commands)) {
      session.write("go", "");
      const auto rest = process.wait();
      CHECK((rest.ok() && rest.out.text() == (on_terminal ? "2\r\n" : "2\n")));
    } else {
      CHECK_ERROR(process.wait(), pd::CommandLostError, "was killed");
      CHECK(sleepers.count(session) == 0);
    }
  }
}

TEST_CASE("A stream of Runloop's goes on from where it was cut", "[hosted]") {
  const StandIn service(provider_named("runloop"));
  const auto session = pd::Session::create(service.client());
  pd::Process process =
      session.spawn(pd::Command::shell("seq 3000; echo first; until [ -e go ]; do sleep 0.05; done; echo last"));
  read_until(process, "first");
  const auto streamed = service["streamed"];
  CHECK(streamed > 10'000);
  service.cut_streams();
  session.write("go", "");
  CHECK(process.wait().out.text().ends_with("last\n"));
  CHECK(service["streamed"] - streamed < 1000);
}

TEST_CASE("A slow change on Runloop whose end cannot be awaited is lost, not refused", "[hosted]") {
  const StandIn service(provider_named("runloop"));
  const auto session = pd::Session::create(service.client());
  service.inject({{"step", "exec"}, {"slow", true}});
  service.inject({{"step", "wait"}, {"status", 429}, {"message", "slow down"}, {"times", 5}});
  CHECK_ERROR(session.driver().write(std::array{pd::NewEntry{.path = "file"}}), pd::CommandLostError, "may or may not");
}

TEST_CASE("A kill does not wait for connections that have gone silent", "[hosted][long]") {
  const Provider provider = GENERATE(providers([](const Provider& p) { return p.name == "e2b" || p.grpc; }));
  CAPTURE(provider.name);
  StandIn service(provider);
  service.settings.hosted.http.idle_timeout = 24h;
  const auto session = pd::Session::create(service.client());
  const pd::detail::conformance::Sleepers sleepers;
  pd::Process process = session.spawn(sleepers.command("echo first; sleep $NAP"));
  read_until(process, "first");
  service.mute_streams();
  service.inject({{"step", "exec"}, {"silent", true}});
  process.kill();  // takes limits::hosted_urgent_time, and then limits::hosted_last_output_time
  CHECK(process.exit_code() == 137);
  CHECK(sleepers.count(session) == 0);
}

TEST_CASE("A WebSocket that stays silent counts as cut, however long the idle time-out", "[hosted][long]") {
  StandIn service(provider_named("daytona"));
  service.settings.hosted.http.idle_timeout = 24h;
  const auto session = pd::Session::create(service.client());
  const pd::detail::conformance::Sleepers sleepers;
  auto command = sleepers.command("echo first; sleep $NAP");
  command.terminal.emplace();
  command.timeout = pd::limits::hosted_socket_silence_time + 1min;  // ends the wait if the limit does not
  const auto start = std::chrono::steady_clock::now();
  pd::Process process = session.spawn(command);
  read_until(process, "first");
  service.mute_streams();
  CHECK_ERROR(process.wait(), pd::CommandLostError, "was killed");
  CHECK(std::chrono::steady_clock::now() - start >= pd::limits::hosted_socket_silence_time);
  CHECK(sleepers.count(session) == 0);
}

TEST_CASE("A sandbox that Daytona has archived counts as gone", "[hosted]") {
  const StandIn service(provider_named("daytona"), StandIn::Checks::specification);
  const auto session = pd::Session::create(service.client());
  service.archive();
  CHECK_THROWS_AS(session.stat("file"), pd::SandboxGoneError);
}

TEST_CASE("An expired sandbox gives SandboxGoneError", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  const auto idle = pd::Session::create(service.client());
  const auto busy = pd::Session::create(service.client());
  const auto kept = pd::Session::create(service.client());
  const auto state = kept.persist();
  kept.close();
  pd::Process process = busy.spawn(pd::Command::shell("sleep 600"));
  service.expire();

  CHECK_THROWS_AS(process.wait(), pd::SandboxGoneError);
  CHECK_ERROR(idle.read("file"), pd::SandboxGoneError, "expired");
  CHECK_THROWS_AS(idle.exec("true"), pd::SandboxGoneError);
  CHECK_THROWS_AS(pd::Session::attach(service.client(), state), pd::SandboxGoneError);
  idle.close();
  busy.close();
  CHECK(service["sandboxes"] == 0);
  CHECK(std::filesystem::is_empty(service.local.path()));
}

TEST_CASE("An open session keeps its sandbox alive", "[hosted]") {
  const Provider provider = GENERATE(providers());
  StandIn service(provider, StandIn::Checks::specification);
  service.settings.hosted.lifetime = 6s;
  const auto session = pd::Session::create(service.client());
  const auto before = service["renewals"];
  support::wait_until([&] { return service["renewals"] > before; });
  CHECK(service["running"] == 1);
}

TEST_CASE("Saved state opens a sandbox from another machine, and never another's sandbox", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  StandIn service(provider);
  const auto session = pd::Session::create(service.client());
  session.write("file", "kept");
  const auto state = session.persist();
  session.close();
  CHECK_THAT(state.to_json().dump(), !support::contains(right_key));

  const support::TempDir elsewhere;
  service.settings.hosted.folder = elsewhere.path();
  auto forged = state;
  forged.id[0] = forged.id[0] == 'a' ? 'b' : 'a';
  CHECK_THROWS_AS(pd::Session::attach(service.client(), forged), pd::SandboxGoneError);
  CHECK(service["sandboxes"] == 1);
  CHECK(service["running"] == (provider.pauses ? 0 : 1));

  CHECK(pd::Session::attach(service.client(), state).read("file") == "kept");
  pd::Session::attach(service.client(), state).discard();
  CHECK(service["sandboxes"] == 0);
  CHECK(std::filesystem::is_empty(elsewhere.path()));
}

TEST_CASE("A persisted sandbox survives other options, a moved workspace and a passing outage", "[hosted]") {
  StandIn service(provider_named("e2b"));
  service.settings.network = pd::Network::full();
  service.settings.hosted.root = "/home/user/work";
  const auto maker = service.client();
  const auto session = pd::Session::create(maker);
  const auto state = session.persist();
  REQUIRE(session.exec("echo kept > file; mv /home/user/work /home/user/moved").ok());
  CHECK_ERROR(session.exec("true"), pd::FileNotFoundError, "/home/user/work");
  service.inject({{"step", "any"}, {"status", 503}, {"message", "busy"}, {"times", 60}});
  session.close();
  CHECK(service["running"] == 0);

  service.settings.hosted.root.clear();
  CHECK_ERROR(pd::Session::attach(service.client(), state), pd::UserError, "another network or hosted.root");
  service.settings.hosted.root = "/home/user/work";
  service.settings.network = {};
  CHECK_ERROR(pd::Session::attach(service.client(), state), pd::UserError, "another network or hosted.root");
  pd::Session::attach(maker, state).close();
  CHECK(service["sandboxes"] == 1);
}

TEST_CASE("A pause or a resume whose answer is lost loses no work", "[hosted][long]") {
  const Provider provider = GENERATE(providers([](const Provider& p) { return p.pauses; }));
  const StandIn service(provider);
  auto session = pd::Session::create(service.client());
  session.write("file", "kept");
  const auto state = session.persist();
  for (int after = 0; after < 8; ++after) {
    CAPTURE(provider.name, after);
    service.inject({{"step", "any"}, {"after", after}, {"lose", true}});
    session.close();
    CHECK(service["running"] == 0);
    session = pd::Session::attach(service.client(), state);
    service.mend();
  }
  CHECK(session.read("file") == "kept");
  session.discard();
}

TEST_CASE("A command that was reported lost never starts late, and one that started is never called refused",
          "[hosted]") {
  const StandIn service(provider_named("vercel"));
  const auto session = pd::Session::create(service.client());
  service.inject({{"step", "exec"}, {"hold", true}});
  CHECK_THROWS_AS(session.exec("touch late"), pd::CommandLostError);
  const auto vetoes = [&] { return session.exec("ls -A /var/tmp").out.size(); };
  CHECK(vetoes() > 0);
  service.mend();
  support::wait_until([&] { return vetoes() == 0 || session.stat("late"); });
  CHECK(!session.stat("late"));

  service.inject({{"step", "any"}, {"after", 1}, {"status", 429}, {"message", "slow down"}, {"times", 5}});
  CHECK_THROWS_AS(session.exec("true"), pd::CommandLostError);
}

TEST_CASE("A line of Vercel's stream may be as long as its limit, and no longer", "[hosted]") {
  const StandIn service(provider_named("vercel"));
  const auto session = pd::Session::create(service.client());
  service.inject({{"step", "logs"}, {"line_bytes", pd::limits::hosted_part_bytes}});
  CHECK(session.exec("echo whole").out.text() == "whole\n");
  service.inject({{"step", "logs"}, {"line_bytes", pd::limits::hosted_part_bytes + 1}, {"times", 100}});
  CHECK_ERROR(session.exec("echo lost"), pd::CommandLostError, "a line that is too long");
}

TEST_CASE("Egress is denied unless it is asked for", "[hosted]") {
  const Provider provider = GENERATE(providers([](const Provider& p) { return p.denies_egress; }));
  CAPTURE(provider.name);
  StandIn service(provider);
  CHECK(pd::Session::create(service.client()).contained());
  CHECK(service.latest().at("egress") == "none");
  service.settings.network = pd::Network::allow({"*.example.com", "example.org"});
  CHECK(!pd::Session::create(service.client()).contained());
  CHECK(service.latest().at("egress") == Json::array({"*.example.com", "example.org"}));
  service.settings.network = pd::Network::full();
  CHECK(!pd::Session::create(service.client()).contained());
  CHECK(service.latest().at("egress") == "full");

  for (const auto& network : {pd::Network::allow({"example.com:443"}), pd::Network::allow({"192.0.2.1"})}) {
    service.settings.network = network;
    CHECK_ERROR(service.client(), pd::UserError, "by name alone");
  }
  service.settings.network = pd::Network::ask();
  CHECK_ERROR(service.client(), pd::UserError, "cannot ask");
}

TEST_CASE("An allowlist on E2B is refused unless its open name server is accepted", "[hosted]") {
  const support::ScopedVariable no_consent("PADDOCK_E2B_DNS", nullptr);
  pd::E2BOptions options{.api_key = right_key, .api_url = "http://127.0.0.1:" + std::to_string(support::free_port())};
  CHECK_NOTHROW(pd::E2B(options));
  options.network = pd::Network::allow({"example.org"});
  CHECK_ERROR(pd::E2B(options), pd::UserError, "8.8.8.8");
  const support::ScopedVariable consent("PADDOCK_E2B_DNS", "public");
  CHECK_NOTHROW(pd::E2B(options));
}

TEST_CASE("Daytona's refusal of an allowlist names its tiers and the choices, and nothing is opened instead",
          "[hosted]") {
  StandIn service(provider_named("daytona"));
  const std::string words = "Network access is restricted and cannot be overridden at the sandbox level.";
  const auto refusal = [&] {
    service.inject({{"step", "create"}, {"status", 400}, {"message", words}});
    return failure_of([&] { (void)pd::Session::create(service.client()); });
  };
  CHECK_THAT(refusal().what(), !support::contains("tier"));
  service.settings.network = pd::Network::allow({"example.org"});
  const auto error = refusal();
  CHECK(error.kind() == Kind::refused);
  CHECK_THAT(error.what(),
             support::contains(words) && support::contains("tiers 1 and 2") && support::contains("another backend"));
  CHECK(service["created"] == 0);
}

TEST_CASE("Bad options of a hosted backend are refused before any request", "[hosted]") {
  const support::ScopedVariable no_consent("PADDOCK_CLOUDFLARE_NETWORK", nullptr);
  const std::string url = "http://127.0.0.1:" + std::to_string(support::free_port());
  CHECK_ERROR(pd::Cloudflare({.api_url = url, .api_key = "k"}), pd::UserError, "cannot keep commands off the network");
  CHECK_ERROR(pd::Cloudflare({.api_url = url, .api_key = "k", .network = pd::Network()}), pd::UserError, "Accept that");

  CHECK_ERROR(pd::Daytona({.api_key = "k", .cpus = 2, .api_url = url}), pd::UserError,
              "an image and optionally a size");

  const support::ScopedVariable no_token("VERCEL_OIDC_TOKEN", nullptr);
  for (const Provider& provider : all_providers) {
    const support::ScopedVariable no_key(provider.key_variable, nullptr);
    CHECK_ERROR(provider.make({.url = url, .key = ""}), pd::UserError, provider.key_variable);
    CHECK_ERROR(provider.make({.url = url, .hosted = {.lifetime = pd::limits::hosted_life_time + 1ms}}), pd::UserError,
                "lifetime");
    CHECK_ERROR(provider.make({.url = url, .hosted = {.lifetime = 999ms}}), pd::UserError, "lifetime");
    CHECK_ERROR(provider.make({.url = url, .hosted = {.first_backoff_time = pd::limits::hosted_retry_time + 1ms}}),
                pd::UserError, "first_backoff_time");
    CHECK_ERROR(provider.make({.url = url, .hosted = {.attempts = 0}}), pd::UserError, "attempt");
    for (const char* root : {"relative", "/", "/.", "/a/../b"}) {
      CHECK_ERROR(provider.make({.url = url, .hosted = {.root = root}}), pd::UserError, "hosted.root");
    }
  }
}

TEST_CASE("Image, region and size reach the provider", "[hosted]") {
  const auto request_of = [](const char* name, const auto& make) {
    const StandIn service(provider_named(name), StandIn::Checks::specification);
    (void)pd::Session::create(make(service.settings));
    return service.latest().at("request").flatten();
  };
  const auto check = [](const Json& request, const Json& wanted) {
    for (const auto& [pointer, value] : wanted.items()) CHECK(request.value(pointer, Json()) == value);
  };
  check(request_of("e2b",
                   [](const Settings& s) {
                     return pd::E2B({.api_key = s.key + "\r\n",
                                     .image = "mine",
                                     .api_url = s.url + "/",
                                     .sandbox_url = s.url + "/sandbox",
                                     .hosted = s.hosted});
                   }),
        {{"/templateID", "mine"}, {"/timeout", 600}});
  check(request_of("daytona",
                   [](const Settings& s) {
                     return pd::Daytona({s.key,
                                         "mine",
                                         "",
                                         "eu",
                                         2,
                                         4096 * pd::limits::mib,
                                         7500 * pd::limits::mib,
                                         {},
                                         s.url + "/api",
                                         s.hosted});
                   }),
        {{"/buildInfo/dockerfileContent", "FROM mine\n"},
         {"/target", "eu"},
         {"/cpu", 2},
         {"/memory", 4},
         {"/disk", 8},
         {"/autoStopInterval", 10}});
  check(request_of("runloop",
                   [](const Settings& s) { return pd::Runloop({s.key, "mine", "LARGE", {}, s.url, "", s.hosted}); }),
        {{"/blueprint_name", "mine"}, {"/launch_parameters/resource_size_request", "LARGE"}});
  check(request_of("vercel",
                   [](const Settings& s) {
                     return pd::Vercel({s.key, "team_1", "prj_1", "mine", "fra1", 4, {}, s.url, s.hosted});
                   }),
        {{"/image", "mine"}, {"/region", "fra1"}, {"/resources/vcpus", 4}, {"/timeout", 600'000}});
}

}  // namespace hosted_test
