#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/credentials/credential_names.hpp>
#include <paddock/detail/workspace/outside_files.hpp>
#include <paddock/detail/workspace/snapshot_reader.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/sandbox/path.hpp>
#include <paddock/sandbox/snapshots.hpp>

// Carries a run's home folders and /tmp over a restart of its sandbox, and describes what cannot be carried.
// In both calls, `store` is null for a run without snapshots. Its home folders then last only as its sandbox does.

namespace paddock::detail {

/// A top-level entry of a home folder or of /tmp, with everything beneath it. The size limit keeps or drops it as a
/// whole, since half of an installed tool is worse than none.
struct OutsideUnit {
  std::string name{};
  std::vector<FileInfo> entries{};
  std::uint64_t bytes = 0;
  std::string fault{};  ///< Why it cannot be kept.
};

inline constexpr std::string_view outside_too_large = "too large";
inline constexpr std::string_view outside_cache = "a cache";
inline constexpr std::string_view outside_unreadable = "unreadable";

/// Lists one such folder, with bounded work however much it holds.
class OutsideScan {
 public:
  /// The units in `known_too_large` are not looked into.
  OutsideScan(const OutsideFolder& folder, const std::vector<std::string>& mounts,
              const std::set<std::string>& known_too_large)
      : folder_(folder), known_too_large_(known_too_large) {
    for (const std::string& mount : mounts) {
      if (is_within(folder.path, mount)) mounts_.add(".");
      if (is_within(mount, folder.path)) mounts_.add(std::string(relative_path(mount, folder.path)));
    }
  }

  /// The smallest first. The unit "." stands for those that were not even listed.
  std::vector<OutsideUnit> units() {
    std::vector<OutsideUnit> found;
    if (mounts_.hold(".")) return found;
    for (const auto& name : folder_.too_large) found.push_back({.name = name, .fault = std::string(outside_too_large)});
    for (const auto& name : folder_.caches) found.push_back({.name = name, .fault = std::string(outside_cache)});
    std::vector<FileInfo> tops;
    OutsideUnit rest{.name = "."};
    walk(rest, [&](const FileInfo& info) {
      tops.push_back(info);
      return false;
    });
    if (!rest.fault.empty()) found.push_back(std::move(rest));
    // Files come first, since they cannot use up the visits.
    std::ranges::sort(tops, {}, [](const FileInfo& top) { return std::tie(top.kind, top.path); });
    if (!tops.empty()) device_ = folder_.files.stat(".").value_or(FileInfo()).device;
    for (const FileInfo& top : tops) {
      OutsideUnit unit = list(top);
      if (!unit.fault.empty() ||
          !std::ranges::all_of(unit.entries, [&](const auto& entry) { return leads_to_mount(entry); })) {
        found.push_back(std::move(unit));
      }
    }
    std::ranges::sort(found, {}, [](const OutsideUnit& unit) { return std::tie(unit.bytes, unit.name); });
    return found;
  }

  /// Whether a path of the folder is in a mount, or is a folder that leads to one.
  [[nodiscard]] bool overlaps_mount(std::string_view path) const { return mounts_.hold(path) || mounts_.lie_in(path); }

 private:
  struct TooLarge {};

  [[nodiscard]] bool leads_to_mount(const FileInfo& info) const {
    return info.kind == FileKind::directory && mounts_.lie_in(info.path);
  }

  void walk(OutsideUnit& unit, const SessionDriver::Visitor& visit) {
    std::size_t visits = 0;
    try {
      folder_.files.walk(unit.name, [&](const FileInfo& info) {
        if (++visits > limits::outside_entries || ++all_visits_ > 4 * limits::outside_entries) throw TooLarge();
        return visit(info);
      });
    } catch (const TooLarge&) {
      unit.fault = outside_too_large;
    } catch (const SandboxError&) {
      unit.fault = outside_unreadable;
    }
  }

  OutsideUnit list(const FileInfo& top) {
    OutsideUnit unit{.name = top.path};
    const auto add = [&](const FileInfo& info) {
      // A socket or a FIFO is of no use without its process.
      const bool is_mount = mounts_.hold(info.path) || (info.kind == FileKind::directory && info.device != device_);
      if (is_mount || info.kind == FileKind::other) return false;
      if (info.kind == FileKind::file) unit.bytes += std::min<std::uint64_t>(info.size, limits::outside_bytes + 1);
      if (info.unlistable || path_fault(info.path) != PathFault::none) unit.fault = outside_unreadable;
      if (unit.bytes > limits::outside_bytes) unit.fault = outside_too_large;
      unit.entries.push_back(info);
      return unit.fault.empty();
    };
    if (known_too_large_.contains(join_path(folder_.path, top.path))) {
      unit.fault = outside_too_large;
    } else if (folder_.is_home && std::ranges::count(home_caches, top.path) != 0) {
      if (!overlaps_mount(top.path)) unit.fault = outside_cache;
    } else if (add(top) && top.kind == FileKind::directory) {
      walk(unit, add);
    }
    return unit;
  }

  const OutsideFolder& folder_;
  const std::set<std::string>& known_too_large_;
  Subtrees mounts_;
  std::uint64_t device_ = 0;
  std::size_t all_visits_ = 0;
};

struct SavedOutside {
  std::optional<OutsideState> outside{};
  SnapshotStore::Hold pin{};
};

struct OutsideSaveOptions {
  bool is_last = false;       ///< The run is about to stop, so slower methods are worthwhile.
  bool ran_commands = false;  ///< Since the sandbox last started.
};

namespace outside {

inline constexpr std::string_view everything = "what commands wrote to the home folder and /tmp";
inline constexpr std::size_t name_bytes = 200;

/// What is known of a sandbox since it last started. The lease's lock on the sandbox covers it.
struct Cache {
  struct File {
    std::int64_t ctime_ns = 0;
    std::uint64_t inode = 0;
    TreeEntry entry{};
    bool holds_secret = false;
  };

  bool is_taken_up = false;
  std::map<std::string, File> files;  ///< Those whose change time is old enough to show any later write.
  std::set<std::string> too_large;
  std::string saved_id;
  SnapshotStore::Hold pin;
};

/// In a snapshot, a folder is `home-USER` or `tmp-USER`.
inline std::string stored_name(const OutsideFolder& folder) {
  return concat({folder.is_home ? "home-" : "tmp-", folder.user});
}

inline std::filesystem::path private_store(const Session& session) {
  return session.driver().identity().private_folder / "outside";
}

inline Snapshots open_private_store(const Session& session) {
  return Snapshots(std::make_shared<FolderStore>(private_store(session), FolderStore::Sync::never));
}

/// Absolute paths. A toolchain's may start at any user's home folder.
inline std::vector<std::string> mounts_of(const Session& session, std::string_view home = {}) {
  std::vector<std::string> mounts{session.root()};
  for (const auto& grant : session.manifest().grants) mounts.push_back(grant.path);
  for (const auto& folder : session.driver().identity().host_paths) mounts.push_back(folder.host);
  for (const auto& tool : session.manifest().toolchains.paths) {
    if (tool.path.is_absolute() || !home.empty()) mounts.push_back((home / tool.path).lexically_normal());
  }
  return mounts;
}

inline std::vector<std::string> mounts_in(const Session& session, const OutsideFolder& folder) {
  return mounts_of(session, folder.is_home ? folder.path : "");
}

/// Whether a file of a home folder is one in which a tool keeps a credential, whose value the harness may not know.
/// Deeper ones belong to installed packages, which publish keys for their own tests.
inline bool is_login(std::string_view path, std::string_view content) {
  return std::ranges::count(path, '/') <= 2 && holds_credential(credential_name(path), content);
}

/// Saves all of a sandbox's outside folders. It touches the store only if there is a file to keep.
class Saver {
 public:
  Saver(const Session& session, const Snapshots* store, Cache& cache)
      : session_(session), store_(store), cache_(cache), known_(std::exchange(cache.files, {})) {}

  void add(const OutsideFolder& folder) {
    const std::string top = stored_name(folder);
    const std::size_t before = tree_.size();
    for (OutsideUnit& unit : OutsideScan(folder, mounts_in(session_, folder), cache_.too_large).units()) {
      if (unit.fault.empty() && (bytes_ + unit.bytes > limits::outside_bytes ||
                                 tree_.size() + unit.entries.size() > limits::outside_entries)) {
        unit.fault = outside_too_large;
      }
      if (unit.fault == outside_too_large && unit.name != ".")
        cache_.too_large.insert(join_path(folder.path, unit.name));
      if (!unit.fault.empty()) {
        leave_out(folder, unit.name, unit.fault);
        continue;
      }
      bytes_ += unit.bytes;
      for (const FileInfo& info : unit.entries) add_entry(folder, top, info);
    }
    if (tree_.size() > before) tree_.push_back({.path = top, .kind = FileKind::directory, .mode = 0700});
  }

  /// Stores the tree, unless it is empty or stored already.
  SavedOutside finish() {
    if (tree_.empty()) return {std::move(outside_)};
    std::ranges::sort(tree_, PathOrder{}, &TreeEntry::path);
    const auto repeats = std::ranges::unique(tree_, {}, &TreeEntry::path);  // a folder that changed while it was listed
    tree_.erase(repeats.begin(), repeats.end());
    const SnapshotRecord record = store_snapshot(tree_, {}, {}, writer());
    Repository& repository = repository_in(*snapshots_);
    outside_.snapshot = repository.id_of(record);
    if (outside_.snapshot != cache_.saved_id) {
      repository.save(record);
      cache_.pin = repository.store().pin(outside_.snapshot);
      cache_.saved_id = outside_.snapshot;
    }
    return {std::move(outside_), cache_.pin};
  }

  /// On one line, without secrets.
  std::string shown(const std::string& text) {
    std::string line = printable(utf8_head(to_utf8(masker()(text)), name_bytes));
    std::ranges::replace(line, '\n', ' ');
    return line;
  }

 private:
  const Masker& masker() {
    if (!mask_) mask_ = whole_masker(session_.manifest());
    return *mask_;
  }

  bool holds_secret(std::string_view text) { return masker().finds(text); }

  ObjectWriter& writer() {
    if (writer_) return *writer_;
    snapshots_ = store_ != nullptr ? *store_ : open_private_store(session_);
    use_ = repository_in(*snapshots_).use(Repository::Purpose::write, {});
    return writer_.emplace(repository_in(*snapshots_).objects());
  }

  void leave_out(const OutsideFolder& folder, const std::string& path, std::string_view reason) {
    if (folder.is_home && reason != outside_cache) outside_.whole = false;
    auto& lost = folder.is_home ? outside_.lost_with_sandbox : outside_.lost_on_stop;
    if (lost.size() == limits::outside_names) lost.emplace_back("and more");
    if (lost.size() > limits::outside_names) return;
    const std::string_view place = folder.is_home ? "~" : "/tmp";
    const std::string name = path == "." ? concat({"part of ", place}) : shown(concat({place, "/", path}));
    lost.push_back(concat({name, " (", reason, ")"}));
  }

  /// Throws SandboxError if the file cannot be read.
  Cache::File read(const OutsideFolder& folder, const FileInfo& listed) {
    Cache::File file{listed.ctime_ns, listed.inode, to_tree_entry(listed)};
    std::string bytes;
    folder.files.read({&listed.path, 1}, [&](std::size_t, const FileInfo& info, const ByteSource& content) {
      if (info.size > limits::outside_bytes) throw SandboxError("it has grown");
      content([&](std::string_view piece) { bytes += piece; });
    });
    file.holds_secret =
        holds_secret(bytes) || holds_secret(listed.path) || (folder.is_home && is_login(listed.path, bytes));
    if (file.holds_secret) return file;
    const ObjectSink sink = writer().sink();
    PartHasher hasher(sink);
    hasher.update(std::string_view(bytes).substr(0, listed.size));  // anything that it has grown by was not counted
    hasher.finish(file.entry);
    return file;
  }

  [[nodiscard]] bool is_current(const Cache::File& file, const FileInfo& info) {
    return file.ctime_ns == info.ctime_ns && file.inode == info.inode && file.entry.size == info.size &&
           std::ranges::all_of(file.entry.parts, [&](const Digest& part) { return writer().has(part); });
  }

  void add_entry(const OutsideFolder& folder, const std::string& top, const FileInfo& info) {
    constexpr std::string_view secret = "it holds a secret";
    const std::string path = join_path(top, info.path);
    if (dropped_.hold(path)) return;
    if (info.kind != FileKind::file) {
      if (holds_secret(concat({info.path, "\n", info.target}))) {
        dropped_.add(path);
        return leave_out(folder, info.path, secret);
      }
      tree_.emplace_back(to_tree_entry(info)).path = path;
      return;
    }
    Cache::File file;
    try {
      const auto known = known_.find(path);
      file = known != known_.end() && is_current(known->second, info) ? known->second : read(folder, info);
    } catch (const FileNotFoundError&) {
      return;
    } catch (const SandboxError&) {
      return leave_out(folder, info.path, outside_unreadable);
    }
    if (info.ctime_ns < settled_before_ns_) cache_.files.emplace(path, file);
    if (file.holds_secret) return leave_out(folder, info.path, secret);
    tree_.emplace_back(std::move(file.entry)).path = path;
  }

  const Session& session_;
  const Snapshots* store_;
  Cache& cache_;
  const std::map<std::string, Cache::File> known_;
  // Two seconds is the coarsest tick that a file system's clock has.
  const std::int64_t settled_before_ns_ =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch() - Duration(2025)).count();

  std::shared_ptr<const Masker> mask_;
  std::optional<Snapshots> snapshots_;
  Repository::Use use_;
  std::optional<ObjectWriter> writer_;

  Tree tree_;
  Subtrees dropped_;
  std::uint64_t bytes_ = 0;
  OutsideState outside_;
};

/// `tree` is untrusted: nothing is written through a link, or into a mount.
inline void write_folder(const Session& session, const OutsideFolder& folder, Tree tree, const Contents& contents,
                         const std::stop_token& stop) {
  const std::set<std::string> none;
  const OutsideScan scan(folder, mounts_in(session, folder), none);
  std::erase_if(tree, [&](const TreeEntry& entry) { return scan.overlaps_mount(entry.path) || entry.is_hard_link(); });
  const auto stream = [&](std::size_t index, const ByteSink& sink) { stream_file(tree[index], contents, sink); };
  write_tree({[&](std::span<const NewEntry> entries) { folder.files.write(entries); }, folder.path}, tree, stream,
             Progress::Step::restoring, {.stop = stop});
  if (!folder.owner) return;
  for (const TreeEntry& entry : tree) {
    const Fd made = folder.files.open(entry.path, Open::path | Open::no_follow);
    if (!made || !os::set_owner(made, *folder.owner, *folder.owner)) throw_file_error("hand over", entry.path, errno);
  }
}

inline void put_back(const Session& session, const Snapshots* store, const std::string& id, bool with_homes,
                     const std::stop_token& stop) {
  auto* files = dynamic_cast<OutsideFiles*>(&session.driver());
  if (files == nullptr) throw SandboxError("this backend cannot write outside its workspace");
  std::error_code missing;
  const bool is_private =
      store == nullptr || std::filesystem::exists(private_store(session) / ("snapshot-" + id), missing);
  const Snapshots snapshots = is_private ? open_private_store(session) : *store;
  const SnapshotReader reader(repository_in(snapshots), stop);
  const LoadedSnapshot snapshot = reader.load(id);
  std::map<std::string, Tree> folders;
  std::uint64_t bytes = 0;
  for (TreeEntry entry : snapshot.tree) {
    const auto slash = entry.path.find('/');
    if (slash == std::string::npos) continue;
    bytes += entry.size;
    Tree& tree = folders[entry.path.substr(0, slash)];
    entry.path.erase(0, slash + 1);
    tree.push_back(std::move(entry));
  }
  if (bytes > limits::outside_bytes) throw DamagedStoreError("the snapshot of the home folder and /tmp is too large");
  for (const auto& folder : folders) {
    const std::string& name = folder.first;
    const bool is_home = name.starts_with("home-");
    if (is_home ? !with_homes : !name.starts_with("tmp-")) continue;
    files->write_outside(name.substr(name.find('-') + 1), is_home, [&](const OutsideFolder& place) {
      write_folder(session, place, folder.second, reader.contents, stop);
    });
  }
}

inline std::string describe_restart(const OutsideState& outside, bool is_new) {
  std::vector<std::string> lost = outside.lost_on_stop;
  if (is_new) lost.insert(lost.end(), outside.lost_with_sandbox.begin(), outside.lost_with_sandbox.end());
  std::string text;
  if (!outside.running.empty()) {
    text += "\nThese processes are no longer running. Start again any that you need:";
    for (const std::string& line : outside.running) text += concat({"\n- ", line});
  } else if (!outside.knows_processes) {
    text += "\nAny server or other process that you left running has ended. Start again any that you need.";
  }
  if (!lost.empty()) text += "\nOutside the workspace, this was not kept:";
  for (const std::string& line : lost) text += concat({"\n- ", line});
  if (text.empty()) return text;
  return concat({"[The sandbox has restarted since your last command. The workspace is kept",
                 lost.empty() ? ", as are your files in the home folder and /tmp." : ".", text, "]"});
}

}  // namespace outside

/// Stores what has changed since `before`. What cannot be stored is named in the result; only a failure of the store
/// is thrown.
inline SavedOutside save_outside(const Session& session, const Snapshots* store,
                                 const std::optional<OutsideState>& before, OutsideSaveOptions options) {
  auto* files = dynamic_cast<OutsideFiles*>(&session.driver());
  const bool is_quick = files != nullptr && files->reads_outside_quickly();
  if (!is_quick && !options.ran_commands) return {before};

  const auto cache = session.local<outside::Cache>();
  if (options.is_last) cache->too_large.clear();
  outside::Saver saver(session, store, *cache);
  SavedOutside saved;  // if it stays empty, the model is told that nothing was kept
  try {
    if (is_quick || (files != nullptr && options.is_last)) {
      files->read_outside({store != nullptr, outside::mounts_of(session), limits::outside_bytes},
                          [&](const OutsideFolder& folder) { saver.add(folder); });
      saved = saver.finish();
    }
  } catch (const SandboxError&) {
    saved = {};
  } catch (const StoreError&) {
    if (store != nullptr) throw;  // a run without one does not fail for the sake of a follow-up
  }
  if (!saved.outside) {
    saved.outside = OutsideState{.snapshot = before ? before->snapshot : "", .whole = false};
    // Where the backend cannot reach those folders, they last as long as its sandbox.
    (files != nullptr ? saved.outside->lost_on_stop : saved.outside->lost_with_sandbox)
        .emplace_back(
            concat({outside::everything, saved.outside->snapshot.empty() ? "" : " since the run last stopped"}));
  }
  const auto running =
      files != nullptr ? files->running_commands(limits::outside_names, options.is_last) : std::nullopt;
  const bool had_none = !before || (before->knows_processes && before->running.empty());
  saved.outside->knows_processes = running.has_value() || (had_none && !options.ran_commands);
  for (const std::string& line : running.value_or(std::vector<std::string>())) {
    saved.outside->running.push_back(saver.shown(line));
  }
  if (saved.outside == OutsideState()) saved.outside.reset();
  return saved;
}

/// Call it when a run starts to use a sandbox. If the sandbox `is_new` or has been stopped, this restores what
/// `outside` has saved. Returns the notice for the model, if any.
inline std::string restore_outside(const Session& session, const Snapshots* store, std::optional<OutsideState>& outside,
                                   bool is_new, const std::stop_token& stop) {
  const auto cache = session.local<outside::Cache>();
  if (cache->is_taken_up || !outside) {
    cache->is_taken_up = true;
    return {};
  }
  const auto give_up = [&] {
    outside->snapshot.clear();
    outside->lost_on_stop = {std::string(is_new ? outside::everything : "what commands wrote to /tmp")};
  };
  try {
    if (!outside->snapshot.empty()) outside::put_back(session, store, outside->snapshot, is_new, stop);
  } catch (const SandboxUnavailableError&) {
    throw;
  } catch (const SandboxError&) {
    give_up();
  } catch (const DamagedStoreError&) {
    give_up();
  } catch (const SnapshotNotFoundError&) {
    give_up();
  }
  cache->is_taken_up = true;
  std::string notice = outside::describe_restart(*outside, is_new);
  // A sandbox that was only stopped still has all of its home folders, and may yet lose them.
  outside = is_new ? OutsideState{outside->snapshot}
                   : OutsideState{outside->snapshot, outside->lost_with_sandbox, {}, outside->whole};
  if (outside == OutsideState()) outside.reset();
  return notice;
}

}  // namespace paddock::detail
