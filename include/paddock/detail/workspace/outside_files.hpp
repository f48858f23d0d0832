#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

namespace paddock::detail {

/// The cache folders in a home folder, which tools can refill.
inline constexpr std::array<std::string_view, 2> home_caches{".cache", ".npm"};

/// A user's home folder or /tmp, or a copy of it, on this machine. Its content is untrusted.
struct OutsideFolder {
  std::string user;  ///< Empty for the default one.
  bool is_home;      ///< A home folder outlasts `stop`, and /tmp does not.
  std::string path;  ///< As commands see it.
  HostFolder files;
  std::optional<std::uint32_t> owner{};  ///< The host's id for the user, if it is not this process's.
  std::vector<std::string> too_large{};  ///< Top-level entries that were too large to copy.
  std::vector<std::string> caches{};     ///< Top-level entries that were skipped as `home_caches`.
};

/// An extra base class for a `SessionDriver` that can access files outside the workspace.
class OutsideFiles {
 public:
  using FolderVisitor = std::function<void(const OutsideFolder&)>;

  struct Request {
    bool with_homes = true;
    std::vector<std::string> mounts{};  ///< Mount points to skip, such as grants.
    std::uint64_t max_bytes = 0;
  };

  virtual ~OutsideFiles() = default;

  /// Returns whether reading is cheap enough to do at every checkpoint.
  [[nodiscard]] virtual bool reads_outside_quickly() const = 0;

  virtual void read_outside(const Request& request, const FolderVisitor& read) = 0;

  /// Does nothing if the sandbox has no such folder of its own.
  virtual void write_outside(const std::string& user, bool is_home, const FolderVisitor& write) = 0;

  /// Returns the command lines of at most `most` processes. Returns nothing if they are unavailable, or are slow to get
  /// and `may_be_slow` is not set.
  virtual std::optional<std::vector<std::string>> running_commands(std::size_t /*most*/, bool /*may_be_slow*/) {
    return std::nullopt;
  }
};

/// Adds the command line of each process in `proc` that is `wanted`, until there are `most`.
inline void add_command_lines(const Fd& proc, const std::function<bool(int pid)>& wanted, std::size_t most,
                              std::vector<std::string>& lines) {
  for_each_process_id(proc, [&](int pid) {
    if (lines.size() >= most || !wanted(pid)) return;
    const std::string file = std::to_string(pid) + "/cmdline";
    std::string line = os::read_file({proc, file});
    while (line.ends_with('\0')) line.pop_back();
    std::ranges::replace(line, '\0', ' ');
    // A process that has exited has an empty command line.
    if (!line.empty() && std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  });
}

}  // namespace paddock::detail
