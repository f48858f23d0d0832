#pragma once

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/remote/path_table.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/io/tar.hpp>

// Turns one call of `SessionDriver::write` into the entries of a tar archive. A file or link that replaces another is
// archived under a temporary name, and the backend moves it into place once the whole archive has been unpacked.
namespace paddock::detail::remote {

/// The paths of the entries, and the targets of their hard links.
inline std::vector<std::string> paths_in(std::span<const NewEntry> entries) {
  std::vector<std::string> paths;
  for (const NewEntry& entry : entries) {
    paths.push_back(entry.path);
    if (entry.kind == NewEntry::Kind::hard_link) paths.push_back(entry.target);
  }
  return paths;
}

inline std::string temporary_path_beside(std::string_view path) {
  return join_path(parent_path(path), temporary_name());
}

struct ArchiveItem {
  TarEntry header;
  const NewEntry* entry;  ///< For a missing parent, this is the entry that needs it.
  bool is_missing_parent = false;
  std::optional<FileKind> old_kind{};  ///< What the path holds before this item is written.
  std::uint32_t old_mode = 0;

  [[nodiscard]] bool is_folder() const { return header.kind == TarEntry::Kind::directory; }
};

class WritePlanner {
 public:
  struct Options {
    /// Gives the name in the archive for a driver's path, or a temporary name if `is_temporary`.
    std::function<std::string(const std::string& path, bool is_temporary)> archive_name;
    /// The owner of new entries.
    std::uint32_t user = 0;
    std::uint32_t group = 0;
  };

  /// `table` must cover `paths_in(entries)`. Throws for the first entry that cannot be written.
  static std::vector<ArchiveItem> plan(PathTable table, std::span<const NewEntry> entries, Options options) {
    WritePlanner planner(std::move(table), std::move(options));
    for (const NewEntry& entry : entries) planner.add_entry(entry);
    return std::move(planner.items_);
  }

 private:
  using Kind = TarEntry::Kind;

  WritePlanner(PathTable table, Options options) : table_(std::move(table)), options_(std::move(options)) {}

  void add_entry(const NewEntry& entry) {
    for (const auto& folder : parent_folders(entry.path)) {
      if (table_.find(folder) == nullptr) record(folder, {header_like(nullptr, Kind::directory), &entry, true});
    }
    if (const int error = table_.parent_error(entry.path)) throw_file_error("write", entry.path, error);
    const Status* old = table_.find(entry.path);
    const Status* old_folder = old != nullptr && old->kind == FileKind::directory ? old : nullptr;
    if (entry.kind != NewEntry::Kind::directory) {
      if (old_folder != nullptr) throw_file_error("write", entry.path, EISDIR);
      return record(entry.path, {file_or_link_header(entry, old), &entry});
    }
    if (old_folder != nullptr && !entry.mode && !entry.mtime_ns) return;
    // The temporary file of an earlier entry would be moved into the folder.
    if (temporary_names_.contains(entry.path)) throw_file_error("write", entry.path, EEXIST);
    TarEntry header = header_like(old_folder, Kind::directory);
    header.mode = entry.mode.value_or(header.mode) & 07777U;
    header.mtime_ns = entry.mtime_ns.value_or(header.mtime_ns);
    record(entry.path, {std::move(header), &entry});
  }

  /// A header with the mode, owner and time of `model`, or with those of a new entry if it is null.
  [[nodiscard]] TarEntry header_like(const Status* model, Kind kind) const {
    if (model != nullptr) return {kind, "", "", model->mode, model->user, model->group, model->mtime_ns};
    return {kind, "", "", kind == Kind::file ? 0644U : 0755U, options_.user, options_.group, now_.count()};
  }

  [[nodiscard]] TarEntry file_or_link_header(const NewEntry& entry, const Status* old) const {
    TarEntry header;
    if (entry.kind == NewEntry::Kind::hard_link) {
      // Docker gives the shared file the mode, owner and time of each of its names.
      header = header_like(&table_.require("link to", entry.target, FileKind::file), Kind::hard_link);
      const auto renamed = temporary_names_.find(entry.target);
      header.target = renamed == temporary_names_.end() ? options_.archive_name(entry.target, false) : renamed->second;
      return header;
    }
    if (entry.kind == NewEntry::Kind::symlink) {
      if (entry.target.empty() || entry.target.find('\0') != std::string::npos)
        throw_file_error("write", entry.path, EINVAL);
      header = header_like(nullptr, Kind::symlink);
      header.target = entry.target;
    } else {
      header = header_like(old != nullptr && old->kind == FileKind::file ? old : nullptr, Kind::file);
      header.mode = entry.mode.value_or(header.mode) & 01777U;
      header.size = entry.content ? entry.size : 0;
    }
    header.mtime_ns = entry.mtime_ns.value_or(now_.count());
    return header;
  }

  /// Names the item, and updates the table so that later entries see it.
  void record(const std::string& path, ArchiveItem item) {
    if (const Status* old = table_.find(path)) {
      item.old_kind = old->kind;
      item.old_mode = old->mode;
    }
    TarEntry& header = item.header;
    const bool is_temporary = item.old_kind && !item.is_folder();
    header.name = options_.archive_name(path, is_temporary);
    if (is_temporary) temporary_names_[path] = header.name;
    const FileKind kind = item.is_folder()               ? FileKind::directory
                          : header.kind == Kind::symlink ? FileKind::symlink
                                                         : FileKind::file;
    table_.set(
        {{.path = path, .kind = kind, .mode = header.mode, .mtime_ns = header.mtime_ns}, header.user, header.group});
    items_.push_back(std::move(item));
  }

  PathTable table_;
  Options options_;
  std::chrono::nanoseconds now_ = std::chrono::system_clock::now().time_since_epoch();
  std::map<std::string, std::string> temporary_names_;
  std::vector<ArchiveItem> items_;
};

inline void write_archive(std::span<const ArchiveItem> items, TarCompression compression, const ByteSink& sink) {
  TarWriter tar(sink, compression);
  for (const ArchiveItem& item : items) {
    try {
      tar.begin(item.header);
      if (item.header.kind != TarEntry::Kind::file || !item.entry->content) continue;
      constexpr const char* size_changed = "its size changed while it was being copied";
      std::uint64_t given = 0;
      item.entry->content([&](std::string_view bytes) {
        given += bytes.size();
        if (given > item.header.size) throw TarError(size_changed);
        tar.write(bytes);
      });
      if (given != item.header.size) throw TarError(size_changed);
    } catch (const TarError& error) {
      throw_tool_error("write", item.entry->path, error.what());
    }
  }
  tar.finish();
}

}  // namespace paddock::detail::remote
