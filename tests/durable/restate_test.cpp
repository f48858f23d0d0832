#include <random>
#include <thread>

#include <paddock/detail/durable/restate/identity.hpp>
#include <paddock/detail/durable/restate/workflow.hpp>
#include <paddock/detail/io/timer.hpp>

#include "bench.hpp"
#include "fleet.hpp"
#include "support/loopback_server.hpp"

namespace durable_test {

namespace restate = pd::detail::restate;

TEST_CASE("restate: a worker takes only what the server has signed", "[durable]") {
  Fleet fleet("restate");
  const fleet::Connection at = fleet.engine->connection();
  WorkerProcess& worker = fleet.add_worker();
  const std::string url = fleet::local_url(at.port);
  worker.process.await([&] { return fleet::request("GET", url + "/health").ok(); });
  CHECK(fleet::request("GET", url + "/discover").status == 401);
  CHECK_THAT(fleet::request("POST", url + "/invoke/paddock/run").body, contains("it is not signed"));

  // The server's own token, for a worker of the test's that it is asked to register.
  std::string token;
  {
    const support::LoopbackServer listener([&](support::Peer& peer) {
      if (auto request = peer.read_request()) token = request->headers["x-restate-jwt-v1"];
      peer.respond(400, "");
    });
    const pd::Json deployment{{"uri", listener.url()}, {"use_http_11", true}};
    fleet::request("POST", at.admin + "/deployments", deployment.dump());
  }

  const auto now = std::chrono::system_clock::now();
  const std::string other_key = "publickeyv1_" + std::string(43, '2');
  const restate::Identity identity({other_key, at.identity_key});
  CHECK(identity.rejection_reason("v1", token, "/discover", now).empty());
  CHECK(identity.rejection_reason("unsigned", token, "/discover", now) == "it is not signed");
  CHECK(identity.rejection_reason("v1", token, "/invoke/paddock/run", now) == "it is signed for another path");
  CHECK(identity.rejection_reason("v1", token, "/discover", now + std::chrono::hours(1))
            .starts_with("its signature has expired"));
  CHECK(identity.rejection_reason("v1", token, "/discover", now - std::chrono::hours(1))
            .starts_with("its signature has expired"));
  CHECK(restate::Identity({other_key})
            .rejection_reason("v1", token, "/discover", now)
            .starts_with("it is not signed with"));
  for (std::size_t size = 0; size < token.size(); size += 7) {
    CHECK_FALSE(identity.rejection_reason("v1", token.substr(0, size), "/discover", now).empty());
  }

  const std::string large(pd::limits::restate_request_bytes + 1, ' ');
  pd::durable::Worker idle(fleet.store);
  const std::uint16_t port = fleet::free_port();
  pd::durable::Restate unsigned_engine({.port = port});
  const std::jthread serving([&](const std::stop_token& stop) { unsigned_engine.serve(idle, stop); });
  wait_until([&] { return fleet::request("GET", fleet::local_url(port) + "/discover").ok(); });
  CHECK(fleet::request("POST", fleet::local_url(port) + "/invoke/paddock/run", "{}").status == 415);
  CHECK(fleet::request("POST", fleet::local_url(port) + "/invoke/paddock/run", large).status != 415);
}

TEST_CASE("restate: a worker's address may have a path", "[durable]") {
  const auto server = local_engine("restate", 60'000);
  const fleet::Connection at = server->connection();
  const auto adapter =
      std::make_shared<dur::Restate>(dur::RestateOptions{.ingress = at.server,
                                                         .service = "invoke",
                                                         .port = at.port,
                                                         .identity_keys = {at.identity_key},
                                                         .admin = at.admin,
                                                         .address = fleet::local_url(at.port) + "/invoke/blue"});
  Bench bench;
  auto& worker = bench.add_worker(pd::Runner(fleet::ObedientModel()), pd::agent<"adder">({}, support::add_tool()));
  const std::jthread serving([&](const std::stop_token& stop) { adapter->serve(worker, stop); });
  const dur::Client client(adapter, bench.store);
  client.start("run", "adder", additions(1));
  CHECK(client.wait("run", pd::detail::StopScope({}, std::chrono::minutes(2)).token()).output_text() == "Done");
  CHECK(fleet::request("GET", fleet::local_url(at.port) + "/invoke/blue/discover").status == 401);
}

TEST_CASE("restate: the reason for a retry is valid UTF-8, as protobuf asks", "[durable]") {
  using restate::Frame;
  Bench bench;
  auto& worker = bench.add_worker(pd::Runner(fleet::ObedientModel()), pd::agent<"adder">({}, support::add_tool()));
  bench.client.start("run", "adder", additions(1));
  bench.blobs->on_call = [](const std::string&) { throw pd::StoreUnavailableError("caf\xE9 is away"); };

  const std::uint16_t port = fleet::free_port();
  dur::Restate adapter({.port = port});
  const std::jthread serving([&](const std::stop_token& stop) { adapter.serve(worker, stop); });
  wait_until([&] { return fleet::request("GET", fleet::local_url(port) + "/health").ok(); });
  const std::string journal =
      Frame::of(restate::Start{1, "run"}) + Frame::of(restate::InputCommand{{bench.cursor().to_json()}});
  const auto answer = pd::detail::HttpClient(fleet::local_url(port), {.proxy = ""})
                          .send({.path = "/invoke/paddock/steps",
                                 .headers = {{"Content-Type", restate::invocation_type}},
                                 .body = {journal}});
  CHECK_THAT(answer.body, contains("caf\uFFFD is away"));
}

TEST_CASE("restate: a long refusal is abridged", "[durable]") {
  const std::string refusal = "head" + std::string(pd::limits::quoted_error_bytes - 7, 'x') + "tail";
  const support::LoopbackServer proxy([&](support::Peer& peer) {
    if (peer.read_request()) peer.respond(403, refusal);
  });
  CHECK_THROWS_MATCHES(dur::Restate({.ingress = proxy.url()}).find("run", {}), dur::EngineError,
                       Catch::Matchers::MessageMatches(contains("403: head") && !contains(refusal)));
}

TEST_CASE("restate: a proxy's 404 does not mean that a run is gone", "[durable]") {
  const support::LoopbackServer proxy([](support::Peer& peer) {
    if (peer.read_request()) peer.respond(404, R"({"message":"no route"})");
  });
  CHECK_ERROR(pd::durable::Restate({.ingress = proxy.url()}).find("run", {}), pd::durable::EngineUnavailableError,
              "404");
}

TEST_CASE("restate: options that cannot work are refused", "[durable]") {
  using pd::durable::Restate;
  CHECK_ERROR(Restate({.service = "a/b"}), pd::UserError, "service's name");
  CHECK_ERROR(Restate({.inactivity_timeout = pd::Duration(1)}), pd::UserError, "at least a second");
  for (const std::string& key : std::vector<std::string>{"", "publickeyv1_", "publickeyv1_" + std::string(43, '0'),
                                                         "publickeyv1_" + std::string(45, 'z'), std::string(56, '2')}) {
    CHECK_ERROR(Restate({.identity_keys = {key}}), pd::UserError, "publickeyv1_");
  }
  Bench bench;
  pd::durable::Worker worker(bench.store);
  std::stop_source stopped;
  stopped.request_stop();
  CHECK_ERROR(Restate({.host = "worker.invalid"}).serve(worker, stopped.get_token()), pd::UserError,
              "set identity_keys");
}

TEST_CASE("restate: steps replay nothing, and a decision replays only its own invocation", "[durable]") {
  const auto server = local_engine("restate", 60'000);
  Bench bench;
  const auto asks = [](const support::Pair& pair) { return pair.a == 110; };
  auto& worker =
      bench.add_worker(pd::Runner(fleet::ObedientModel()),
                       pd::agent<"adder">({}, support::add_tool({.needs_approval = asks})), {.max_turns = 1000});
  const auto adapter = fleet::connect(server->connection());
  const std::jthread serving([&](const std::stop_token& stop) { adapter->serve(worker, stop); });
  const pd::durable::Client client(adapter, bench.store);
  client.start("run", "adder", additions(112));
  client.approve("run", client.wait("run").pending().at(0).id);
  CHECK(client.wait("run").turns() == 113);

  wait_until([&] { return !adapter->find("run", {})->open; });
  CHECK(server->replayed_bytes(*adapter) < server->held_bytes("run") / 2);
  CHECK_THAT(server->record_of("run"),
             contains("from turn " + std::to_string(pd::limits::restate_invocation_steps / 2 + 1)));
}

TEST_CASE("restate: a run's first commands are those of version 1", "[durable]") {
  using restate::Frame;
  const std::filesystem::path golden = PADDOCK_SOURCE_DIR "/tests/durable/golden";
  auto cursor = dur::Task::from_json(support::read_file(golden / "task.json")).from;
  cursor.deadline_unix_ms = 1;
  Bench bench;
  dur::Worker worker(bench.store);
  const std::string service = "paddock";
  std::string sent;
  const auto replay = [&](auto handler, const std::string& input) {
    restate::Invocation invocation(Frame::of(restate::Start{1, "run"}) + Frame::of(restate::InputCommand{{input}}),
                                   [&](std::string_view frames) { sent += frames; });
    CHECK_THROWS_AS(handler({invocation, worker, service, {}, {}}), restate::Invocation::Suspended);
  };
  replay(restate::handle_run, cursor.to_json());
  replay(restate::handle_steps, cursor.to_json());
  replay(restate::handle_decide, R"({"version":1,"decision":"name","taken":3})");
  replay(restate::handle_cancel, "null");
  CHECK(sent == support::read_file(golden / "restate_frames.bin"));
}

TEST_CASE("restate: a request that is cut short, altered or of another workflow is refused", "[durable]") {
  using restate::Frame;
  const std::string journal = Frame::of(restate::Start{2, "run"}) + Frame::of(restate::InputCommand{{"input"}}) +
                              Frame::of(restate::RunCommand{"step", 1});
  std::string sent;
  const auto send = [&](std::string_view frames) { sent += frames; };
  restate::Invocation whole(journal, send);
  CHECK(whole.input() == "input");
  CHECK_ERROR(whole.issue(restate::GetPromise{"stop"}), pd::durable::EngineError,
              "not written by this worker's version");
  for (std::size_t size = 0; size < journal.size(); ++size) {
    CHECK_THROWS_AS(restate::Invocation(journal.substr(0, size), send), pd::Error);
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string altered = journal;
    altered[random() % altered.size()] = static_cast<char>(random());
    try {
      const restate::Invocation invocation(altered, send);
    } catch (const pd::Error&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(sent.empty());
}

}  // namespace durable_test
