#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// Takes entries out of a tree that no process is using, each in one step whatever it holds. They go to a new folder,
/// which is deleted with the one that holds it.
class SetAside {
 public:
  SetAside(const std::filesystem::path& tree, const std::filesystem::path& holder) : tree_(tree) {
    const auto path = holder / ("unwanted-" + random_hex(16));
    if (os::make_folder(path, perms::owner_all)) unwanted_ = os::open(path, Open::directory);
    if (!unwanted_) throw_file_error("make the folder", path.native(), errno);
  }

  /// Does nothing if there is no such entry. It may give the owner all rights on the entry's folder.
  void take(const std::string& path) {
    const Fd parent = tree_.open(parent_path(path), Open::path | Open::directory);
    const std::string name(base_name(path));
    const std::string new_name = std::to_string(count_++);
    const auto move = [&] { return parent && os::rename({parent, name}, {unwanted_, new_name}); };
    if (move() || errno == ENOENT || errno == ENOTDIR) return;
    if (errno == EACCES && parent) {
      open_up(parent);
      open_up(open_beneath(parent, name.c_str(), Open::path | Open::directory));  // its `..` changes
      if (move() || errno == ENOENT) return;
    }
    throw_file_error("remove", path, errno);
  }

 private:
  static void open_up(const Fd& folder) {
    if (const auto status = os::status(folder)) os::set_mode(folder.proc_path(), status->mode | perms::owner_all);
  }

  HostFolder tree_;
  Fd unwanted_;
  std::uint64_t count_ = 0;
};

}  // namespace paddock::detail
