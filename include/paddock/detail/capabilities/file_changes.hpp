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
#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// Changes to a sandbox's files that can be taken back. Paths are as `Session::resolve` gives them.
class FileChanges {
 public:
  explicit FileChanges(const Session& sandbox) : root_(sandbox.in(sandbox.root())) {}

  /// `before` is what the file holds now, if it exists.
  void write(const std::string& path, std::string_view content, std::optional<std::string> before,
             std::optional<std::uint32_t> mode) {
    if (!before) note_new_folders(path);
    // Noted first: a file that cannot be replaced in one step may be left half written.
    undo_.emplace_back(path, [this, path, before = std::move(before)] {
      const auto now = root_.stat(path, Symlinks::no_follow);
      if (!before && now && now->kind == FileKind::file) root_.remove(path);
      if (before && (!now || now->size != before->size() || root_.read(path) != *before)) root_.write(path, *before);
    });
    root_.write(path, content, mode);
  }

  void rename(const std::string& from, const std::string& to) {
    note_new_folders(to);
    root_.rename(from, to);
    undo_.emplace_back(from, [this, from, to] { root_.rename(to, from); });
  }

  /// Until `keep`, the file is only set aside, so that it can come back whatever its size or kind.
  void remove(const std::string& path) {
    set_aside_.push_back(join_path(parent_path(path), ".paddock-" + random_hex(12)));
    rename(path, set_aside_.back());
  }

  void keep() {
    for (const auto& path : set_aside_) root_.remove(path);
  }

  /// Returns the paths that could not be put back, joined for a message.
  std::string undo() {
    std::string stuck;
    for (const auto& step : std::views::reverse(undo_)) {
      if (!ignoring_errors(step.second)) stuck += concat({stuck.empty() ? "" : ", ", step.first});
    }
    return stuck;
  }

 private:
  void note_new_folders(std::string_view path) {
    const std::string folder(parent_path(path));
    if (folder == "." || folder.empty() || root_.stat(folder)) return;
    note_new_folders(folder);
    // The step that would have made it may be the one that failed.
    undo_.emplace_back(folder, [this, folder] { ignoring_errors([&] { root_.remove(folder); }); });
  }

  Session root_;
  std::vector<std::pair<std::string, std::function<void()>>> undo_;
  std::vector<std::string> set_aside_;
};

}  // namespace paddock::detail
