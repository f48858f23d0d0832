#include "stand_in.hpp"

#ifdef PADDOCK_TESTS_MODAL

#include <paddock/detail/backends/modal/messages.hpp>
#include <paddock/detail/io/crypto.hpp>

#include "support/proto_schema.hpp"

// What only Modal has. The other files of this folder test it as they do every provider.
namespace hosted_test {
namespace {

pd::ModalOptions modal_options(const StandIn& service) {
  return {.token_id = "ak-1",
          .token_secret = right_key,
          .api_url = service.settings.url,
          .hosted = service.settings.hosted};
}

}  // namespace

TEST_CASE("Every field that is exchanged with Modal is as its .proto files say", "[hosted]") {
  using namespace pd::detail::modal;
  const std::string source =
      "-import-path '" + support::shared_file("data/modal").string() + "' -proto modal_proto/task_command_router.proto";
  const std::vector<std::string> none;
  const support::ProtoSchema control(source, std::string(control_service));
  CHECK(control.faults<AuthTokenGet, AppGetOrCreate, EnvironmentGet, ImageGetOrCreate, ImageJoin, ImageDelete,
                       SandboxCreate, SandboxList, SandboxTagsSet, SandboxGetTaskId, SandboxWait, SandboxTerminate,
                       SandboxGetTunnels, GetRouterAccess>() == none);
  CHECK(control.faults_as<RpcStatus>("modal.client.RPCStatus") == none);
  CHECK(control.faults_as<RetryPolicy>("modal.client.RPCRetryPolicy") == none);
  const support::ProtoSchema router(source, std::string(router_service));
  CHECK(router.faults<ExecStart, ExecWrite, ExecRead, ExecWait, SnapshotFilesystem>() == none);
}

TEST_CASE("Image, region, size and lifetimes reach Modal", "[hosted]") {
  const StandIn service(provider_named("modal"));
  auto options = modal_options(service);
  options.token_secret = right_key + "\r\n";
  options.region = "eu";
  options.cpus = 0.5;
  options.memory_bytes = 511 * pd::limits::mib + 1;
  options.gpu = "T4";
  options.max_age = 1h;
  (void)pd::open_sandbox(pd::Modal(options), pd::ManifestSpec{.ports = {8080}});
  const Json definition = service.latest().at("request").at("definition");
  CHECK(definition.at("resources") ==
        Json{{"milli_cpu", 500}, {"memory_mb", 512}, {"gpu_config", {{"count", 1}, {"gpu_type", "T4"}}}});
  CHECK(definition.at("scheduler_placement").at("regions") == Json::array({"eu"}));
  CHECK(definition.at("timeout_secs") == 3600);
  CHECK(definition.at("idle_timeout_secs") == 600);
  CHECK(definition.at("network_access") == Json{{"network_access_type", "ALLOWLIST"}});

  options.image = "absent";
  CHECK_ERROR(pd::Session::create(pd::Modal(options)), pd::HostedError, "build the image absent: manifest unknown");
  options.image = "im-absent";
  CHECK_ERROR(pd::Session::create(pd::Modal(options)), pd::HostedError, "no such image");
  CHECK(service["created"] == 1);

  options.image = "debian:12\nRUN true";
  CHECK_ERROR(pd::Modal(options), pd::UserError, "an image's name");
  options.image = "debian:12";
  options.max_age = 24h + 1s;
  CHECK_ERROR(pd::Modal(options), pd::UserError, "max_age");
  options.max_age = 24h;
  options.cpus = 4096.5;
  CHECK_ERROR(pd::Modal(options), pd::UserError, "cpus");
  options.cpus = 4096;
  options.memory_bytes = std::uint64_t{UINT32_MAX} * pd::limits::mib;
  CHECK_ERROR(pd::Modal(options), pd::UserError, "memory_bytes");
}

TEST_CASE("The image of an earlier pause never stands in for an expired sandbox on Modal", "[hosted]") {
  const StandIn service(provider_named("modal"));
  auto session = pd::Session::create(service.client());
  const auto state = session.persist();
  for (const char* text : {"one", "two"}) {
    session.write("file", text);
    session.close();
    session = pd::Session::attach(service.client(), state);
    CHECK(session.read("file") == text);
  }
  session.write("file", "three");
  service.expire();
  CHECK(service["images"] == 2);
  const support::TempDir elsewhere;
  auto options = modal_options(service);
  options.hosted.folder = elsewhere.path();
  CHECK_THROWS_AS(pd::Modal(options).attach(state.id, {}), pd::SandboxGoneError);
  session.discard();
  CHECK(service["images"] == 0);
}

TEST_CASE("A resume on Modal that fails at any request loses no files, and leaves nothing running", "[hosted]") {
  StandIn service(provider_named("modal"));
  auto session = pd::Session::create(service.client());
  session.write("file", "kept");
  const auto state = session.persist();
  session.close();
  service.settings.hosted.attempts = 1;
  int failures = 0;
  for (bool failed = true; failed; failures += failed ? 1 : 0) {
    CAPTURE(failures);
    service.inject({{"step", "any"}, {"after", failures}, {"lose", true}});
    try {
      session = pd::Session::attach(service.client(), state);
      failed = false;
    } catch (const pd::HostedError&) {
      service.mend();
      CHECK(service["running"] == 0);
      session = pd::Session::attach(service.client(), state);
    }
    service.mend();
    CHECK(session.read("file") == "kept");
    CHECK(service["running"] == 1);
    session.close();
  }
  CHECK(failures >= 8);
}

TEST_CASE("A script that goes to Modal as input carries any name, and runs once", "[hosted]") {
  const StandIn service(provider_named("modal"));
  const auto session = pd::Session::create(service.client());
  const std::string name = "it's \xff$(x)\n";
  const std::string bytes = pd::detail::random_bytes(pd::limits::mib);
  service.inject({{"step", "upload"}, {"lose", true}});
  session.write(name, bytes);
  CHECK((session.read(name) == bytes));
  CHECK(session.list(".").size() == 1);
}

TEST_CASE("Modal's tokens are renewed, and a terminal that ends leaves no process", "[hosted]") {
  const StandIn service(provider_named("modal"));
  const auto session = pd::Session::create(service.client());
  service.expire_tokens();
  CHECK(session.exec(pd::Command{.argv = {"echo", "hello"}, .interactive = true}).out.text() == "hello\n");
  support::wait_until([&] { return service["commands"] == 0; });
  CHECK(session.exec("ls -A /var/tmp").out.text().empty());
}

}  // namespace hosted_test

#else

TEST_CASE("Modal", "[hosted]") { support::missing("the gRPC library"); }

#endif
