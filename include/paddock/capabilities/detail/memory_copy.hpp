#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/capabilities/detail/memory_store.hpp>
#include <paddock/capabilities/detail/workspace_copy.hpp>
#include <paddock/sandbox/redactor.hpp>

namespace paddock::detail {

/// A sandbox's copy of a memory that is kept on the host. The sandbox never sees the host folder itself.
class MemoryCopy {
 public:
  explicit MemoryCopy(const MemoryStore& host)
      : host_(host),
        copy_(host.sandbox(), host.layout(), {}),
        index_(host.memory_path(MemoryStore::index_file)),
        base_(host.memory_path(".as-copied")) {}

  /// Brings the copy up to date, but for a MEMORY.md with edits that have not gone to the host.
  void refresh() const {
    const auto lock = copy_.lock_files();
    if (!copy_.stat(base_)) {
      if (!copy_.list(host_.layout().memories).empty()) {
        throw UserError(concat({"the workspace has a folder '", host_.layout().memories,
                                "' of its own, where the host's memory would go. Give Memory another layout"}));
      }
      copy_.write(base_, "");
      copy_.write(host_.memory_path(".gitignore"), "*\n");
    }
    copy_.sandbox().driver().write(searchable_files());
    if (copy_.stat(index_) && copy_.read(index_) != copy_.read(base_)) return;
    const std::string index = host_.read(index_);
    copy_.write(index_, index);
    copy_.write(base_, index);
  }

  /// Takes the agent's edits of MEMORY.md to the host.
  void send_edits() const {
    const auto lock = copy_.lock_files();
    if (!copy_.stat(base_) || !copy_.stat(index_)) return;
    const std::string base = copy_.read(base_);
    const std::string edited = copy_.read(index_);
    if (edited == base) return;
    host_.merge_index(base, Redactor(copy_.sandbox().manifest())(edited));
    copy_.write(base_, edited);
  }

  void remove() const {
    if (copy_.stat(base_)) remove_copy(copy_.sandbox(), host_.layout().memories);
  }

 private:
  [[nodiscard]] std::vector<NewEntry> searchable_files() const {
    const auto lock = host_.lock_files();
    std::vector<NewEntry> files;
    for (const auto* folder : {"rollout_summaries", "skills"}) add_tree(host_.memory_path(folder), files);
    return files;
  }

  void add_tree(const std::string& folder, std::vector<NewEntry>& files) const {
    for (const FileInfo& info : host_.list(folder)) {
      if (info.kind == FileKind::directory) add_tree(info.path, files);
      if (info.kind != FileKind::file) continue;
      std::string bytes = host_.read(info.path);
      files.push_back({.path = info.path, .mode = info.mode, .size = bytes.size()});
      files.back().content = [bytes = std::move(bytes)](const ByteSink& sink) { sink(bytes); };
    }
  }

  const MemoryStore& host_;
  MemoryStore copy_;
  std::string index_;
  std::string base_;  // MEMORY.md as it was copied, which tells the agent's edits from other runs'
};

}  // namespace paddock::detail
