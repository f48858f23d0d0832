#include "durable/bench.hpp"

namespace durable_test {

TEST_CASE("a run that moves between workers keeps its home folder and /tmp, and hears of its servers", "[durable]") {
  namespace script = pd::script;
  const auto exec = [](const std::string& command) {
    return script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
  };
  const pd::ScriptedModel model{exec("echo 1 >> ~/a; echo 1 >> /tmp/b; touch /tmp/gone; sleep 654 >/dev/null 2>&1 & "
                                     "until head -c 5 /proc/$!/cmdline | grep -q sleep; do sleep 0.01; done"),
                                exec("echo 2 >> ~/a; echo 2 >> /tmp/b; rm /tmp/gone"), exec("cat ~/a /tmp/b; ls /tmp"),
                                script::say("ok")};
  Bench bench;
  const pd::Runner runner{model, pd::ManifestSpec(), pd::Isolated({.folder = bench.folder / "sandboxes"})};
  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{});
  dur::Worker& first = bench.add_worker(runner, agent);
  dur::Worker& second = bench.add_worker(runner, agent);
  bench.client.start("run", "a", "go");
  for (dur::Worker* worker : {&first, &first, &second, &second}) bench.step(*worker);
  const pd::RunState state = bench.drive(first);

  CHECK(state.status() == pd::RunStatus::completed);
  CHECK_THAT(model.requests().back().tool_results().at(2), Catch::Matchers::EndsWith("Output:\n1\n2\n1\n2\nb\n"));
  const auto tells = [](const std::string& line) { return line.find("- sleep 654") != std::string::npos; };
  CHECK(std::ranges::count_if(support::outline(state.items()), tells) == 1);
}

}  // namespace durable_test
