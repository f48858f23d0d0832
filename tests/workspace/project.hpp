#pragma once

#include <string>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/backends/isolated.hpp>

#include "support/local_service.hpp"
#include "support/trees.hpp"

namespace workspace_test {

namespace fs = std::filesystem;
using support::contains;
using support::folder_state;
using support::read_file;
using support::shell;
using support::shell_in;
using support::summary;
using support::write_file;

/// A user with a home folder of their own, so that the machine's git settings play no part.
struct Host {
  Host() { support::require_program("git"); }

  /// Runs a script in the folder that holds the projects.
  std::string operator()(const std::string& script) const { return shell_in(top, script); }

  support::TempDir temp;
  fs::path top = fs::canonical(temp.path());
  support::ScopedVariable home{"HOME", (top / "home").native()};
  support::ScopedVariable settings{"XDG_CONFIG_HOME", nullptr};
  support::ScopedVariable system_settings{"GIT_CONFIG_NOSYSTEM", "1"};
};

inline pd::Session copy_of(const fs::path& folder, pd::LocalDirOptions options = {}) {
  return pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::local_dir(".", folder, std::move(options))});
}

inline pd::ManifestSpec mounting(const fs::path& folder) {
  return {.entries = {pd::mount(".", folder, {.writable = true})}};
}

/// Every path with its kind, mode and content. Times are left out: a file that comes back must look new to a build.
inline std::string listing(const fs::path& folder) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const auto status = entry.symlink_status();
    std::string& text = entries[entry.path().lexically_relative(folder)];
    text =
        std::to_string(static_cast<int>(status.type())) + " " + std::to_string(static_cast<int>(status.permissions()));
    if (is_symlink(status)) text += " " + read_symlink(entry.path()).native();
    if (is_regular_file(status)) text += " " + std::to_string(std::hash<std::string>()(read_file(entry.path())));
  }
  std::string all;
  for (const auto& [path, text] : entries) all.append(path).append(": ").append(text).append("\n");
  return all;
}

/// Each as "PATH: EXPLANATION", on a line.
inline std::string reasons(const std::vector<pd::LeftOut>& left_out) {
  std::string text;
  for (const auto& one : left_out) text += one.path + ": " + one.explanation + "\n";
  return text;
}

inline std::string warnings_of(const pd::Session& session) {
  std::string text;
  for (const auto& warning : pd::take_warnings(session)) text += warning + "\n";
  return text;
}

/// Scripts that make a project of each shape at `p`, from a repository whose `a.txt` is committed. For the subfolder,
/// `p` is a link.
inline const std::map<std::string, std::string> shapes{
    {"repository", "git init -qb main p; cd p; seq 20 > a.txt; git add .; git commit -qm first"},
    {"worktree",
     "git init -qb trunk r; cd r; seq 20 > a.txt; git add .; git commit -qm first; git worktree add -qb main ../p"},
    {"submodule",
     "git init -qb main s; (cd s; seq 20 > a.txt; git add .; git commit -qm first); git init -q r; cd r;"
     "git -c protocol.file.allow=always submodule -q add ../s s; git commit -qm outer; ln -s r/s ../p"},
    {"subfolder",
     "git init -qb main r; cd r; mkdir -p x/p other; seq 20 > x/p/a.txt; echo s1bling > other/s; git add .;"
     "git commit -qm first; ln -s r/x/p ../p"}};

}  // namespace workspace_test
