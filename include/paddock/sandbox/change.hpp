#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock {

/// A file or symlink whose content or permissions differ, or an empty folder that was added or removed.
struct Change {
  enum class Kind : std::uint8_t { added, modified, removed };

  std::string path{};
  Kind kind = Kind::modified;
  FileKind file_kind = FileKind::file;  ///< What it is now, or was before it was removed.

  bool operator==(const Change&) const = default;
};

/// How large a change is.
struct ChangeSize {
  Change change{};
  bool binary = false;  ///< Also set for a file that is too large to compare. No lines are counted then.
  std::uint64_t added_lines = 0;
  std::uint64_t removed_lines = 0;
};

/// Something that changed in the workspace, and that `apply` does not write.
struct LeftOut {
  enum class Reason : std::uint8_t {
    ignored,     ///< Git would ignore it. `include_ignored` takes it.
    read_only,   ///< The manifest makes it read-only.
    unreadable,  ///< Its permissions or its kind kept it from being compared.
    history,     ///< Commits that have no repository on the host, or that git rejects.
    kept,        ///< The host's version is kept.
  };

  std::string path{};  ///< A file, or a folder that stands for all the changes in it.
  Reason reason = Reason::ignored;
  std::string explanation{};  ///< A clause for a person, such as "git ignores it".
  std::size_t changes = 1;
};

/// Commits that the agent made, and the branch of the host's repository that gets them.
struct Branch {
  enum class Origin : std::uint8_t { branch, stash, tag, detached_head };

  std::string repository{};  ///< Its folder in the workspace.
  std::string name{};        ///< On the host, as in `paddock/RUN/fix`.
  Origin origin = Origin::branch;
  std::string commit{};
  std::size_t commit_count = 0;
  std::vector<std::string> subjects{};  ///< The subjects of the newest ten commits, as untrusted text.
  std::string previous_commit{};        ///< Set if this call moved a branch that an earlier one made.
  bool already_there = false;           ///< Whether the host had the branch before this call.
};

/// A repository in which the agent moved HEAD, so that the files no longer follow the host's HEAD.
struct MovedHead {
  std::string repository{};  ///< Its folder in the workspace.
  std::string follows{};     ///< The host's name for the agent's HEAD: a branch or a commit.
};

/// A changed file that holds the value of a credential. Its content is as the agent left it.
struct CredentialInFile {
  std::string path{};
  std::vector<std::string> names{};  ///< The variables that have the value. Empty for an unnamed `Secret`.
  /// Set if the agent replaced the value in the file with `[redacted]`, which is what the model saw.
  bool overwritten = false;
};

/// Everything that differs between two states of a workspace.
struct ChangeSummary {
  std::vector<Change> changes{};
  std::vector<LeftOut> left_out{};
  std::vector<Branch> branches{};
  std::vector<MovedHead> moved_heads{};
  std::vector<CredentialInFile> credentials{};
};

struct DiffOptions {
  /// Restricts the result to this folder, with paths relative to it: `"repo"` gives a patch for that repository.
  std::string folder = ".";
  /// Includes the files that git would ignore.
  bool include_ignored = false;
  /// If false, a binary or very large file gets one line, and `git apply` cannot apply it.
  bool binary = true;
  std::stop_token stop{};
};

struct ApplyOptions {
  /// Restricts the call to this folder of the workspace.
  std::string folder = ".";
  /// Includes the files that git would ignore.
  bool include_ignored = false;
  /// Writes everything that does not conflict, and reports the rest, rather than throwing.
  bool skip_conflicts = false;
  std::stop_token stop{};
  /// Changes nothing, and reports what the call would do, its conflicts included.
  bool dry_run = false;
  /// Where edits to a text file overlap, writes both between git's conflict markers.
  bool mark_conflicts = false;
  /// The agent's commits arrive as branches under `paddock/NAME/`. By default, the id of the run, sandbox or snapshot.
  std::string name{};
  /// A folder, outside every sandbox, in which calls for one workspace keep what they wrote and what it replaced. Later
  /// merges and `undo` need it. By default a session keeps it with its own files, and `Snapshots` keeps none.
  std::filesystem::path record{};
};

struct UndoOptions {
  /// Reverts everything that does not conflict, and reports the rest, rather than throwing.
  bool skip_conflicts = false;
  bool dry_run = false;
  std::filesystem::path record{};  ///< The same folder that was passed to `apply`.
  std::stop_token stop{};
  /// If set, only an `apply` that had this `name` is taken back. Throws UserError if one of another name came after it.
  std::string name{};
};

/// A change that cannot be applied without losing something on the host.
struct Conflict {
  std::string path{};  ///< In the workspace.
  std::string reason{};
};

/// What `apply` or `undo` did.
struct ApplyReport {
  std::vector<Change> written{};
  std::vector<Change> already_there{};  ///< Applied before, or made in a mounted folder.
  std::vector<Change> unplaced{};       ///< Not from a host folder. Use `Session::copy_out` to get them.
  std::vector<std::string> ignored{};   ///< Changed files and folders that git would ignore.
  std::vector<Skipped> skipped{};       ///< Unreadable or special files, which were not compared.
  std::vector<Conflict> conflicts{};    ///< Only with `skip_conflicts` or `dry_run`.
  std::vector<std::string> merged{};    ///< The written files that were merged with edits made on the host.
  std::vector<std::string> marked{};    ///< The written files that contain conflict markers.
  std::vector<LeftOut> left_out{};
  std::vector<Branch>
      branches{};            ///< For `undo`, those that it took back, with only their repository, name and commits.
  std::size_t undoable = 0;  ///< How many calls of `apply` are left for `undo` to take back.
  std::vector<CredentialInFile> credentials{};
};

/// `apply` or `undo` found conflicts, and wrote nothing.
class ConflictError : public Error {
 public:
  ConflictError(const std::string& message, std::vector<Conflict> conflicts)
      : Error(message), conflicts_(std::make_shared<const std::vector<Conflict>>(std::move(conflicts))) {}

  [[nodiscard]] const std::vector<Conflict>& conflicts() const noexcept { return *conflicts_; }

 private:
  std::shared_ptr<const std::vector<Conflict>> conflicts_;
};

/// A patch would exceed the limit on its total size or on the size of one file.
class DiffTooLargeError : public SandboxError {
 public:
  DiffTooLargeError(const std::string& message, std::string path)
      : SandboxError(message), path_(std::make_shared<const std::string>(std::move(path))) {}

  /// The file at which the limit was exceeded.
  [[nodiscard]] const std::string& path() const noexcept { return *path_; }

 private:
  std::shared_ptr<const std::string> path_;
};

}  // namespace paddock
