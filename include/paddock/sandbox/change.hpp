#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock {

/// A file or symlink that differs, in content or permissions, or an empty folder that came or went.
struct Change {
  enum class Kind : std::uint8_t { added, modified, removed };

  std::string path{};
  Kind kind = Kind::modified;
  FileKind file_kind = FileKind::file;  ///< What it is now, or was before it was removed.

  bool operator==(const Change&) const = default;
};

struct DiffOptions {
  /// Only what is in this folder, with paths relative to it: `"repo"` gives a patch for that repository.
  std::string folder = ".";
  /// Also what git would ignore.
  bool include_ignored = false;
  /// If false, a binary or very large file gets one line, and `git apply` cannot apply it.
  bool binary = true;
  std::stop_token stop{};
};

struct ApplyOptions {
  /// Only what is in this folder of the workspace.
  std::string folder = ".";
  /// Also what git would ignore.
  bool include_ignored = false;
  /// Writes all that does not conflict, and reports the rest, rather than throwing.
  bool skip_conflicts = false;
  std::stop_token stop{};
};

/// A change that cannot be applied without losing something on the host.
struct Conflict {
  std::string path{};  ///< In the workspace.
  std::string reason{};
};

struct ApplyReport {
  std::vector<Change> written{};
  std::vector<Change> already_there{};  ///< Applied before, or made in a mounted folder.
  std::vector<Change> unplaced{};       ///< They came from no host folder. `Session::copy_out` fetches them.
  std::vector<std::string> ignored{};   ///< Changed files and folders that git would ignore.
  std::vector<Skipped> skipped{};       ///< Unreadable or special files, which were not compared.
  std::vector<Conflict> conflicts{};    ///< Only with `skip_conflicts`.
};

/// `apply` found conflicts, and wrote nothing.
class ConflictError : public Error {
 public:
  ConflictError(const std::string& message, std::vector<Conflict> conflicts)
      : Error(message), conflicts_(std::make_shared<const std::vector<Conflict>>(std::move(conflicts))) {}

  [[nodiscard]] const std::vector<Conflict>& conflicts() const noexcept { return *conflicts_; }

 private:
  std::shared_ptr<const std::vector<Conflict>> conflicts_;
};

}  // namespace paddock
