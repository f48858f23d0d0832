#include <paddock/run/limits.hpp>

#include "recovery/fixtures.hpp"

namespace recovery::bearings {

struct Told {
  std::string text;
  std::string warnings;
};

template <class Agent = decltype(pd::sandbox_agent<"a">())>
Told told(const pd::ManifestSpec& manifest, const pd::RunOptions& options = {},
          const Agent& agent = pd::sandbox_agent<"a">()) {
  const pd::ScriptedModel model{script::say("Done.")};
  const auto result = pd::Runner<pd::Isolated>(model, manifest).run(agent, "Go.", options);
  Told seen{model.requests().at(0).instructions, ""};
  for (const auto& warning : result.warnings()) seen.warnings += warning + "\n";
  return seen;
}

Told told_in(const pd::Session& session) { return told({}, {.sandbox = {.session = session}}); }

/// A sandbox in which `script` has run, after one commit on the branch `work`.
pd::Session repository(const std::string& script, const pd::ManifestSpec& manifest = {}) {
  pd::Session session = pd::open_sandbox(pd::Isolated(), manifest);
  REQUIRE(session
              .exec("git init -qb work && git config user.name t && git config user.email t@example.com && "
                    "echo a > a.txt && git add a.txt && git commit -qm 'Start here' && " +
                    script)
              .ok());
  return session;
}

bool in_order(const std::string& text, const Lines& parts) {
  std::size_t at = 0;
  return std::ranges::all_of(parts, [&](const auto& part) { return (at = text.find(part, at)) != std::string::npos; });
}

TEST_CASE("the first request has the date, the tree, the git state and the programs") {
  const auto session = repository("echo more >> a.txt && mkdir src && touch 'src/b c' \"$(printf 'x\\n# y')\"");
  const auto date = [] { return pd::open_sandbox(pd::UnixLocal()).exec("date +%F").out.text().substr(0, 4); };
  const std::string index = session.read(".git/index");
  CHECK_THAT(told_in(session).text, contains("began, on " + date()) &&
                                        contains("./ holds: src/, a.txt, x # y, .git/") &&
                                        contains("in ./ is on the branch work.") && contains(" Start here\n") &&
                                        contains("\n   M a.txt\n  ?? src/\n  ?? x # y\n") &&
                                        contains("PATH include: bash, git") && !contains("# AGENTS.md"));
  CHECK(session.read(".git/index") == index);
}

TEST_CASE("the harness's own files stay out of the agent's commits") {
  const TempDir project;
  REQUIRE(pd::open_sandbox(pd::UnixLocal()).exec("git init -q '" + project.path().native() + "'").ok());
  const auto session = pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::local_dir("repo", project.path())});
  pd::reserve_path(session, "repo/own [1]");
  const std::string rules = session.read("repo/.git/info/exclude");
  pd::reserve_path(session, "repo/own [1]");
  CHECK(session.read("repo/.git/info/exclude") == rules);
  CHECK(session.exec("cd repo && touch 'own [1]' work && git add -A && git ls-files").out.text() == "work\n");
}

TEST_CASE("each state of a repository is told, or left out") {
  const auto [script, present, absent] = GENERATE(table<std::string, std::string, std::string>({
      {"git checkout -q --detach", "detached HEAD.\nLatest commits", "and more"},
      {"git checkout -q --orphan new && git rm -qf a.txt", "branch new.\nIt has no uncommitted", "Latest commits"},
      {"seq -f 'a-long-name-%g' 2000 | xargs touch", "and more: see git status", "no uncommitted"},
      {"echo broken > .git/index", "Start here", "ncommitted"},
      {"echo broken > .git/HEAD", "PATH include", "git repository"},
  }));
  const auto seen = told_in(repository(script));
  CHECK_THAT(seen.text, contains(present) && !contains(absent));
  CHECK(seen.text.size() < 6000);
}

TEST_CASE("looking at a repository runs none of the programs that it names") {
  const std::string setting = GENERATE("core.fsmonitor", "filter.x.clean");
  const auto session = repository("echo '* filter=x' > .gitattributes && touch -d 2001-01-01 a.txt && git config " +
                                  setting + " 'touch ran; false'");
  CHECK_THAT(told_in(session).text, contains("branch work"));
  CHECK_FALSE(session.stat("ran"));
  session.exec("git status");
  CHECK(session.stat("ran"));
}

TEST_CASE("guides are given outermost first, without those of ignored folders") {
  const TempDir project;
  for (const std::string path :
       {"AGENTS.md", "src/AGENTS.md", "src/deep/agents.MD", "build/AGENTS.md", "web/node_modules/x/AGENTS.md",
        ".git/paddock/guides/2.md", ".git/paddock/guides/10.md"}) {
    write_file(project / path, "RULE " + path + "\n");
  }
  write_file(project / "src/agents.md", "RULE of the second name");
  write_file(project / ".gitignore", "build/\n");
  const auto seen = told(pd::Manifest{pd::local_dir("repo", project.path())});
  CHECK(in_order(seen.text, {"nearest", "a folder above repo/", "RULE .git/paddock/guides/2.md", "guides/10.md",
                             "<guide path=\"repo/AGENTS.md\">\nRULE AGENTS.md\n</guide>", "RULE src/AGENTS.md",
                             "RULE src/deep/agents.MD", "./ holds: repo/", "repo/ holds: build/"}));
  CHECK_THAT(seen.text, !contains("RULE build") && !contains("RULE web") && !contains("second name"));
  CHECK(std::ranges::count(seen.warnings, '\n') == 1);
  CHECK_THAT(seen.warnings, contains(".git is damaged"));  // it holds only the guides
  const auto filled_later = pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::file("a", "")});
  pd::add_entries(filled_later, {pd::local_dir("repo", project.path())});
  CHECK_THAT(told_in(filled_later).text,
             contains("RULE src/deep/agents.MD") && !contains("RULE build") && !contains("RULE web"));
  CHECK_THAT(told(pd::Manifest{pd::mount(".", project / "src")}).text, contains("RULE src/AGENTS.md"));
  CHECK_THAT(
      told(pd::Manifest{pd::local_dir(".", project.path())}, {}, pd::sandbox_agent<"a">({.bearings = false})).text,
      !contains("RULE") && !contains("# At the start"));
}

TEST_CASE("a guide as people save it reads like a clean one") {
  using namespace std::string_literals;
  const std::string saved = GENERATE("é\n🍵\n"s, "\xEF\xBB\xBFé\r\n🍵"s, "é\r🍵\r"s,
                                     "\xFF\xFE\xE9\0\r\0\n\0\x3C\xD8\x75\xDF"s, "\xFE\xFF\0\xE9\0\n\xD8\x3C\xDF\x75"s);
  CHECK_THAT(told(pd::Manifest{pd::file("AGENTS.md", saved)}).text, contains("\">\né\n🍵\n</guide>"));
}

TEST_CASE("a guide may be a link, but not to what the agent cannot read") {
  const TempDir project;
  const TempDir outside;
  write_file(project / "CLAUDE.md", "SHARED");
  write_file(project / "private/AGENTS.md", "HIDDEN");
  write_file(outside / "notes", "HIDDEN");
  write_file(project / "binary/AGENTS.md", std::string(9, '\0'));
  const auto link = [&](const std::string& folder, const fs::path& target) {
    fs::create_directories(project / folder);
    fs::create_symlink(target, project / folder / "AGENTS.md");
  };
  link(".", "CLAUDE.md");
  link("same", "../CLAUDE.md");
  link("denied", "../private/AGENTS.md");
  link("out", outside / "notes");
  link("dangling", "nothing");
  link("pipe", "../fifo");
  pd::ManifestSpec manifest = pd::Manifest{pd::local_dir(".", project.path())};
  manifest.policy.denied = {"private"};
  const auto session = pd::open_sandbox(pd::Isolated(), manifest);
  REQUIRE(session.exec("mkfifo fifo").ok());
  const auto seen = told_in(session);
  CHECK_THAT(seen.text, contains("\nSHARED\n") && contains("The same as AGENTS.md.") && !contains("HIDDEN"));
  for (const std::string folder : {"denied", "out", "dangling", "binary", "pipe"}) {
    CHECK_THAT(seen.warnings, contains(folder + "/AGENTS.md is not shown"));
  }
}

TEST_CASE("huge guides are cut with a warning, and the nearest gets its share first") {
  std::string huge;
  while (huge.size() < 3 * pd::limits::mib) huge += "Правило номер один.\n";
  const auto seen = told(pd::Manifest{pd::file("AGENTS.md", "ROOT\n" + huge), pd::file("a/AGENTS.md", "FAR\n" + huge),
                                      pd::file("z/AGENTS.md", "NEAR\n" + huge)},
                         {.sandbox = {.cwd = "z"}});
  CHECK(in_order(seen.text, {"ROOT", "один.\n[This guide is cut here. The rest is in AGENTS.md.]", "NEAR", "no room",
                             "- a/AGENTS.md"}));
  CHECK(seen.text.size() < pd::limits::all_guides_bytes + 4000);
  CHECK_THAT(seen.warnings, contains("z/AGENTS.md is too long") && contains("no room for 1 of"));
}

TEST_CASE("each user is told only what that user can read") {
  const pd::Manifest manifest{pd::dir("mine", {.permissions = 0700}), pd::file("mine/AGENTS.md", "MINE")};
  const pd::Team team{pd::sandbox_agent<"a">({}, pd::handoff<"b">), pd::sandbox_agent<"b">({}, pd::run_as("guest"))};
  const pd::ScriptedModel model{script::call("transfer_to_b"), script::say("Done.")};
  pd::Runner<pd::Isolated>(model, manifest).run(team, "Go.");
  CHECK_THAT(model.requests().at(0).instructions, contains("MINE"));
  CHECK_THAT(model.requests().at(1).instructions, !contains("MINE") && !contains("# AGENTS.md"));
}

TEST_CASE_METHOD(Site, "bearings stay the same through turns, handoffs, resumes and follow-ups, and are saved once") {
  const pd::Shell asking{.exec_command = {.needs_approval = true}};
  const pd::Team team{pd::sandbox_agent<"a">({}, asking, pd::handoff<"b">), pd::sandbox_agent<"b">({}, asking)};
  const pd::ScriptedModel model{shell("echo CHANGED > AGENTS.md; git init -q"), script::call("transfer_to_b"),
                                script::say("Done."), script::say("Done again.")};
  const pd::Runner<pd::Isolated> first{model, pd::Manifest{pd::file("AGENTS.md", "FIRST RULE")}, backend};
  first.run(team, "Go.", options);
  first.resume(team, approved(store->load("job")), options);
  pd::RunState finished = store->load("job");
  finished.add_input("More.");
  CHECK(first.resume(team, finished, options).sandbox().read("AGENTS.md") == "CHANGED\n");

  const auto requests = model.requests();
  REQUIRE(requests.size() == 4);
  CHECK_THAT(requests[0].instructions, contains("FIRST RULE"));
  for (const auto& request : requests) CHECK(request.instructions == requests[0].instructions);
  const auto holds_guide = [](const std::string& entry) { return entry.find("FIRST RULE") != std::string::npos; };
  CHECK(std::ranges::count_if(store->entries("job", pd::RunStore::all), holds_guide) == 1);
}

TEST_CASE("the model is told of a folder's host path, and where its commands start") {
  const TempDir project;
  write_file(project / "src/a.txt", "");
  const std::string host = fs::canonical(project.path());
  const auto paths = GENERATE(pd::HostPaths::shown, pd::HostPaths::preferred);
  const std::string start = (paths == pd::HostPaths::shown ? "/workspace/repo" : host) + "/src";
  const pd::ScriptedModel model{shell("pwd"), script::say("Done.")};
  const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::local_dir("repo", host)},
                                        pd::Isolated({.host_paths = paths})};
  runner.run(pd::sandbox_agent<"a">(), "Go.", {.sandbox = {.cwd = "repo/src"}});
  CHECK_THAT(model.requests().at(0).instructions,
             contains("/workspace/repo is also at " + host + ".") && contains("Commands start in " + start + "."));
  CHECK_THAT(model.requests().at(1).tool_results().at(0), contains("\n" + start + "\n"));
}

TEST_CASE("saved bearings hold no host path") {
  const TempDir project;
  write_file(project / "AGENTS.md", "Use tabs.");
  const pd::Runner<pd::UnixLocal> runner{pd::ScriptedModel{script::say("Done.")},
                                         pd::Manifest{pd::local_dir(".", project.path())}};
  const auto result = runner.run(pd::sandbox_agent<"a">(), "Go.");
  CHECK_THAT(result.to_json(),
             contains("Use tabs.") && !contains(project.path().string()) && !contains(result.sandbox().root()));
}

}  // namespace recovery::bearings
