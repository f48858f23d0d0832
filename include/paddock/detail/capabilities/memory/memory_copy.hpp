#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/capabilities/memory/memory_store.hpp>
#include <paddock/detail/capabilities/workspace_copy.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

/// A sandbox's copy of a memory that is stored on the host. The sandbox never sees the host folder itself.
class MemoryCopy {
 public:
  MemoryCopy(const MemoryStore& host, const RunContext& run)
      : host_(host),
        is_temporary_(must_remove_copies(run, host.layout().memories)),
        // Other runs may have mounted the same project, so each run gets its own folder there.
        copy_(host.sandbox(),
              {is_temporary_ ? host.memory_path(concat({".paddock-", run.run_id()})) : host.layout().memories,
               host.layout().sessions},
              {}),
        index_(copy_.memory_path(MemoryStore::index_file)),
        base_(copy_.memory_path(".as-copied")) {}

  [[nodiscard]] const std::string& folder() const { return copy_.layout().memories; }
  [[nodiscard]] bool exists() const { return copy_.stat(base_).has_value(); }

  /// Updates the copy from the host. MEMORY.md is skipped if it has edits that have not been pushed yet.
  void refresh() const {
    const auto lock = copy_.lock_files();
    if (!exists()) {
      if (!copy_.list(folder()).empty()) {
        throw UserError(concat({"the workspace has a folder '", folder(),
                                "' of its own, where the host's memory would go. Give Memory another layout"}));
      }
      copy_.write(base_, "");
      copy_.write(copy_.memory_path(".gitignore"), "*\n");
    }
    const std::string resolved = copy_.sandbox().resolve(folder(), Access::write);
    reserve_path(copy_.sandbox(), resolved);
    copy_.sandbox().driver().write(searchable_files(resolved));
    if (copy_.stat(index_) && copy_.read(index_) != copy_.read(base_)) return;
    const std::string index = host_.read(host_.memory_path(MemoryStore::index_file));
    copy_.write(index_, index);
    copy_.write(base_, index);
  }

  /// Merges the agent's edits of MEMORY.md into the host's file.
  void push_edits() const {
    const auto lock = copy_.lock_files();
    if (!exists() || !copy_.stat(index_)) return;
    const std::string base = copy_.read(base_);
    const std::string edited = copy_.read(index_);
    if (edited == base) return;
    host_.merge_index(base, strict_masker(copy_.sandbox().manifest())(edited));
    copy_.write(base_, edited);
  }

  /// Called at the end of a run.
  void remove_if_temporary() const {
    if (is_temporary_ && exists()) remove_copy(copy_.sandbox(), copy_.sandbox().resolve(folder()));
  }

 private:
  [[nodiscard]] std::vector<NewEntry> searchable_files(std::string_view destination) const {
    const auto lock = host_.lock_files();
    std::vector<NewEntry> files;
    for (const auto* tree : {"rollout_summaries", "skills"}) add_tree(host_.memory_path(tree), files);
    for (NewEntry& file : files) file.path = join_path(destination, relative_path(file.path, host_.layout().memories));
    return files;
  }

  void add_tree(const std::string& tree, std::vector<NewEntry>& files) const {
    for (const FileInfo& info : host_.list(tree)) {
      if (info.kind == FileKind::directory) add_tree(info.path, files);
      if (info.kind != FileKind::file) continue;
      std::string bytes = host_.read(info.path);
      files.push_back({.path = info.path, .mode = info.mode, .size = bytes.size()});
      files.back().content = [bytes = std::move(bytes)](const ByteSink& sink) { sink(bytes); };
    }
  }

  const MemoryStore& host_;
  bool is_temporary_;  // Whether the copy is removed when the run ends.
  MemoryStore copy_;
  std::string index_;
  std::string base_;  // The path of MEMORY.md as it was copied, which is the base for merging the agent's edits.
};

}  // namespace paddock::detail
