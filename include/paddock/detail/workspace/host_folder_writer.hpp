#pragma once

#include <paddock/detail/workspace/host_folder.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_entry.hpp>

namespace paddock::detail {

/// One call of `write`.
class HostFolder::Writer {
 public:
  explicit Writer(const HostFolder& host) : host_(host) {
    const auto status = os::user_id() == 0 ? os::status(host.root_) : std::nullopt;
    if (status && status->user != 0) owner_ = {status->user, status->group};
  }

  void add(const NewEntry& entry) {
    path_ = &entry.path;
    if (entry.kind == NewEntry::Kind::directory) return add_folder(entry);
    if (entry.path == host_.at_) fail(EISDIR);
    const Fd& folder = parent(entry.path);
    const char* name = host_.leaf(entry.path);
    if (make(entry, folder, name, entry.mode)) return;

    FileInfo old;
    const bool exists = describe_host_entry(folder, name, old);
    if (exists && old.kind == FileKind::directory) fail(EISDIR);
    const std::string draft = ".paddock-" + random_hex(16);
    const bool inherits = !entry.mode && exists && old.kind == FileKind::file;
    require(make(entry, folder, draft.c_str(), inherits ? old.mode : entry.mode));
    const int error = os::rename({folder, draft}, {folder, name}) ? 0 : errno;
    // Renaming one hard link onto another of the same file leaves both.
    if (error != 0 || entry.kind == NewEntry::Kind::hard_link) os::unlink({folder, draft});
    if (error != 0) fail(error);
  }

  /// Inner folders go first, since a mode may shut the way to them.
  void finish() {
    std::ranges::sort(folders_, {}, [](const NewEntry* entry) {
      return std::pair(entry->path == "." ? 0 : -std::ssize(entry->path), entry);
    });
    for (const NewEntry* entry : folders_) {
      path_ = &entry->path;
      const Fd folder = host_.open(entry->path, Open::path | Open::directory);
      require(static_cast<bool>(folder));
      const std::string self = folder.proc_path();
      if (entry->mode) require(os::set_mode(self, *entry->mode & perms::all));
      if (entry->mtime_ns) require(os::set_mtime(self, *entry->mtime_ns));
    }
  }

  /// The folder that holds `path`, made if need be.
  const Fd& parent(const std::string& path) {
    path_ = &path;
    if (const auto wanted = host_parent(path); !parent_ || wanted != parent_path_) {
      parent_ = open_or_make(wanted);
      parent_path_ = wanted;
    }
    return parent_;
  }

 private:
  [[noreturn]] void fail(int error) const { throw_file_error("write", *path_, error); }

  void require(bool succeeded) const {
    if (!succeeded) fail(errno);
  }

  void set_owner(const Fd& folder, const char* name) const {
    if (!owner_) return;
    const auto [user, group] = *owner_;
    // Root cannot do this on every file system, and the entry is of use all the same.
    if (!os::set_link_owner({folder, name}, user, group)) require(errno == EPERM);
  }

  [[nodiscard]] bool make_folder(const Fd& folder, const char* name) const {
    if (os::make_folder({folder, name}, 0755)) {
      set_owner(folder, name);
      return true;
    }
    require(errno == EEXIST);
    return false;
  }

  [[nodiscard]] Fd open_or_make(std::string_view path) const {
    Fd folder = host_.open(path, Open::path | Open::directory);
    if (!folder && errno == ENOENT && path != host_.at_) {
      const Fd outer = open_or_make(host_parent(path));
      const std::string name(base_name(path));
      (void)make_folder(outer, name.c_str());
      folder = open_beneath(outer, name.c_str(), Open::path | Open::directory);
    }
    require(static_cast<bool>(folder));
    return folder;
  }

  void add_folder(const NewEntry& entry) {
    if (entry.mode || entry.mtime_ns) folders_.push_back(&entry);
    const Fd& folder = entry.path == host_.at_ ? host_.root_ : parent(entry.path);
    const char* name = host_.leaf(entry.path);
    if (entry.path != host_.at_ && make_folder(folder, name)) return;

    const Fd existing = host_.open(entry.path, Open::path | Open::no_follow);
    FileInfo old;
    require(existing && describe_host_entry(existing, "", old));
    if (old.kind != FileKind::directory) {
      require(os::unlink({folder, name}));
      (void)make_folder(folder, name);
    } else if (entry.mode && (old.mode & perms::owner_all) != perms::owner_all) {
      require(os::set_mode(existing.proc_path(), old.mode | perms::owner_all));  // until `finish`
    }
  }

  /// Returns false if the name is taken.
  bool make(const NewEntry& entry, const Fd& folder, const char* name, std::optional<std::uint32_t> mode) const {
    const bool made = entry.kind == NewEntry::Kind::file      ? make_file(entry, folder, name, mode.value_or(0644))
                      : entry.kind == NewEntry::Kind::symlink ? make_symlink(entry, folder, name)
                                                              : make_hard_link(entry, folder, name);
    require(made || errno == EEXIST);
    return made;
  }

  bool make_file(const NewEntry& entry, const Fd& folder, const char* name, std::uint32_t mode) const {
    const Fd file = os::open({folder, name}, Open::write | Open::create | Open::exclusive);
    if (!file) return false;
    try {
      SparseWriter writer(file);
      if (entry.content) entry.content([&](std::string_view bytes) { require(writer.write(bytes)); });
      require(writer.finish());
      set_owner(file, "");
      require(os::set_mode(file, mode & (perms::access | perms::sticky)));
      if (entry.mtime_ns) require(os::set_mtime(file, *entry.mtime_ns));
    } catch (...) {
      os::unlink({folder, name});
      throw;
    }
    return true;
  }

  bool make_symlink(const NewEntry& entry, const Fd& folder, const char* name) const {
    if (entry.target.empty() || entry.target.find('\0') != std::string::npos) fail(EINVAL);
    if (!os::make_symlink(entry.target.c_str(), {folder, name})) return false;
    set_owner(folder, name);
    return !entry.mtime_ns || os::set_link_mtime({folder, name}, *entry.mtime_ns);
  }

  bool make_hard_link(const NewEntry& entry, const Fd& folder, const char* name) const {
    const Fd from = host_.open_parent(entry.target);
    return from && os::make_hard_link({from, host_.leaf(entry.target)}, {folder, name});
  }

  const HostFolder& host_;
  const std::string* path_ = nullptr;  // for errors
  std::optional<std::pair<std::uint32_t, std::uint32_t>> owner_;
  Fd parent_;
  std::string parent_path_;
  std::vector<const NewEntry*> folders_;
};

}  // namespace paddock::detail
