#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/accounts.hpp>
#include <paddock/detail/backends/docker/file_view.hpp>
#include <paddock/detail/io/tar.hpp>

// The calls that change a sandbox's files. Each looks first and then acts, so nothing else may change them meanwhile.
namespace paddock::detail::docker {

/// One call of `write`, as one archive. What replaces an entry arrives under a draft name, and is then moved over it.
class Upload {
 public:
  /// `bound_files` are mounted one by one, so they can only be rewritten in place.
  Upload(FileView& files, std::span<const NewEntry> entries, Owner owner, std::span<const std::string> bound_files = {})
      : files_(files),
        owner_(owner),
        bound_files_(bound_files),
        layout_(files.shells(), script_files::paths_in(entries)) {
    std::vector<std::string> existing;
    for (auto& path : script_files::paths_in(entries)) {
      if (layout_[path] == Found::file || layout_[path] == Found::folder) existing.push_back(std::move(path));
    }
    for (Status& status : files.stat_all(existing)) known_[status.path] = header_of(status);
    for (const NewEntry& entry : entries) plan(entry);
  }

  void run() {
    try {
      send(items_);
      for (const std::string& script : commits_) {
        const auto outcome = files_.shells().run(script);
        if (!outcome.ok) throw_tool_error("write", items_.back().entry->path, outcome.output);
      }
    } catch (...) {
      ignoring_errors([&] {
        for (const std::string& script : undoings_) files_.shells().run(script);
      });
      throw;
    }
    // Moving the drafts has changed their folders' times.
    std::erase_if(items_,
                  [](const Item& item) { return item.header.kind != Packed::directory || !item.entry->mtime_ns; });
    if (!commits_.empty()) send(items_);
  }

 private:
  using Kind = NewEntry::Kind;
  using Found = Layout::Kind;
  using Header = TarEntry;
  using Packed = TarEntry::Kind;

  struct Item {
    Header header;
    const NewEntry* entry;  ///< For a missing parent, the entry that needs it.
  };

  static std::string archived(std::string_view path) { return viewed(path).substr(1); }

  static Header header_of(const Status& status) {
    return {.kind = status.kind == FileKind::file ? Packed::file : Packed::directory,
            .name = archived(status.path),
            .mode = status.mode,
            .user = status.user,
            .group = status.group,
            .mtime_ns = status.mtime_ns};
  }

  static void append(std::vector<std::string>& scripts, std::string_view start, std::string_view more) {
    if (scripts.empty() || scripts.back().size() > 64 * limits::kib) scripts.emplace_back(start);
    scripts.back() += more;
  }

  [[nodiscard]] Header fresh(const std::string& path, Kind kind) const {
    return {.kind = kind == Kind::directory ? Packed::directory
                    : kind == Kind::symlink ? Packed::symlink
                                            : Packed::file,
            .name = archived(path),
            .mode = kind == Kind::file ? 0644U : 0755U,
            .user = owner_.user,
            .group = owner_.group,
            .mtime_ns = now_.count()};
  }

  void add(const std::string& path, const Header& header, const NewEntry& entry) {
    layout_[path] = header.kind == Packed::directory ? Found::folder
                    : header.kind == Packed::symlink ? Found::link
                                                     : Found::file;
    known_[path] = header;
    items_.push_back({header, &entry});
  }

  void plan(const NewEntry& entry) {
    const std::string& path = entry.path;
    for (const auto& folder : way_to(path)) {
      if (layout_[folder] == Found::none) add(folder, fresh(folder, Kind::directory), entry);
      if (layout_[folder] != Found::folder) throw_file_error("write", path, layout_.obstacle(path));
    }
    const Found found = layout_[path];
    if (entry.kind == Kind::directory) return plan_folder(entry, found);
    if (found == Found::folder) throw_file_error("write", path, EISDIR);

    Header header = header_for(entry, found);
    if (std::ranges::find(bound_files_, path) != bound_files_.end()) {
      if (entry.kind != Kind::file) throw_file_error("replace", path, EBUSY);
      header.name = concat({private_view.substr(1), "/", draft_name()});
      append(commits_, "set -e", concat({"\ncat /", header.name, " >", word(viewed(path)), "; rm /", header.name}));
    } else if (found != Found::none) {
      header.name = concat({parent_path(header.name), "/", draft_name()});
      // `mv` would follow a link to a folder, and refuses to move a file onto another name for itself.
      const bool clears = found == Found::link || entry.kind == Kind::hard_link;
      const std::string place = word(viewed(path));
      append(commits_, "set -e", concat({clears ? "\nrm -f" + place : "", "\nmv -f", word('/' + header.name), place}));
    }
    append(undoings_, "rm -f", word('/' + header.name));
    add(path, header, entry);
  }

  void plan_folder(const NewEntry& entry, Found found) {
    if (found == Found::folder && !entry.mode && !entry.mtime_ns) return;
    const auto known = known_.find(entry.path);
    // The draft of an earlier entry would be moved into the folder.
    if (known != known_.end() && known->second.name != archived(entry.path))
      throw_file_error("write", entry.path, EEXIST);
    Header header = found == Found::folder ? known->second : fresh(entry.path, Kind::directory);
    header.mode = entry.mode.value_or(header.mode) & ALLPERMS;
    header.mtime_ns = entry.mtime_ns.value_or(header.mtime_ns);
    add(entry.path, header, entry);
  }

  Header header_for(const NewEntry& entry, Found found) {
    Header header = fresh(entry.path, entry.kind);
    if (entry.kind == Kind::hard_link) {
      if (const int error = layout_.fault(entry.target, Found::file)) throw_file_error("link to", entry.target, error);
      // The engine gives the shared file the mode, owner and time of each of its names.
      Header link = known_.at(entry.target);
      link.kind = Packed::hard_link;
      link.target = std::exchange(link.name, header.name);
      link.size = 0;
      return link;
    }
    if (entry.kind == Kind::symlink) {
      if (entry.target.empty() || entry.target.find('\0') != std::string::npos)
        throw_file_error("write", entry.path, EINVAL);
      header.target = entry.target;
    } else {
      if (found == Found::file) {
        const Header& old = known_.at(entry.path);
        std::tie(header.mode, header.user, header.group) = std::tie(old.mode, old.user, old.group);
      }
      header.mode = entry.mode.value_or(header.mode) & (ACCESSPERMS | S_ISVTX);
      header.size = entry.content ? entry.size : 0;
    }
    header.mtime_ns = entry.mtime_ns.value_or(header.mtime_ns);
    return header;
  }

  static std::string draft_name() { return ".paddock-" + random_hex(16); }

  static void pack(std::span<const Item> items, const ByteSink& sink) {
    TarWriter tar(sink);
    for (const auto& [header, entry] : items) {
      tar.begin(header);
      if (header.kind != Packed::file || !entry->content) continue;
      std::uint64_t given = 0;
      entry->content([&](std::string_view bytes) {
        given += bytes.size();
        if (given <= header.size) tar.write(bytes);
      });
      if (given != header.size) throw_tool_error("write", entry->path, "its size changed while it was being copied");
    }
    tar.finish();
  }

  void send(std::span<const Item> items) {
    if (items.empty()) return;
    // After a fault in a source, the request still ends properly, so that the engine is done before the undoing.
    std::exception_ptr failure;
    const auto source = [&](const ByteSink& sink) {
      bool sending = false;
      try {
        pack(items, [&](std::string_view bytes) {
          sending = true;
          sink(bytes);
          sending = false;
        });
      } catch (...) {
        if (sending) throw;
        failure = std::current_exception();
      }
    };
    const Container& container = files_.container();
    const HttpResponse response = container.engine().send({.method = "PUT",
                                                           .path = container.path("/archive?path=/"),
                                                           .headers = {{"Content-Type", "application/x-tar"}},
                                                           .body_source = source});
    if (failure) std::rethrow_exception(failure);
    if (response.status == not_found) throw ContainerGoneError();
    if (!response.ok()) throw_tool_error("write", items.back().entry->path, Engine::reason(response));
  }

  FileView& files_;
  const Owner owner_;
  const std::span<const std::string> bound_files_;
  const std::chrono::nanoseconds now_ = std::chrono::system_clock::now().time_since_epoch();
  Layout layout_;
  std::map<std::string, Header> known_;
  std::vector<Item> items_;
  std::vector<std::string> commits_;
  std::vector<std::string> undoings_;
};

inline bool remove_entry(FileView& files, const std::string& path, bool recursive) {
  Layout layout(files.shells(), {&path, 1});
  if (layout.obstacle(path) == ELOOP) throw_file_error("remove", path, ELOOP);
  if (layout[path] == Layout::Kind::none) return false;
  const bool only_if_empty = layout[path] == Layout::Kind::folder && !recursive;
  const auto outcome = files.shells().run((only_if_empty ? "rmdir" : "rm -rf") + word(viewed(path)));
  if (!outcome.ok) throw_tool_error("remove", path, outcome.output);
  return true;
}

inline void rename_entry(FileView& files, const std::string& from, const std::string& to, Owner owner) {
  using Found = Layout::Kind;
  Layout layout(files.shells(), std::array{from, to});
  const std::string verb = concat({"move '", printable(from), "' to"});
  if (layout[from] == Found::none) throw_file_error("move", from, layout.obstacle(from) == ELOOP ? ELOOP : ENOENT);
  if (from == to) return;
  if (is_within(to, from)) throw_file_error(verb, to, EINVAL);
  if (layout[to] != Found::none && (layout[from] == Found::folder) != (layout[to] == Found::folder)) {
    throw_file_error(verb, to, layout[to] == Found::folder ? EISDIR : ENOTDIR);
  }
  if (const int error = layout.obstacle(to); error == ENOENT) {
    const NewEntry parent{.path = std::string(parent_path(to)), .kind = NewEntry::Kind::directory};
    Upload(files, {&parent, 1}, owner).run();
  } else if (error != 0) {
    throw_file_error(verb, to, error);
  }
  // `mv` would put the entry inside a folder, or a link to one.
  const std::string place = word(viewed(to));
  const std::string clear = layout[to] == Found::folder ? "rmdir" + place
                            : layout[to] == Found::link ? "rm" + place
                                                        : ":";
  const auto outcome = files.shells().run(concat({clear, " && mv -f", word(viewed(from)), place}));
  if (!outcome.ok) throw_tool_error(verb, to, outcome.output);
}

}  // namespace paddock::detail::docker
