#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "harness.hpp"

// What every backend with git folders must do. The tests of Isolated and Docker both run these.
namespace git_folder_checks {

namespace fs = std::filesystem;
using harness::fails;
using harness::run;

/// A backend that gets a fixed manifest, whatever its session was given.
template <class Backend>
struct WithManifest : Backend {
  WithManifest(Backend backend, pd::ManifestSpec fixed) : Backend(std::move(backend)), manifest(std::move(fixed)) {}

  [[nodiscard]] std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec& /*given*/,
                                                          const std::stop_token& stop = {}) const {
    return Backend::create(manifest, stop);
  }

  [[nodiscard]] std::unique_ptr<pd::SessionDriver> attach(std::string_view id, const pd::ManifestSpec& /*given*/,
                                                          const std::stop_token& stop = {}) const {
    return Backend::attach(id, manifest, stop);
  }

  pd::ManifestSpec manifest;
};

/// Opens sandboxes with a fixed list of git folders. `Session` does not see the mounts, so it adds nothing of its own.
template <class Backend>
struct WithGitFolders {
  WithGitFolders(Backend given, std::vector<std::string> paths)
      : backend(std::move(given)), git_folders(std::move(paths)) {}

  [[nodiscard]] pd::Session open(pd::ManifestSpec manifest, const std::optional<pd::SessionState>& state = {}) const {
    manifest.git_folders = git_folders;
    const WithManifest fixed(backend, manifest.checked());
    const pd::ManifestSpec users{.users = manifest.users};
    return state ? pd::Session::attach(fixed, *state, users) : pd::Session::create(fixed, users);
  }

  Backend backend;
  std::vector<std::string> git_folders;
};

inline pd::ManifestSpec mounting(const fs::path& host, bool writable = true, pd::PathPolicy policy = {}) {
  return {.entries = {{".", pd::source::Mount{host, writable}}}, .policy = std::move(policy)};
}

inline void fill(const pd::Session& session, const std::string& path, const std::string& text) {
  const pd::NewEntry entry{.path = path, .size = text.size(), .content = [&](const pd::ByteSink& sink) { sink(text); }};
  session.driver().write({&entry, 1});
}

inline std::vector<std::string> walked(const pd::Session& session) {
  std::vector<std::string> paths;
  session.driver().walk(".", [&](const pd::FileInfo& info) {
    paths.push_back(info.path + (info.kind == pd::FileKind::directory ? "/" : ""));
    return true;
  });
  std::ranges::sort(paths);
  return paths;
}

/// A project whose `.git` is a directory at the top, a file in `libs/file`, and missing in `none`.
struct Project : support::TempDir {
  Project() {
    support::write_file(*this / ".git/host", "host");
    support::write_file(*this / "libs/file/.git", "host");
    fs::create_directory(*this / "none");
  }

  static std::vector<std::string> git_folders() { return {".git", "libs/file/.git", "none/.git"}; }
};

template <class Backend>
void check_three_kinds(const Backend& plain) {
  const Project project;
  const WithGitFolders backend(plain, Project::git_folders());
  auto session = backend.open(mounting(project.path()));
  CHECK(session.driver().identity().has_git_folders);
  for (const auto& path : Project::git_folders()) fill(session, path + "/own", "own");

  for (const std::string& name : {std::string("/workspace"), fs::canonical(project.path()).native()}) {
    const std::string there = "cd " + name + " || exit 127; ";
    CHECK(run(session, there + "ls .git; cat none/.git/own $(cut -c9- libs/file/.git)/own") == "own\nownown");
    for (const char* script : {"mv .git old", "rmdir none/.git", "rm libs/file/.git", "echo x > libs/file/.git",
                               "rm -r libs", "cat .git/host"}) {
      CHECK(fails(session, there + script));
    }
  }
  run(session, "touch .git/new none/.git/new $(cut -c9- libs/file/.git)/new");
  const std::vector<std::string> expected{".git/",      ".git/new",        ".git/own",           "libs/",
                                          "libs/file/", "libs/file/.git/", "libs/file/.git/new", "libs/file/.git/own",
                                          "none/",      "none/.git/",      "none/.git/new",      "none/.git/own"};
  CHECK(walked(session) == expected);
  CHECK(session.read("libs/file/.git/own") == "own");
  CHECK_FALSE(session.stat(".git/host"));
  CHECK_THROWS_AS(session.driver().remove("libs", true), pd::SandboxError);
  CHECK_THROWS_AS(session.driver().rename("libs", "moved"), pd::SandboxError);
  const pd::NewEntry link{.path = "twin", .kind = pd::NewEntry::Kind::hard_link, .target = ".git/host"};
  CHECK_THROWS_AS(session.driver().write({&link, 1}), pd::SandboxError);

  const auto state = session.persist();
  session.close();
  CHECK(harness::count_entries(project / ".git") == 1);
  CHECK(support::read_file(project / "libs/file/.git") == "host");
  CHECK(fs::is_empty(project / "none"));
  session = backend.open(mounting(project.path()), state);
  session.release();
  CHECK(walked(session) == expected);
  session.driver().rename("libs/file/.git/new", "libs/file/.git/renamed");
  CHECK(session.driver().remove("libs/file/.git/renamed", false));
}

template <class Backend>
void check_replaced_from_outside(const Backend& plain) {
  const Project project;
  const auto session = WithGitFolders(plain, Project::git_folders()).open(mounting(project.path()));
  for (const auto& path : Project::git_folders()) fill(session, path + "/own", "own");
  run(session, "true");

  fs::remove_all(project / ".git");
  fs::remove(project / "libs/file/.git");
  fs::remove(project / "none/.git");
  support::write_file(project / "libs/file/.git/host", "host");
  support::write_file(project / "none/.git", "host");
  const std::string script = "ls .git; ls libs/file/.git; ls $(cut -c9- none/.git)";
  CHECK(run(session, script) == "own\nown\nown\n");
  CHECK(run(session, "cd " + fs::canonical(project.path()).native() + "; " + script) == "own\nown\nown\n");
  session.close();
  CHECK_FALSE(fs::exists(project / ".git"));
}

template <class Backend>
void check_policy(const Backend& plain) {
  const Project project;
  const WithGitFolders backend(plain, Project::git_folders());
  const auto read_only = backend.open(mounting(project.path(), false));
  for (const auto& path : Project::git_folders()) fill(read_only, path + "/own", "own");
  for (const std::string folder : {".git", "none/.git", "$(cut -c9- libs/file/.git)"}) {
    CHECK(run(read_only, "cat " + folder + "/own") == "own");
    CHECK(fails(read_only, "touch " + folder + "/new"));
  }

  const auto session = backend.open(
      mounting(project.path(), true,
               {.read_only = {".git", "libs/file/.git/hooks"}, .denied = {"none", "libs/file/.git/secret"}}));
  for (const char* path : {"none/.git/secret", "libs/file/.git/secret"}) fill(session, path, "hush");
  run(session, "touch $(cut -c9- libs/file/.git)/new");
  CHECK(fails(session, "touch .git/new"));
  CHECK(fails(session, "cd $(cut -c9- libs/file/.git) && mkdir -p hooks && touch hooks/new"));
  CHECK(run(session, "cat none/.git/secret /.paddock/git/*/secret; for f in /.paddock/git/*; do touch $f/x; done; :") ==
        "");
  CHECK_FALSE(session.driver().stat(".git/x"));
  CHECK_FALSE(session.driver().stat("none/.git/x"));
}

template <class Backend>
void check_two_sandboxes(const Backend& plain) {
  const support::TempDir project;
  const WithGitFolders backend(plain, {".git"});
  const auto manifest = mounting(project.path(), true, {.read_only = {"hooks"}});
  const auto first = backend.open(manifest);
  const auto second = backend.open(manifest);
  run(first, "touch .git/first");
  CHECK_FALSE(second.stat("hooks"));
  auto waiting = second.spawn(pd::Command::shell(
      "until [ -e go ]; do sleep 0.02; done; mkdir -p .git hooks; touch .git/second hooks/planted; ls .git"));
  first.close();
  support::write_file(project / "go", "");
  CHECK(waiting.wait().out.head == "second\n");
  second.close();
  CHECK(harness::count_entries(project.path()) == 1);
}

template <class Backend>
void check_users_and_mounts(const Backend& plain) {
  const Project project;
  const support::TempDir hooks;
  support::write_file(hooks / "hook", "hook");
  auto manifest = mounting(project.path());
  manifest.entries.push_back({".git/hooks", pd::source::Mount{hooks.path(), false}});
  manifest.users = {"reader"};
  const auto session = WithGitFolders(plain, Project::git_folders()).open(manifest);
  CHECK(run(session, "cat .git/hooks/hook; touch .git/own $(cut -c9- libs/file/.git)/own") == "hook");
  CHECK(fails(session, "touch .git/hooks/new"));
  run(session.as("reader"), "cat .git/own $(cut -c9- libs/file/.git)/own");
  CHECK(fails(session.as("reader"), "touch .git/new"));
  CHECK(fails(session.as("reader"), "touch $(cut -c9- libs/file/.git)/new"));
  CHECK(harness::count_entries(project / ".git") == 1);
}

}  // namespace git_folder_checks
