#include "launch.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include <paddock/schema/codec.hpp>

namespace program {

namespace fs = std::filesystem;

struct LaunchRecord {
  std::string format = "paddock-launch";
  int version = 2;
  Launch flags{};
};

namespace {

[[noreturn]] void refuse_path(std::string_view flag, const std::string& path, const std::string& reason) {
  throw UsageError(std::string(flag) + " " + in_quotes(path) + ": " + reason);
}

bool is_utf8(const std::string& text) { return pd::decode<std::string>(pd::encode(text)) == text; }

std::string real_path(std::string_view flag, const std::string& path) {
  std::error_code error;
  std::string real = fs::canonical(path, error);
  if (error) refuse_path(flag, path, error.message());
  if (!is_utf8(real)) {
    refuse_path(flag, path, "its full path is not UTF-8, so it cannot be recorded. Rename it");
  }
  return real;
}

void fix_folder(std::string_view flag, std::optional<std::string>& folder) {
  if (!folder) return;
  std::string real = real_path(flag, *folder);
  if (!fs::is_directory(real)) refuse_path(flag, *folder, "it is not a folder");
  folder = std::move(real);
}

/// A shell completes a path as `./build` or `/home/me/project/build`. As patterns, those would match nothing.
void fix_pattern(std::string& pattern, const std::string& typed_project, const std::string& project) {
  if (pattern.find_first_not_of(" \t\r") == std::string::npos) refuse_path("--exclude", pattern, "it is empty");
  if (pattern.find('\n') != std::string::npos)
    refuse_path("--exclude", on_one_line(pattern), "give one pattern a flag");
  if (!is_utf8(pattern)) refuse_path("--exclude", pattern, "it is not UTF-8. Write ? for each such byte");
  const std::size_t start = pattern.starts_with('!') ? 1 : 0;
  for (const std::string& root : {project, typed_project, std::string(".")}) {
    if (pattern.compare(start, root.size() + 1, root + "/") != 0) continue;
    pattern.erase(start, root.size());
    break;
  }
}

/// The paths in the project that `typed` stands for: its own, and for a link that of the file which it leads to.
/// It starts at the working folder if that finds an entry of the project, and otherwise at the project's folder.
std::vector<std::string> paths_to_reveal(const std::string& typed, const fs::path& project) {
  if (typed.empty()) refuse_path("--reveal", typed, "it is empty");
  std::error_code missing;
  for (const fs::path& start : {fs::current_path(missing), project}) {
    const fs::path whole = ((start / typed).lexically_normal() / "").parent_path();
    const fs::path real = fs::canonical(whole, missing);
    const fs::path named = real == project ? real : fs::canonical(whole.parent_path(), missing) / whole.filename();
    if (real.empty() || !lies_in(named, project)) continue;
    std::vector<std::string> paths{named.lexically_relative(project)};
    if (real != named && lies_in(real, project)) paths.push_back(real.lexically_relative(project));
    if (!std::ranges::all_of(paths, is_utf8)) refuse_path("--reveal", typed, "it is not UTF-8. Reveal its folder");
    return paths;
  }
  refuse_path("--reveal", typed, "there is no such file or folder in " + in_quotes(project.native()));
}

[[noreturn]] void fail_on_file(std::string_view what, const fs::path& file, const std::string& reason) {
  throw pd::StoreError(std::string(what) + " " + in_quotes(file.native()) + ": " + reason);
}

/// Writes `bytes`, if there are any, and waits for the disk.
void write_and_sync(const fs::path& path, int flags, std::string_view bytes = {}) {
  const int file = ::open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  errno = file < 0 ? errno : ENOSPC;  // what a short write means
  const bool done = file >= 0 && (bytes.empty() || ::write(file, bytes.data(), bytes.size()) == std::ssize(bytes)) &&
                    ::fsync(file) == 0;
  const int error = errno;
  ::close(file);
  if (!done) fail_on_file("cannot write", path, std::generic_category().message(error));
}

}  // namespace

std::string read_file(const fs::path& file, std::string_view what) {
  const std::ifstream stream(file, std::ios::binary);
  if (!stream) fail_on_file("cannot read " + std::string(what), file, std::generic_category().message(errno));
  std::ostringstream bytes;
  bytes << stream.rdbuf();
  return std::move(bytes).str();
}

pd::Network Launch::network() const {
  const auto hosts = allow_hosts.value_or(std::vector<std::string>());
  try {
    return std::ranges::count(ask, Ask::network) != 0 ? pd::Network::ask(hosts) : pd::Network::allow(hosts);
  } catch (const pd::UserError& error) {
    throw UsageError(std::string("--allow-host: ") + error.what());
  }
}

void Launch::note_working_folder() {
  std::error_code deleted;
  if (const std::string here = fs::current_path(deleted); !deleted && is_utf8(here)) began_in = here;
}

void Launch::fix_paths() {
  const fs::path typed = workspace.value_or(".");
  fix_folder("--workspace", workspace);
  if (workspace && exclude) {
    const std::string absolute = (fs::absolute(typed).lexically_normal() / "").parent_path();
    for (std::string& pattern : *exclude) fix_pattern(pattern, absolute, *workspace);
  }
  note_working_folder();
  fix_folder("--mount", mount);
  if (reveal && !project()) throw UsageError("--reveal needs --workspace or --mount");
  for (const std::string& one : reveal ? std::exchange(*reveal, {}) : std::vector<std::string>()) {
    std::ranges::move(paths_to_reveal(one, *project()), std::back_inserter(*reveal));
  }
  fix_folder("--skills", skills);
  fix_folder("--memory for", memory);
  if (mcp) {
    mcp->folder = real_path("--mcp in", mcp->folder);
    if (pd::decode<McpFlags>(pd::encode(*mcp)).commands != mcp->commands) {
      throw UsageError("--mcp: the command is not UTF-8, so it cannot be recorded");
    }
  }
  for (auto& [path, leads_to] : read) {
    leads_to = real_path("--read", path);
    path = fs::absolute(path).lexically_normal();
    // `link/..` is not where its spelling says.
    if (std::error_code error; fs::canonical(path, error) != leads_to) path = leads_to;
  }
}

bool lies_in(const fs::path& inner, const fs::path& outer) {
  return std::mismatch(outer.begin(), outer.end(), inner.begin(), inner.end()).first == outer.end();
}

void check_path(std::string_view flag, const std::string& path, const std::string& led_to) {
  const std::string now = real_path(flag, path);
  if (now != led_to) refuse_path(flag, path, "it now leads to " + in_quotes(now) + ", not " + in_quotes(led_to));
}

void Launch::check_paths() const {
  if (mount) check_path("--mount", *mount, *mount);
  if (was_mounted && workspace) check_path("--mount", *workspace, *workspace);
  if (skills) check_path("--skills", *skills, *skills);
  if (mcp) check_path("--mcp in", mcp->folder, mcp->folder);
  for (const auto& [path, leads_to] : read) check_path("--read", path, leads_to);
}

void Launch::save(const fs::path& file) const {
  write_and_sync(file, O_WRONLY | O_CREAT | O_EXCL, pd::encode(LaunchRecord{.flags = *this}) + "\n");
  write_and_sync(file.parent_path(), O_RDONLY);
}

Launch Launch::load(const fs::path& file) {
  const auto refuse = [&](const std::string& reason) { fail_on_file("cannot use the launch record", file, reason); };
  const std::string text = read_file(file, "the launch record");
  // It says which folders and variables a sandbox gets.
  if (struct stat status{}; ::stat(file.c_str(), &status) != 0 || status.st_uid != ::geteuid() ||
                            (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    refuse("another user can change it");
  }
  const LaunchRecord current;
  const auto json = pd::Json::parse(text, nullptr, false);
  if (!json.contains("format") || json["format"] != current.format) refuse("it is damaged");
  if (json.contains("version") && json["version"].is_number() && json["version"] > current.version) {
    refuse("it has version " + json["version"].dump() + ", from a newer paddock; this one reads up to version " +
           std::to_string(current.version));
  }
  try {
    return pd::decode<LaunchRecord>(text).flags;
  } catch (const pd::JsonError& error) {
    fail_on_file("cannot use the launch record", file, error.what());
  }
}

}  // namespace program
