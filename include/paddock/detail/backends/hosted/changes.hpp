#pragma once

#include <array>
#include <chrono>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/backends/hosted/listing.hpp>

// The calls that change a hosted sandbox's files. Each looks first, and then acts in one script.
namespace paddock::detail::hosted {

/// One call of `write`. Nothing is unpacked until all has arrived. What replaces an entry is unpacked under a draft
/// name and moved over it, and folders come last, in an archive of their own, since their modes may shut them.
class Upload {
 public:
  Upload(Shell& shell, std::span<const NewEntry> entries, const Status* empty_root)
      : shell_(shell), layout_(shell, script_files::paths_in(entries), empty_root) {
    for (const NewEntry& entry : entries) plan(entry);
  }

  void run(const std::string& path_to_blame) {
    std::string script = clearing_;
    if (!leaves_.empty()) {
      std::vector<std::string> names;
      names.reserve(leaves_.size());
      for (const Item& item : leaves_) names.push_back(item.header.name);
      script += concat({"undo() { ", printing(names), " | xargs -0 rm -f; }; trap undo EXIT\n", unpacking(leaves_),
                        moves_, "trap - EXIT\n"});
    }
    if (!folders_.empty()) script += unpacking(folders_);
    if (script.empty()) return;
    const auto reply = shell_.call(script, Shell::Effect::once);
    if (reply->status != 0) throw_tool_error("write", path_to_blame, reply->first_fault());
  }

 private:
  using Kind = NewEntry::Kind;

  struct Item {
    TarEntry header;
    const NewEntry* entry;
  };

  void note(const std::string& path, FileKind kind, std::uint32_t mode) {
    layout_.set({{.path = path, .kind = kind, .mode = mode, .mtime_ns = now_ns_}, true, true});
  }

  void plan(const NewEntry& entry) {
    for (const auto& folder : way_to(entry.path)) {
      if (layout_.find(folder) == nullptr) note(folder, FileKind::directory, 0755);
    }
    if (const int error = layout_.obstacle(entry.path)) throw_file_error("write", entry.path, error);
    const Status* old = layout_.find(entry.path);
    entry.kind == Kind::directory ? plan_folder(entry, old) : plan_leaf(entry, old);
  }

  void plan_folder(const NewEntry& entry, const Status* old) {
    const bool is_there = old != nullptr && old->kind == FileKind::directory;
    if (is_there && !entry.mode && !entry.mtime_ns) return;
    if (archived_.contains(entry.path)) throw_file_error("write", entry.path, EEXIST);
    if (old != nullptr && !is_there) clearing_ += concat({"rm -f", path_word(entry.path), "\n"});
    const std::uint32_t mode = entry.mode.value_or(is_there ? old->mode : 0755) & 07777U;
    if (is_there && (mode & ~old->mode & 0700U) != 0) clearing_ += concat({"chmod u+rwx", path_word(entry.path), "\n"});
    folders_.push_back({{.kind = TarEntry::Kind::directory,
                         .name = entry.path,
                         .mode = mode,
                         .mtime_ns = entry.mtime_ns.value_or(is_there ? old->mtime_ns : now_ns_)},
                        &entry});
    note(entry.path, FileKind::directory, mode);
  }

  void plan_leaf(const NewEntry& entry, const Status* old) {
    if (old != nullptr && old->kind == FileKind::directory) throw_file_error("write", entry.path, EISDIR);
    TarEntry header{.name = entry.path, .mtime_ns = entry.mtime_ns.value_or(now_ns_)};
    if (entry.kind == Kind::file) {
      header.mode = entry.mode.value_or(old != nullptr && old->kind == FileKind::file ? old->mode : 0644) & 01777U;
      header.size = entry.content ? entry.size : 0;
    } else if (entry.kind == Kind::symlink) {
      if (entry.target.empty() || entry.target.find('\0') != std::string::npos)
        throw_file_error("write", entry.path, EINVAL);
      header.kind = TarEntry::Kind::symlink;
      header.target = entry.target;
    } else {
      header.kind = TarEntry::Kind::hard_link;
      header.mode = layout_.require("link to", entry.target, FileKind::file).mode;
      const auto earlier = archived_.find(entry.target);
      header.target = earlier == archived_.end() ? entry.target : earlier->second;
    }
    if (old != nullptr) {
      header.name = join_path(parent_path(entry.path), ".paddock-" + random_hex(16));
      const std::string draft = path_word(header.name);
      const std::string place = path_word(entry.path);
      // `mv` refuses to move a file onto another name for itself.
      if (entry.kind == Kind::hard_link) moves_ += concat({"rm -f", place, "\n"});
      moves_ += concat({"mv -fT", draft, place, "\n"});
    }
    archived_[entry.path] = header.name;
    note(entry.path, entry.kind == Kind::symlink ? FileKind::symlink : FileKind::file, header.mode);
    leaves_.push_back({std::move(header), &entry});
  }

  std::string unpacking(std::span<const Item> items) {
    const std::string archive = shell_.stage([&](const ByteSink& sink) {
      TarWriter tar(sink, TarCompression::gzip);
      for (const Item& item : items) {
        try {
          tar.begin(item.header);
          if (item.header.kind != TarEntry::Kind::file || !item.entry->content) continue;
          std::uint64_t given = 0;
          item.entry->content([&](std::string_view bytes) {
            given += bytes.size();
            tar.write(bytes);
          });
          if (given != item.header.size) throw TarError("its size changed while it was being copied");
        } catch (const TarError& error) {
          throw_tool_error("write", item.entry->path, error.what());
        }
      }
      tar.finish();
    });
    // Without -P, tar would put off making some symlinks. The plan has checked every name.
    return archive + " | tar -xzpPf - --no-same-owner --delay-directory-restore --warning=none\n";
  }

  Shell& shell_;
  Layout layout_;
  const std::int64_t now_ns_ = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  std::map<std::string, std::string> archived_;  // the name under which each path is unpacked
  std::vector<Item> leaves_;
  std::vector<Item> folders_;
  std::string clearing_;
  std::string moves_;
};

inline bool remove_entry(Shell& shell, const std::string& path, bool recursive) {
  const Layout layout(shell, {&path, 1});
  const Status* entry = layout.look("remove", path);
  if (entry == nullptr) return false;
  const std::string place = path_word(path);
  std::string script = (entry->kind == FileKind::directory ? "rmdir" : "rm -f") + place;
  if (entry->kind == FileKind::directory && recursive) {
    script = concat({"rm -rf", place, " 2>/dev/null || { find", place,
                     R"( -type d ! -perm -700 -exec chmod u+rwx {} \; || :; rm -rf)", place, "; }"});
  }
  const auto reply = shell.call(script, Shell::Effect::once);
  if (reply->status != 0) throw_tool_error("remove", path, reply->first_fault());
  return true;
}

inline void rename_entry(Shell& shell, const std::string& from, const std::string& to) {
  const Layout layout(shell, std::array{from, to});
  const Status* moved = layout.look("move", from);
  if (moved == nullptr) throw_file_error("move", from, ENOENT);
  const std::string verb = concat({"move '", printable(abridge(from, 300)), "' to"});
  const Status* replaced = layout.look(verb, to);
  if (replaced != nullptr && replaced->device == moved->device && replaced->inode == moved->inode) return;
  const auto reply =
      shell.call(concat({"mkdir -p", path_word(parent_path(to)), "\nmv -fT", path_word(from), path_word(to)}),
                 Shell::Effect::once);
  if (reply->status != 0) throw_tool_error(verb, to, reply->first_fault());
}

}  // namespace paddock::detail::hosted
