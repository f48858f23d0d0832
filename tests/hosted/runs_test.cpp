#include <list>
#include <set>

#include <paddock/paddock.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/stores/local_runs.hpp>

#include "../program/user.hpp"
#include "stand_in.hpp"

namespace hosted_test {
namespace {

namespace script = pd::script;
using program_test::exec;

const auto fixer = pd::sandbox_agent<"fixer">({.instructions = "Make the smallest correct change."});

/// Sets the variables that point a default backend at the stand-in.
std::list<support::ScopedVariable> pointed_at(const StandIn& service, const Provider& provider) {
  std::list<support::ScopedVariable> variables;
  for (const auto& [name, value] : provider.variables(service.settings.url)) {
    static std::set<std::string> names;  // a ScopedVariable borrows its name
    variables.emplace_back(names.insert(name).first->c_str(), value);
  }
  variables.emplace_back("no_proxy", "127.0.0.1");
  return variables;
}

template <class Backend>
void check_the_demo() {
  const Provider& provider = provider_named(Backend::name);
  CAPTURE(provider.name);
  const StandIn service(provider);
  const auto variables = pointed_at(service, provider);
  const support::TempDir state;
  const auto store = pd::local_run_store(state.path());
  const pd::ScriptedModel model{
      exec("sh tests/run.sh"),
      script::custom_call("apply_patch",
                          "*** Begin Patch\n*** Update File: ordinal.sh\n@@\n case \"$1\" in\n"
                          "+  *11 | *12 | *13) suffix=th ;;\n   *1) suffix=st ;;\n*** End Patch\n"),
      exec("sh tests/run.sh"), script::say("Fixed.")};

  const pd::Runner<Backend> runner{
      model, pd::Manifest{pd::local_dir(".", PADDOCK_SOURCE_DIR "/examples/demo/project"), pd::read_only<"tests">,
                          pd::file("AGENTS.md", "Be brief.\n" + std::string(pd::limits::mib, 'x'))}};
  const auto result = runner.run(fixer, "Fix the test.", {.store = store});

  CHECK_THAT(model.requests()[0].instructions, support::contains("Be brief.") && support::contains("PATH include"));
  const auto results = model.requests().back().tool_results();
  CHECK_THAT(results.at(0), support::contains("exited with code 1"));
  CHECK_THAT(results.at(2), support::contains("exited with code 0"));
  CHECK_THAT(result.diff(), support::contains("+  *11 | *12 | *13) suffix=th ;;"));
  CHECK_THAT(result.to_json() + pd::to_json(result.trace()), !support::contains(right_key));
  CHECK(store->snapshots().open(pd::Isolated{}, result.snapshot_id()).exec("sh tests/run.sh").ok());
}

}  // namespace

TEST_CASE("The demo's agent runs on each hosted backend, and its snapshot restores on Isolated", "[hosted]") {
  check_the_demo<pd::E2B>();
  check_the_demo<pd::Daytona>();
  check_the_demo<pd::Runloop>();
  check_the_demo<pd::Vercel>();
  check_the_demo<pd::Cloudflare>();
}

#ifdef PADDOCK_TESTS_MODAL
TEST_CASE("The demo's agent runs on Modal, and its snapshot restores on Isolated", "[hosted]") {
  check_the_demo<pd::Modal>();
}
#endif

TEST_CASE("A sandbox that expires during a run is rebuilt from its last checkpoint", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  const support::TempDir state;
  const std::vector steps{exec("echo 1 >> log"), exec("echo lost >> log"), exec("echo 2 >> log"), script::say("Done.")};
  std::size_t step = 0;
  // Once before a call, and once when no call is left to notice.
  const pd::ScriptedModel model([&](const pd::ModelRequest&) {
    if (step % 2 == 1) service.expire();
    return steps.at(step++);
  });
  const pd::Runner<pd::AnySandboxClient> runner{model, service.client()};
  const auto result = runner.run(fixer, "Count.", {.store = pd::local_run_store(state.path())});

  CHECK(result.sandbox().read("log") == "1\n2\n");
  CHECK_THAT(result.diff(), support::contains("+1\n+2\n"));
  CHECK_THAT(model.requests().back().tool_results().at(1), support::contains("The sandbox has expired"));
  CHECK_THAT(result.to_json(), support::contains("Any server or other process") &&
                                   support::contains("what commands wrote to the home folder and /tmp"));
  REQUIRE(result.warnings().size() == 2);
  CHECK_THAT(result.warnings().front(), support::contains("last snapshot") && support::contains("expired"));
  CHECK(service["sandboxes"] == 1);
  result.sandbox().close();
  CHECK(service["sandboxes"] == 0);
}

TEST_CASE("A run gives up on sandboxes that keep expiring, or that have no checkpoint", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  const support::TempDir state;
  const pd::ScriptedModel model([&](const pd::ModelRequest&) {
    service.expire();
    return exec("true");
  });
  const pd::Runner<pd::AnySandboxClient> runner{model, service.client()};
  CHECK_THROWS_AS(runner.run(fixer, "Go."), pd::SandboxGoneError);
  CHECK(service["created"] == 1);
  CHECK_THROWS_AS(runner.run(fixer, "Go.", {.store = pd::local_run_store(state.path())}), pd::SandboxGoneError);
  CHECK(service["created"] == 2 + pd::limits::sandbox_rebuilds);
}

TEST_CASE("A sandbox that expires while its run is paused is rebuilt on resuming", "[hosted]") {
  const bool by_id = GENERATE(false, true);
  const StandIn service(provider_named("e2b"));
  const support::TempDir state;
  const auto careful =
      pd::sandbox_agent<"careful">({}, pd::Filesystem{}, pd::Shell{.exec_command = {.needs_approval = true}});
  const pd::ScriptedModel model{program_test::add_file("made", "before the pause"), exec("cat made"),
                                script::say("Done.")};
  const pd::Runner<pd::AnySandboxClient> runner{model, service.client()};
  const pd::RunOptions options{.store = pd::local_run_store(state.path())};
  pd::RunState paused = runner.run(careful, "Go.", options);
  if (by_id) paused = options.store->load(paused.id());
  paused.approve(paused.pending().at(0).id);
  service.expire();

  const auto result = runner.resume(careful, paused, options);
  CHECK_THAT(model.requests().back().tool_results().at(1), support::contains("before the pause"));
  REQUIRE(result.warnings().size() == 1);
  CHECK_THAT(result.warnings().front(), support::contains("expired"));
}

}  // namespace hosted_test
