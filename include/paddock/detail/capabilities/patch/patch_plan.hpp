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
#include <paddock/detail/capabilities/file_changes.hpp>
#include <paddock/detail/capabilities/masked_file.hpp>
#include <paddock/detail/workspace/credentials/maskers.hpp>

namespace paddock::detail {

/// Works out a whole patch in memory, each section seeing the earlier ones, before any file is touched.
class PatchPlan {
 public:
  explicit PatchPlan(const Session& sandbox) : sandbox_(sandbox), root_(sandbox.in(sandbox.root())) {}

  /// Returns the lines that tell the model of it.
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
      steps_.emplace_back([path](FileChanges& changes) { changes.remove(path); });
      return "Deleted " + operation.path;
    }
    const std::string notes = operation.hunks.empty() ? "" : update(path, operation);
    if (!operation.move_to) return concat({"Updated ", operation.path, notes});

    const std::string to = sandbox_.resolve(*operation.move_to, Access::write, Symlinks::no_follow);
    Node moved = take(path);
    if (node(to)) throw PatchError(concat({"it cannot move to ", *operation.move_to, ", which exists already"}));
    nodes_[to] = std::move(moved);
    if (to != path) steps_.emplace_back([path, to](FileChanges& changes) { changes.rename(path, to); });
    return concat({"Updated ", operation.path, "\nMoved ", operation.path, " to ", *operation.move_to, notes});
  }

  void carry_out(FileChanges& changes) {
    for (auto& step : steps_) step(changes);
  }

 private:
  struct Node {
    FileKind kind = FileKind::file;
    std::string origin{};                  ///< Where it is in the sandbox now.
    std::optional<std::string> content{};  ///< Set once the patch has changed it.
    std::optional<std::uint32_t> mode{};   ///< Of a regular file, unless it is a new one's default.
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

  [[nodiscard]] std::string added_content(const std::string& path, const Patch::Operation& operation) const {
    const auto replaced = deleted_.find(path);
    if (replaced == deleted_.end() || !mentions_mask(operation)) return operation.content;
    const Node& file = replaced->second;
    const std::string before = file.content ? *file.content : root_.read(file.origin, limits::patched_file_bytes);
    return MaskedFile(before, *whole_masker(sandbox_.manifest())).unmasked(operation.content);
  }

  /// Returns the notes for the model, each after a newline.
  std::string update(std::string path, const Patch::Operation& operation) {
    if (existing(path).kind == FileKind::symlink && existing(path).origin == path) {
      path = sandbox_.resolve(operation.path, Access::write);
    }
    const Node& file = existing(path);
    if (file.kind != FileKind::file) throw PatchError("it is not a regular file");
    std::string before = file.content ? *file.content : root_.read(file.origin, limits::patched_file_bytes);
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
    if (before) mode.reset();  // a file that is replaced keeps its own
    steps_.emplace_back([path, mode, content = std::move(content), before = std::move(before)](
                            FileChanges& changes) mutable { changes.write(path, content, std::move(before), mode); });
  }

  Session sandbox_;
  Session root_;  // for resolved paths
  std::map<std::string, std::optional<Node>> nodes_;
  std::map<std::string, Node> deleted_;  // models rewrite a file by deleting and adding it
  std::vector<std::function<void(FileChanges&)>> steps_;
  std::size_t bytes_ = 0;
};

}  // namespace paddock::detail
