#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// Changes a sandbox's files, and can roll the changes back. All paths must come from `Session::resolve`.
class FileTransaction {
 public:
  explicit FileTransaction(const Session& sandbox) : root_(sandbox.in(sandbox.root())) {}

  /// `before` is the file's current content, or nothing if the file does not exist.
  void write(const std::string& path, std::string_view content, std::optional<std::string> before,
             std::optional<std::uint32_t> mode) {
    if (!before) record_new_folders(path);
    // The undo step is recorded first, because a write that is not atomic may fail and leave half a file.
    undo_.emplace_back(path, [this, path, before = std::move(before)] {
      const auto now = root_.stat(path, Symlinks::no_follow);
      if (!before && now && now->kind == FileKind::file) root_.remove(path);
      if (before && (!now || now->size != before->size() || root_.read(path) != *before)) root_.write(path, *before);
    });
    root_.write(path, content, mode);
  }

  void rename(const std::string& from, const std::string& to) {
    record_new_folders(to);
    root_.rename(from, to);
    undo_.emplace_back(from, [this, from, to] { root_.rename(to, from); });
  }

  /// The file is only renamed until `commit`, so that it can be restored whatever its size or type.
  void remove(const std::string& path) {
    to_delete_.push_back(join_path(parent_path(path), ".paddock-" + random_hex(12)));
    rename(path, to_delete_.back());
  }

  void commit() {
    for (const auto& path : to_delete_) root_.remove(path);
  }

  /// Returns a comma-separated list of the paths that could not be restored.
  std::string roll_back() {
    std::vector<std::string_view> not_restored;
    for (const auto& step : std::views::reverse(undo_)) {
      if (!ignoring_errors(step.second)) not_restored.emplace_back(step.first);
    }
    return join_texts(not_restored, ", ");
  }

 private:
  void record_new_folders(std::string_view path) {
    const std::string folder(parent_path(path));
    if (folder == "." || folder.empty() || root_.stat(folder)) return;
    record_new_folders(folder);
    // The folder may not exist, if the step that would have created it is the one that failed.
    undo_.emplace_back(folder, [this, folder] { ignoring_errors([&] { root_.remove(folder); }); });
  }

  Session root_;
  std::vector<std::pair<std::string, std::function<void()>>> undo_;
  std::vector<std::string> to_delete_;
};

}  // namespace paddock::detail
