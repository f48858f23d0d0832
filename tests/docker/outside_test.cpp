#include <paddock/paddock.hpp>
#include <paddock/stores/local_runs.hpp>

#include "harness.hpp"
#include "support/agents.hpp"

TEST_CASE("A follow-up on Docker has the home folder and /tmp, and is told of the rest", "[docker]") {
  const auto exec = [](const std::string& command) {
    return pd::script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
  };
  const pd::ScriptedModel model{
      exec("mkdir -p ~/bin ~/.cache '/tmp/a b'; printf '#!/bin/sh\\necho tool-ran' > ~/bin/tool; chmod +x ~/bin/tool; "
           "echo noted > '/tmp/a b/note'; ln -s 'a b/note' /tmp/link; echo $FORGE_TOKEN > ~/.netrc; "
           "dd if=/dev/zero of=/tmp/huge bs=1M count=65"),
      pd::script::say("ok"), exec("~/bin/tool; echo more >> /tmp/link; cat '/tmp/a b/note'; ls -A ~ /tmp"),
      pd::script::say("ok")};
  const support::TempDir folder;
  support::write_file(folder / "project/file", "copied");
  const auto store = pd::local_run_store(folder / "store");
  pd::ManifestSpec manifest = pd::Manifest{pd::local_dir("repo", folder / "project")}.spec();
  manifest.environment["FORGE_TOKEN"] = "forge-canary-0123456789";
  const pd::Runner runner{model, manifest, harness::docker()};
  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{});
  pd::RunState state = store->load(runner.run(agent, "go", {.store = store}).id());
  state.add_input("more");
  state = runner.resume(agent, state, {.store = store});

  using support::contains;
  CHECK_THAT(model.requests().back().tool_results().at(1),
             contains("tool-ran\nnoted\nmore\n") && !contains("netrc") && !contains("huge"));
  std::string told;
  for (const std::string& line : support::outline(state.items())) {
    if (line.find("The sandbox has restarted") != std::string::npos) told += line;
  }
  CHECK_THAT(told, contains("Any server") && contains("/tmp/huge (too large)") && contains("~/.cache (a cache)") &&
                       contains("~/.netrc (it holds a secret)"));
}
