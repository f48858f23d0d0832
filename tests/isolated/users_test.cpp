#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/stores/local_snapshots.hpp>

#include "../backends/harness.hpp"
#include "support/agents.hpp"

namespace isolated_users_test {

using harness::fails;
using harness::run;
using support::contains;

pd::ManifestSpec office() {
  return pd::Manifest{pd::user("reviewer"),
                      pd::group("staff", {"agent", "reviewer"}),
                      pd::file("src/main.py", "code"),
                      pd::dir("-out/review", {.owner = "reviewer"}),
                      pd::file("key", "secret", {.permissions = 0600}),
                      pd::file("-out/review/rules", "fixed", {.permissions = 0444})};
}

void check_office(const pd::Session& agent) {
  const auto reviewer = agent.as("reviewer");
  CHECK(run(reviewer, "cat src/main.py; echo ok > ./-out/review/notes") == "code");
  for (const char* attempt : {"echo x > src/main.py", "touch new", "cat key", "chmod 644 key", "mv src old",
                              "ln src/main.py ./-out/review/link", "cp /etc/passwd ./-out/new",
                              "chmod 644 ./-out/review/rules", "mv ./-out/review/rules ./-out/review/old"}) {
    CAPTURE(attempt);
    CHECK(fails(reviewer, attempt));
  }
  CHECK_ERROR(reviewer.write("src/main.py", "x"), pd::PathError, "cannot be changed by the user reviewer");
  CHECK_ERROR(reviewer.read("key"), pd::PathError, "cannot be opened by the user reviewer");

  CHECK(run(agent, "cat key ./-out/review/notes; touch new") == "secretok\n");
  for (const char* attempt : {"rm ./-out/review/notes", "mv ./-out gone", "rm key"}) CHECK(fails(agent, attempt));
  CHECK_ERROR(agent.remove("key"), pd::PathError, "another user's rights");
  CHECK_ERROR(agent.rename("-out", "gone"), pd::PathError, "has permissions of its own");
}

TEST_CASE("A reviewer reads what it cannot change, also after a stop, an attach and a restore", "[any-user]") {
  const support::TempDir folder;
  const pd::Isolated backend({.folder = folder.path()});
  auto session = pd::open_sandbox(backend, office());
  check_office(session);
  session.stop();
  check_office(session);

  const auto state = session.persist();
  CHECK_ERROR(pd::Session::attach(backend, state, {.users = {"reviewer"}}), pd::SandboxBusyError, "other users");
  session.close();
  session = pd::Session::attach(backend, state, office());
  check_office(session);

  const support::TempDir store;
  const pd::Snapshots snapshots = pd::local_snapshots(store.path());
  const auto snapshot = snapshots.take(session);
  check_office(snapshots.open(backend, snapshot.id, office()));
  CHECK_THAT(pd::diff(session), contains("+ok"));
}

TEST_CASE("A link or a replaced file gives a user no more rights", "[any-user]") {
  const auto agent = pd::open_sandbox(pd::Isolated(), office());
  const auto reviewer = agent.as("reviewer").in("-out/review");
  run(reviewer, "ln -s ../../key to-key; ln -s ../../src to-src");
  CHECK_THROWS_AS(reviewer.read("to-key"), pd::PathError);
  CHECK_THROWS_AS(reviewer.write("to-src/new", ""), pd::PathError);
  agent.write("key", "newer");
  for (const char* attempt : {"cat to-key", "touch to-src/new"}) CHECK(fails(reviewer, attempt));

  const support::TempDir copy;
  agent.as("reviewer").copy_out(".", copy.path());
  CHECK(std::filesystem::exists(copy / "src/main.py"));
  CHECK(!std::filesystem::exists(copy / "key"));
}

TEST_CASE("A file call that changes a closed file does not open it to a running process", "[any-user]") {
  const auto agent = pd::open_sandbox(pd::Isolated(), office());
  pd::Process waiting =
      agent.as("reviewer").spawn({.argv = {"sh", "-c", "read go; cat src/main.py key"}, .interactive = true});
  agent.write("key", "newer");
  waiting.write("\n");
  CHECK(waiting.wait().out.text() == "code");
  CHECK(run(agent, "cat key; stat -c ' %a' key") == "newer 600\n");
}

TEST_CASE("Nobody moves a folder on which another user's rights depend", "[any-user]") {
  const auto agent =
      pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::user("reviewer"), pd::dir("keys", {.permissions = 0700}),
                                                    pd::dir("drafts", {.permissions = 0777})});
  for (const std::string folder : {"keys", "drafts"}) {
    CHECK(fails(agent, "mv " + folder + " moved"));
    CHECK(fails(agent, "rmdir " + folder));
    CHECK_THROWS_AS(agent.rename(folder, "moved"), pd::PathError);
    run(agent, "touch " + folder + "/new");
  }
}

TEST_CASE("Users have their own home, /tmp and processes", "[any-user]") {
  const auto agent = pd::open_sandbox(pd::Isolated(), office());
  const auto reviewer = agent.as("reviewer");
  const pd::detail::conformance::Sleepers sleepers;
  agent.exec(sleepers.command("touch ~/mine /tmp/mine; sleep $NAP &"));
  support::wait_until([&] { return sleepers.count(agent) == 1; });
  CHECK(sleepers.count(reviewer) == 0);
  CHECK(run(reviewer, "echo $USER $HOME; ls /home; find ~ /tmp -name mine; id -Gn reviewer") ==
        "reviewer /home/reviewer\nreviewer\nreviewer staff\n");
}

TEST_CASE("A user's rights never lift the path policy or a read-only mount", "[any-user]") {
  const std::array<support::TempDir, 3> host;
  const auto agent = pd::open_sandbox(
      pd::Isolated(),
      pd::Manifest{pd::user("reviewer"), pd::dir("mine", {.owner = "reviewer"}), pd::dir("mine/kept"),
                   pd::dir("locked/mine", {.owner = "reviewer"}), pd::PathPolicy{.read_only = {"locked", "mine/kept"}},
                   pd::mount("mine/read", host[0].path()), pd::mount("mine/write", host[1].path(), {.writable = true}),
                   pd::mount("theirs", host[2].path(), {.writable = true})});
  const auto reviewer = agent.as("reviewer");
  for (int round = 0; round < 2; ++round) {
    run(reviewer, "touch mine/new mine/write/new");
    for (const std::string folder : {"mine/kept", "locked/mine", "mine/read", "theirs"}) {
      CHECK(fails(reviewer, "touch " + folder + "/new"));
      CHECK_THROWS_AS(reviewer.write(folder + "/new", ""), pd::PathError);
    }
    CHECK(fails(agent, "touch mine/write/other"));
    run(agent, "touch theirs/other");
  }
  const std::string mounts = run(reviewer, "wc -l < /proc/mounts");
  CHECK(run(reviewer, "wc -l < /proc/mounts") == mounts);
}

TEST_CASE("run_as gives an agent's shell and file tools its user, until a handoff") {
  const auto shell = [](const char* command) {
    return script::call("exec_command", pd::Json{{"cmd", command}}.dump());
  };
  const auto patch = [] {
    return script::custom_call("apply_patch", "*** Begin Patch\n*** Add File: new\n+x\n*** End Patch\n");
  };
  const pd::ScriptedModel model{shell("id -un; cat a; echo x > a"),
                                patch(),
                                script::call("transfer_to_coder"),
                                shell("id -un"),
                                patch(),
                                script::say("done")};
  const pd::Team team{pd::sandbox_agent<"reviewer">({}, pd::run_as("reviewer"), pd::handoff<"coder">),
                      pd::sandbox_agent<"coder">()};
  const auto result = pd::Runner<pd::Isolated>{model, pd::Manifest{pd::file("a", "text")}}.run(team, "go");
  CHECK_THAT(model.requests()[0].instructions, contains("You are the user reviewer. You can read, but not change,"));
  const auto told = model.requests().back().tool_results();
  CHECK_THAT(told.at(0), contains("reviewer\ntext") && contains("Read-only"));
  CHECK_THAT(told.at(1), contains("cannot be changed by the user reviewer"));
  CHECK(told.at(3).ends_with("agent\n"));
  CHECK(result.sandbox().read("a") + result.sandbox().read("new") == "textx\n");
}

TEST_CASE("Bad users, groups and owners are refused with the cause") {
  using Spec = pd::ManifestSpec;
  const auto [manifest, cause] = GENERATE(table<Spec, const char*>({
      {Spec{.users = {"Bad:name"}}, "small letters"},
      {Spec{.users = {""}}, "small letters"},
      {Spec{.users = {std::string(pd::limits::user_name_bytes + 1, 'a')}}, "small letters"},
      {Spec{.users = {"root"}}, "reserved by the system"},
      {Spec{.groups = {{"g", {"nobody-here"}}}}, "names the user 'nobody-here'"},
      {Spec{.groups = {{"g"}, {"g"}}}, "twice"},
      {Spec{.groups = std::vector<pd::Group>(pd::limits::manifest_users + 1)}, "more than"},
      {Spec{.entries = {pd::dir("d", {.owner = "x"})}}, "names the user 'x'"},
      {Spec{.entries = {pd::dir("d", {.group = "x"})}}, "names the group 'x'"},
      {Spec{.entries = {pd::dir("d", {.permissions = 0575})}, .users = {"x"}}, "more than its owner"},
  }));
  CHECK_ERROR(manifest.checked(), pd::UserError, cause);
}

TEST_CASE("A user that the sandbox lacks is refused") {
  CHECK_ERROR(pd::Session::create(pd::UnixLocal(), office()), pd::UserError, "needs users");
  const auto session = pd::open_sandbox(pd::Isolated());
  CHECK_ERROR(session.as("reviewer"), pd::UserError, "no user 'reviewer'");
  CHECK_ERROR(session.exec(pd::Command{.argv = {"true"}, .user = "root"}), pd::UserError, "no user 'root'");
  CHECK_ERROR(pd::add_entries(session, {pd::dir("d", {.owner = "agent"})}), pd::UserError, "put it in the manifest");
}

}  // namespace isolated_users_test
