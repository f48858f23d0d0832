#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "harness.hpp"

// What every backend that shows host paths must do. The tests of Isolated and Docker both run these.
namespace host_path_checks {

namespace fs = std::filesystem;
using harness::fails;
using harness::run;

/// Opens a sandbox with none of the manifest's files, as before a snapshot is restored.
using Open = std::function<pd::Session(const pd::ManifestSpec&, pd::HostPaths)>;

inline pd::Entry copy_of(std::string path, const fs::path& host) {
  return {std::move(path), pd::source::LocalDir{host}};
}

inline std::string warnings_of(const pd::Session& session) {
  std::string all;
  for (const auto& warning : session.driver().identity().warnings) all += warning + "\n";
  return all;
}

/// A folder `deep/project` that holds the file `original`.
struct Project {
  Project() { support::write_file(fs::path(host) / "original", "original"); }

  support::TempDir around;
  std::string top = fs::canonical(around.path());
  std::string host = top + "/deep/project";
};

inline void check_modes(const Open& open) {
  const Project project;
  fs::create_directory_symlink(project.host, project.around / "alias");
  const pd::ManifestSpec manifest{.entries = {copy_of(".", project.around / "alias")}};
  const auto shown = open(manifest, pd::HostPaths::shown);
  CHECK(shown.driver().identity().host_paths == std::vector<pd::HostPath>{{".", project.host}});
  CHECK(run(shown, "pwd -P; cd " + project.host + "; pwd -P; ls; echo made > made") ==
        "/workspace\n" + project.host + "\n");
  CHECK(shown.read("made") == "made\n");
  CHECK_FALSE(fs::exists(fs::path(project.host) / "made"));

  const auto hidden = open(manifest, pd::HostPaths::hidden);
  CHECK(fails(hidden, "test -e " + project.host));
  CHECK_THROWS_AS(hidden.stat(project.host), pd::PathError);

  const auto preferred = open(manifest, pd::HostPaths::preferred);
  preferred.write("src/a", "a");
  CHECK(run(preferred, "pwd -P; cat /workspace/src/a") == project.host + "\na");
  CHECK(run(preferred.in("src"), "pwd -P") == project.host + "/src\n");

  // Whatever a command does to the way there, later ones start in the workspace.
  CHECK(fails(preferred, "mv " + project.top + "/deep " + project.top + "/moved"));
  CHECK(fails(preferred, "mv " + project.top + " " + project.top + "-moved"));
  (void)preferred.exec("chmod 000 " + project.top);
  CHECK(run(preferred, "cat src/a") == "a");
}

inline void check_file_calls(const Open& open) {
  const Project project;
  const auto session = open({.entries = {copy_of("repo", project.host)},
                             .grants = {{project.top}},
                             .policy = {.read_only = {"repo/fixed"}, .denied = {"repo/secret"}}},
                            pd::HostPaths::shown);
  session.write(project.host + "/src/a", "a");
  CHECK(session.read("repo/src/a") == "a");
  run(session, "cd repo; ln -s " + project.host + "/src absolute; ln -s ../project/src relative; ln -s " +
                   project.host + "/secret hidden");
  CHECK(session.read("repo/absolute/a") == "a");
  CHECK(session.read(project.host + "/relative/a") == "a");
  CHECK(run(session.in(project.host + "/src"), "pwd -P") == "/workspace/repo/src\n");
  CHECK_THROWS_AS(session.read(project.host + "/secret"), pd::PathError);
  CHECK_THROWS_AS(session.read("repo/hidden"), pd::PathError);
  CHECK_THROWS_AS(session.write(project.host + "/fixed", ""), pd::PathError);

  // The grant of a folder above shows nothing of the original.
  CHECK_FALSE(session.stat(project.host + "/original"));
  CHECK(fails(session, "cat " + project.host + "/original"));
  session.driver().walk(project.top, [&](const pd::FileInfo& info) {
    CHECK(info.name() != "original");
    return true;
  });
  fs::remove_all(project.host);
  support::write_file(fs::path(project.host) / "original", "again");
  CHECK(run(session, "cat " + project.host + "/src/a; test ! -e " + project.host + "/original") == "a");
}

inline void check_writable_grant(const Open& open) {
  const Project project;
  const auto session =
      open({.entries = {copy_of(".", project.host)}, .grants = {{project.top, true}}}, pd::HostPaths::preferred);
  run(session, "touch made ../beside");
  CHECK(fails(session, "mv " + project.top + "/deep " + project.top + "/moved"));
  CHECK_THROWS_AS(session.remove_all(project.top + "/deep"), pd::PathError);
  CHECK_THROWS_AS(session.rename(project.top + "/deep", project.top + "/moved"), pd::PathError);
  CHECK(harness::count_entries(project.host) == 1);
  CHECK(fs::exists(project.around / "deep/beside"));

  fs::remove_all(project.around / "deep");
  CHECK(run(session, "pwd; ls") == "/workspace\nmade\n");
  session.stop();
  CHECK(run(session, "pwd; ls") == "/workspace\nmade\n");
  CHECK(fs::is_empty(project.top));
}

inline void check_policy(const Open& open) {
  const Project project;
  const support::TempDir data;
  fs::permissions(data.path(), fs::perms::others_read | fs::perms::others_exec, fs::perm_options::add);
  for (const char* name : {"sub/secret", "sub/fixed"}) support::write_file(fs::path(project.host) / name, "old");
  support::write_file(data / "table", "table");
  const auto session =
      open({.entries = {{"repo", pd::source::Mount{project.host, true}}, {"repo/data", pd::source::Mount{data.path()}}},
            .policy = {.read_only = {"repo/sub/fixed"}, .denied = {"repo/sub/secret"}},
            .users = {"reader"}},
           pd::HostPaths::preferred);
  const auto check_all = [&] {
    CHECK(run(session, "pwd -P; cd " + project.host + "; cat data/table; touch new") == "/workspace\ntable");
    for (const char* script : {"cat sub/secret", "echo x > sub/fixed", "mv sub moved", "touch data/new"}) {
      CHECK(fails(session.in("repo"), script));
    }
    CHECK(run(session.as("reader").in("repo"), "pwd -P") == project.host + "\n");
    CHECK(fails(session.as("reader").in("repo"), "touch other"));
    CHECK(fails(session.as("reader").in("repo"), "cat sub/secret"));
  };
  check_all();
  for (const char* name : {"sub/secret", "sub/fixed"}) {
    support::write_file(fs::path(project.host) / "draft", "new");
    fs::rename(fs::path(project.host) / "draft", fs::path(project.host) / name);
  }
  check_all();
}

inline void check_following(const Open& open) {
  const std::string host = "/paddock-test/gone/project";
  const auto session = open({.entries = {copy_of("repo", host)}}, pd::HostPaths::preferred);
  const std::string list = "ls " + host + " 2>/dev/null; :";
  CHECK(run(session, list).empty());
  CHECK_THROWS_AS(session.in("repo").exec("true"), pd::SandboxError);
  session.write("repo/first", "");
  CHECK(run(session, list) == "first\n");
  run(session, "rm -r repo; mkdir repo; touch repo/second");
  CHECK(run(session.in("repo"), "pwd -P; ls") == host + "\nsecond\n");
  run(session, "mv repo old; ln -s /etc repo");
  CHECK(run(session, list).empty());
  session.driver().remove("repo", false);
  session.driver().remove("old", true);
  session.write("repo/third", "");
  CHECK(run(session, list) == "third\n");
}

inline void check_places(const Open& open) {
  const std::vector<std::string> hosts{"/tmp/paddock-test-x",     "/usr/src/paddock-test/x", "/home/agent/paddock/x",
                                       "/var/tmp/paddock-test/x", "/home/paddock-test/x",    "/usr/paddock-test"};
  pd::ManifestSpec manifest;
  for (const auto& host : hosts) manifest.entries.push_back(copy_of(std::to_string(manifest.entries.size()), host));
  const auto session = open(manifest, pd::HostPaths::preferred);
  CHECK(warnings_of(session).empty());
  for (const auto& entry : manifest.entries) session.write(entry.path + "/name", entry.path);
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    CHECK(run(session.in(std::to_string(index)), "pwd -P; cat name") == hosts[index] + "\n" + std::to_string(index));
  }
  run(session, "touch /tmp/other ~/other ~/paddock/other");
  CHECK(fails(session, "mv ~/paddock ~/moved"));
}

/// `attach` opens the persisted sandbox again with host paths.
inline void check_planted_link(
    const Open& open, const std::function<pd::Session(const pd::SessionState&, const pd::ManifestSpec&)>& attach) {
  const pd::ManifestSpec manifest{.entries = {copy_of(".", "/home/agent/link/project")}};
  const auto before = open(manifest, pd::HostPaths::hidden);
  run(before, "ln -s /workspace ~/link; touch own");
  const auto state = before.persist();
  before.close();
  const auto session = attach(state, manifest);
  session.release();
  CHECK(run(session, "cd ~/link/project; pwd -P; ls /workspace") == "/home/agent/link/project\nown\n");
}

}  // namespace host_path_checks
