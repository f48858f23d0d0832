#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/capabilities/limits.hpp>
#include <paddock/capabilities/patch.hpp>
#include <paddock/detail/capabilities/patch/file_patcher.hpp>
#include <paddock/detail/capabilities/patch/file_transaction.hpp>
#include <paddock/detail/capabilities/patch/masked_file.hpp>
#include <paddock/detail/sandbox/maskers.hpp>

namespace paddock::detail {

/// Computes the result of a whole patch in memory before any file is changed. Each section sees the effects of the
/// earlier ones.
class PatchPlan {
 public:
  explicit PatchPlan(const Session& sandbox) : sandbox_(sandbox), root_(sandbox.in(sandbox.root())) {}

  /// Plans one operation, and returns the lines that report it to the model.
  std::string add(const Patch::Operation& operation) {
    using Kind = Patch::Operation::Kind;
    const std::string path = sandbox_.resolve(operation.path, Access::write, Symlinks::no_follow);
    if (operation.kind == Kind::add) {
      if (node(path)) throw PatchError("it exists already. Update it, or delete it first in the same patch");
      const auto replaced = deleted_.find(path);
      write(path, added_content(path, operation), std::nullopt,
            replaced != deleted_.end() ? replaced->second.mode : std::nullopt);
      return "Created " + operation.path;
    }
    if (operation.kind == Kind::remove) {
      if (Node deleted = take(path); deleted.mode) deleted_[path] = std::move(deleted);
      steps_.emplace_back([path](FileTransaction& changes) { changes.remove(path); });
      return "Deleted " + operation.path;
    }
    const std::string notes = operation.hunks.empty() ? "" : update(path, operation);
    if (!operation.move_to) return concat({"Updated ", operation.path, notes});

    const std::string to = sandbox_.resolve(*operation.move_to, Access::write, Symlinks::no_follow);
    Node moved = take(path);
    if (node(to)) throw PatchError(concat({"it cannot move to ", *operation.move_to, ", which exists already"}));
    nodes_[to] = std::move(moved);
    if (to != path) steps_.emplace_back([path, to](FileTransaction& changes) { changes.rename(path, to); });
    return concat({"Updated ", operation.path, "\nMoved ", operation.path, " to ", *operation.move_to, notes});
  }

  void execute(FileTransaction& changes) {
    for (auto& step : steps_) step(changes);
  }

 private:
  struct Node {
    FileKind kind = FileKind::file;
    std::string origin{};                  ///< The file's path in the sandbox before the patch.
    std::optional<std::string> content{};  ///< Set once the patch has changed the file.
    std::optional<std::uint32_t> mode{};   ///< Set for a regular file, unless it is new and gets the default.
  };

  std::optional<Node>& node(const std::string& path) {
    const auto [entry, is_new] = nodes_.try_emplace(path);
    if (is_new) {
      const auto info = root_.stat(path, Symlinks::no_follow);
      if (info) entry->second = Node{info->kind, path};
      if (info && info->kind == FileKind::file) entry->second->mode = info->mode;
    }
    return entry->second;
  }

  Node& existing(const std::string& path) {
    auto& found = node(path);
    if (!found) throw PatchError("there is no such file");
    if (found->kind == FileKind::directory) throw PatchError("it is a folder, and a patch changes only files");
    return *found;
  }

  Node take(const std::string& path) {
    Node taken = std::move(existing(path));
    nodes_[path].reset();
    return taken;
  }

  [[nodiscard]] std::string content_of(const Node& file) const {
    return file.content ? *file.content : root_.read(file.origin, limits::patched_file_bytes);
  }

  [[nodiscard]] std::string added_content(const std::string& path, const Patch::Operation& operation) const {
    const auto replaced = deleted_.find(path);
    if (replaced == deleted_.end() || !mentions_mask(operation)) return operation.content;
    return MaskedFile(content_of(replaced->second), *whole_masker(sandbox_.manifest())).unmasked(operation.content);
  }

  /// Returns the notes for the model, each preceded by a newline.
  std::string update(std::string path, const Patch::Operation& operation) {
    if (existing(path).kind == FileKind::symlink && existing(path).origin == path) {
      path = sandbox_.resolve(operation.path, Access::write);
    }
    const Node& file = existing(path);
    if (file.kind != FileKind::file) throw PatchError("it is not a regular file");
    std::string before = content_of(file);
    bytes_ += before.size();
    if (bytes_ > limits::patched_bytes) {
      throw PatchError(concat({"one patch may edit at most ", std::to_string(limits::patched_bytes / limits::mib),
                               " MiB of files. Send several"}));
    }
    std::optional<MaskedFile> masked;
    if (mentions_mask(operation)) masked.emplace(before, *whole_masker(sandbox_.manifest()));
    PatchedFile after = apply_hunks(masked ? masked->seen() : before, operation.hunks, base_name(path));
    if (masked) after.content = masked->unmasked(after.content);
    write(path, std::move(after.content), std::move(before), file.mode);
    std::string notes;
    for (const std::string& note : after.notes) notes += concat({"\nNote: ", note});
    return notes;
  }

  void write(const std::string& path, std::string content, std::optional<std::string> before,
             std::optional<std::uint32_t> mode) {
    nodes_[path] = Node{.content = content, .mode = mode};
    if (before) mode.reset();  // An existing file keeps its mode.
    steps_.emplace_back(
        [path, mode, content = std::move(content), before = std::move(before)](FileTransaction& changes) mutable {
          changes.write(path, content, std::move(before), mode);
        });
  }

  Session sandbox_;
  Session root_;  // Resolved paths are relative to the root, so they are used with this session.
  std::map<std::string, std::optional<Node>> nodes_;
  std::map<std::string, Node> deleted_;  // Models rewrite a file by deleting it and adding it again.
  std::vector<std::function<void(FileTransaction&)>> steps_;
  std::size_t bytes_ = 0;
};

}  // namespace paddock::detail
