#include <paddock/paddock.hpp>
#include <paddock/stores/local_runs.hpp>

#include "workspace/project.hpp"

namespace workspace_test {
namespace {

/// A run in which the agent runs one command for each message.
struct Conversation {
  Conversation(const Host& host, pd::ManifestSpec given, bool stored)
      : manifest(std::move(given)), options{.store = stored ? pd::local_run_store(host.top / "store") : nullptr} {}

  /// Returns the command's output.
  std::string ask(const std::string& command) {
    const pd::Json call{{"cmd", "export EMAIL=a@example.com; " + command}, {"yield_time_ms", 120'000}};
    const pd::ScriptedModel model{pd::script::call("exec_command", call.dump()), pd::script::say("Done.")};
    const pd::Runner<pd::Isolated> runner{model, manifest};
    const auto agent = pd::sandbox_agent<"agent">();
    if (run && options.store) run = options.store->load(std::string(run->id()));
    if (run) run->add_input("More.");
    run = run ? runner.resume(agent, *run, options) : runner.run(agent, "Go.", options);
    const auto input = model.requests().front().input;
    const auto* notice = input.size() > 1 ? input[input.size() - 2].as<pd::Message>() : nullptr;
    told = notice != nullptr && notice->role == pd::Role::user ? notice->text : "";
    return model.requests().back().tool_results().back();
  }

  pd::ManifestSpec manifest;
  pd::RunOptions options;
  std::optional<pd::RunState> run;
  std::string told;
};

}  // namespace

TEST_CASE("a follow-up sees what the user has changed, and both sides' edits arrive") {
  const Host host;
  host(shapes.at("repository"));
  host("cd p; echo out/ > .gitignore; mkdir d; echo 1 | tee both gone d/x mode was-file");
  Conversation talk(host, pd::Manifest{pd::local_dir(".", host.top / "p")}, GENERATE(true, false));
  talk.ask("sed -i s/^2$/agent/ a.txt; echo agent > both");
  host("cd p; echo user > both");
  if (GENERATE(true, false)) talk.run->apply({.skip_conflicts = true});
  host(
      "cd p; sed -i s/^10$/user/ a.txt; rm -r gone d was-file; mkdir out was-file; echo new | tee d out/built "
      "was-file/f;"
      "chmod +x mode; git add .; git commit -qm mine");

  CHECK_THAT(
      talk.ask("grep '[a-z]' a.txt both; cat d was-file/f; ls gone; test -x mode -a out/built -ot both && "
               "git log -1 --format=%s; sed -i s/^19$/again/ a.txt"),
      contains("a.txt:agent\na.txt:user\nboth:agent\nnew\nnew\n") && contains("No such file") && contains("mine"));
  CHECK_THAT(talk.told, contains("- a.txt\n- d\n") && contains("your answer:\n- both") && contains("has moved on"));
  CHECK_THAT(talk.run->warnings().at(0), contains("'both'"));
  CHECK(summary(pd::changes(talk.run->sandbox())) == "M a.txt, M both");
  if (const auto& store = talk.options.store) {
    store->collect_garbage();
    CHECK(store->snapshots().diff(talk.run->first_snapshot_id(), talk.run->snapshot_id()) == talk.run->diff());
  }
  CHECK(talk.run->apply({.skip_conflicts = true}).conflicts.at(0).path == "both");
  CHECK(host("cd p; grep '[a-z]' a.txt; git status -s") == "agent\nuser\nagain\n M a.txt\n");

  talk.ask("true");
  CHECK_THAT(talk.told, !contains("a.txt"));
}

TEST_CASE("a follow-up sees an edit that kept the file's size and time") {
  const Host host;
  host("mkdir p; echo old > p/a; touch -d 2020-01-01 p/a");
  Conversation talk(host, pd::Manifest{pd::local_dir(".", host.top / "p")}, true);
  talk.ask("true");
  host("echo new > p/a; touch -d 2020-01-01 p/a");
  CHECK_THAT(talk.ask("cat a"), contains("new\n"));
}

TEST_CASE("a follow-up keeps the agent's commits, and its work where the host folder is gone") {
  const Host host;
  host(shapes.at("repository"));
  Conversation talk(host, pd::Manifest{pd::local_dir(".", host.top / "p")}, true);
  talk.ask("git commit -q --allow-empty -m unapplied");
  host(GENERATE("cd p; git commit -q --allow-empty -m mine", "mv p moved"));
  CHECK_THAT(talk.ask("git log -1 --format=%s; ls"), contains("unapplied\na.txt"));
  CHECK(talk.told.empty());
}

TEST_CASE("under a mount, commits arrive at each stop, and the user's edits in between are not the run's") {
  const Host host;
  host(shapes.at("worktree"));
  Conversation talk(host, mounting(host.top / "p"), true);
  talk.ask("sed -i s/^2$/agent/ a.txt; git commit -qam one; echo agent > both");
  const std::string log = "cd p; git log --format=%s paddock/" + talk.run->id() + "/main";
  CHECK(host(log) == "one\nfirst\n");
  host("cd p; sed -i s/^10$/user/ a.txt; echo mine > mine; echo added >> both");
  talk.ask("git commit -q --allow-empty -m two");
  CHECK_THAT(talk.told, contains("- a.txt\n- both\n- mine"));
  CHECK(host(log) == "two\none\nfirst\n");
  talk.options.store->snapshots().undo(talk.run->first_snapshot_id(), talk.run->snapshot_id(), talk.manifest);
  CHECK(host("cd p; grep '[a-z]' a.txt mine both") == "a.txt:user\nmine:mine\nboth:agent\nboth:added\n");
}

TEST_CASE("a follow-up sees a new branch or stash, and undo then leaves the commits that only the host has") {
  const Host host;
  host(shapes.at("repository"));
  Conversation talk(host, pd::Manifest{pd::local_dir(".", host.top / "p")}, false);
  talk.ask("git switch -qc fix; git commit -q --allow-empty -m mine; git switch -q main; touch new");
  talk.run->apply();
  host("cd p; git switch -qc other");
  CHECK_THAT(talk.ask("git status -sb"), contains("## other"));
  CHECK(talk.run->undo().branches.empty());
  CHECK(host("cd p; git log --format=%s --branches=paddock; ls") == "mine\nfirst\na.txt\n");
}

TEST_CASE("the model is told that it has a subfolder, with the root's guide, and package managers do not wait") {
  const Host host;
  host(shapes.at("subfolder"));
  host("echo 'Use tabs.' > r/AGENTS.md");
  const pd::ScriptedModel model{pd::script::call("exec_command", R"({"cmd": "echo retries=$PIP_RETRIES"})"),
                                pd::script::say("Done.")};
  pd::Runner<pd::Isolated>{model, pd::Manifest{pd::local_dir(".", host.top / "p")}}.run(pd::sandbox_agent<"agent">(),
                                                                                        "Go.");
  CHECK_THAT(model.requests().front().instructions,
             contains("Use tabs.") && contains("one folder of a larger repository") && !contains("- ./"));
  CHECK_THAT(model.requests().back().tool_results().at(0), contains("retries=0"));
}

}  // namespace workspace_test
