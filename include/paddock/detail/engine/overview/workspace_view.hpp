#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock::detail::overview {

/// Calls `work`, and returns the message of its error, if any. The run itself must handle a lost sandbox.
template <class Work>
std::optional<std::string> error_from(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const CancelledError&) {
    throw;
  } catch (const SandboxGoneError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
}

/// Shortens a name or a commit subject from the workspace, and makes sure that it cannot start a line of the prompt.
inline std::string one_line(std::string_view text) {
  std::string line = printable(utf8_head(text, limits::bearings_line_bytes));
  std::ranges::replace(line, '\n', ' ');
  return text.size() > limits::bearings_line_bytes ? line + "…" : line;
}

/// The folders that a run is about, as one user sees them.
class WorkspaceView {
 public:
  struct Folder {
    std::string path{};
    std::vector<FileInfo> entries{};

    [[nodiscard]] const FileInfo* find(std::string_view name) const {
      const auto found = std::ranges::find(entries, name, &FileInfo::name);
      return found != entries.end() ? &*found : nullptr;
    }
  };

  /// Lists the root, the run's working folder, the folders of the manifest, and those that lead to the working folder.
  explicit WorkspaceView(const Session& session)
      : root_(session.in(session.root())), cwd_(session.cwd()), rights_(session.manifest(), session.user()) {
    add(".");
    add(cwd_);
    for (const Entry& entry : session.manifest().entries) {
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      const bool is_project = std::holds_alternative<source::LocalDir>(entry.source) ||
                              std::holds_alternative<source::GitRepo>(entry.source) ||
                              (mount != nullptr && !mount->cloud);  // a bucket may be slow to list
      if (is_project) add(entry.path);
    }
    for (std::string_view path = cwd_; path != "." && !path.starts_with('/'); path = parent_path(path)) add(path);
    std::ranges::sort(folders_, {}, [](const Folder& folder) { return folder.path == "." ? "" : folder.path; });
  }

  [[nodiscard]] const Session& root() const { return root_; }
  [[nodiscard]] const std::string& cwd() const { return cwd_; }
  [[nodiscard]] const std::vector<Folder>& folders() const { return folders_; }

  /// Whether the policy and the user's rights let the model know of `path`. It asks the backend nothing.
  [[nodiscard]] bool shows(std::string_view path) const {
    return root_.manifest().policy.can_read(path) && rights_.at(path) != Right::none;
  }

 private:
  void add(std::string_view path) {
    if (tried_.size() == limits::bearings_folders || path.starts_with('/') || !shows(path)) return;
    if (std::ranges::count(tried_, path) != 0) return;
    tried_.emplace_back(path);
    error_from([&] { folders_.push_back({std::string(path), root_.list(path)}); });
  }

  Session root_;
  std::string cwd_;
  Rights rights_;
  std::vector<std::string> tried_;
  std::vector<Folder> folders_;
};

}  // namespace paddock::detail::overview
