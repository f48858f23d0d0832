#pragma once

#include <filesystem>
#include <string>

#include <paddock/detail/workspace/git/git_settings.hpp>
#include <paddock/detail/workspace/git/host_repository.hpp>

namespace paddock::detail {

/// The settings that say how a repository names its objects.
inline GitSettings format_settings(const HostRepository& host, const std::stop_token& stop) {
  const std::string format = host.reader(stop).run({"rev-parse", "--show-object-format"}).line();
  if (format == "sha1") return {{"core.repositoryformatversion", "0"}};
  return {{"core.repositoryformatversion", "1"}, {"extensions.objectformat", format}};
}

/// Creates a git folder at `path` that can read the objects of `host`, and returns a Git for it. That Git ignores the
/// user's settings and uses `path` as its working tree, so it touches nothing else.
inline Git make_scratch_repository(const std::filesystem::path& path, const HostRepository& host,
                                   const GitSettings& format, const std::stop_token& stop) {
  write_small_file(path / "HEAD", "ref: refs/heads/main\n");
  write_small_file(path / "config", format_git_settings(format));
  std::filesystem::create_directories(path / "refs");
  std::filesystem::create_directories(path / "objects/pack");
  // A symlink is used because the alternates file cannot express every path.
  std::filesystem::create_directory_symlink(host.common_dir / "objects", path / "host-objects");
  write_small_file(path / "objects/info/alternates", "../host-objects\n");
  Git git = Git::offline(path, stop);
  git.set_variable("GIT_DIR", path);
  git.set_variable("GIT_WORK_TREE", path);
  git.set_variable("GIT_CONFIG_NOSYSTEM", "1");
  git.set_variable("GIT_CONFIG_GLOBAL", "/dev/null");
  git.set_variable("GIT_ALLOC_LIMIT", std::to_string(limits::agent_pack_bytes));
  if (const auto shallow = host.common_dir / "shallow"; exists(shallow)) git.set_variable("GIT_SHALLOW_FILE", shallow);
  return git;
}

}  // namespace paddock::detail
