#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/workspace/cache/cache_folder.hpp>
#include <paddock/detail/workspace/cache/set_aside.hpp>
#include <paddock/detail/workspace/host_files.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/detail/workspace/tracking/tracker_record.hpp>
#include <paddock/detail/workspace/tracking/watchable_files.hpp>

// A kept tree is a closed workspace with all that was not pristine taken out. It goes into a cache, and later becomes
// the workspace of a new sandbox, by being renamed.
namespace paddock::detail {

/// The name of a kept tree's files in its item.
inline constexpr const char* kept_files_name = "files";

/// Returns the key of the trees that suit a checked manifest, or nothing if a cache is of no use to it. The key only
/// picks a likely tree: every entry is checked against what the manifest gives now.
inline std::optional<std::string> cache_key_for(std::string_view backend, const ManifestSpec& manifest) {
  std::string copies;
  for (const Entry& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount != nullptr && (entry.path == "." || mount->cloud)) return std::nullopt;
    const auto* dir = std::get_if<source::LocalDir>(&entry.source);
    if (dir != nullptr && !entry.options.ephemeral) copies += concat({entry.path, "\n", dir->host.native(), "\n"});
  }
  if (copies.empty()) return std::nullopt;
  return sha256(concat({backend, "\n", copies})).hex().substr(0, 24);
}

/// A command that could read the cache would see other projects, and one that could write it would choose their files.
inline void check_cache_is_hidden(const WorkspaceCache& cache, const ManifestSpec& manifest) {
  if (cache.folder.empty()) return;
  const auto folder = host::real(std::filesystem::absolute(cache.folder));
  const auto check = [&](const std::filesystem::path& shown) {
    if (!host::overlap(folder, host::real(shown))) return;
    throw UserError(concat({"cannot keep a cache in '", printable(cache.folder.native()),
                            "': the sandbox could see it through '", printable(shown.native()), "'"}));
  };
  for (const Entry& entry : manifest.entries) {
    if (const auto* mount = std::get_if<source::Mount>(&entry.source)) check(mount->host);
    if (const auto* dir = std::get_if<source::LocalDir>(&entry.source)) check(dir->host);
  }
  for (const auto& grant : manifest.grants) check(grant.path);
}

/// Returns the device of the sandbox's workspace, if that is a folder of its own on a disk of this machine.
inline std::optional<std::uint64_t> device_of_own_workspace(const Session& session) {
  const SessionDriver::Identity& identity = session.driver().identity();
  const auto path = overlay_of(session.driver()) ? identity.private_folder : identity.host_path;
  const bool is_own = path && root_mount(session.manifest()) == nullptr &&
                      dynamic_cast<WatchableFiles*>(&session.driver()) != nullptr && is_on_local_disk(*path);
  const auto status = is_own ? os::status(*path) : std::nullopt;
  return status ? std::optional(status->device) : std::nullopt;
}

/// Makes the sandbox's tree go to the cache when it closes, or warns that it cannot.
inline void use_cache(LockedWorkspace& workspace, const WorkspaceCache& cache) {
  const Session& session = workspace.session();
  if (!session.driver().identity().host_path || !cache_key_for(session.backend(), session.manifest())) return;
  const CacheFolder folder(cache);
  const auto device = device_of_own_workspace(session);
  if (device && device == folder.device()) workspace.cache() = cache;
  if (!device || !folder.device() || device == folder.device()) return;
  add_warning(session, concat({"the cache '", printable(cache.folder.native()),
                               "' is not used, since the sandboxes are on another file system"}));
}

/// Makes a claimed tree safe to become the workspace for a manifest. Throws SandboxError if it is damaged.
inline WorkspaceSeed prepare_kept_tree(const std::filesystem::path& item, const ManifestSpec& manifest) {
  const auto files = item / kept_files_name;
  const auto attributes = [](const std::filesystem::path& path) {
    return attributes_of(os::open(path, Open::directory | Open::no_follow));
  };
  const auto own = attributes(files);
  if (!own || own != attributes(item) || !os::set_mode(files, 0755) || !os::exists(item / tracker_record::file_name))
    throw SandboxError("a kept tree is damaged");
  // Nothing would look at these paths later.
  if (const Subtrees left_out = left_out_by(manifest); left_out != Subtrees()) {
    SetAside unwanted(files, item);
    for (const std::string& path : left_out) unwanted.take(path);
  }
  return {files, WorkspaceSeed::Use::move};
}

/// Writes the files of a new sandbox. If `has_tree` is set, the workspace holds a kept tree.
using WorkspaceFiller = std::function<void(LockedWorkspace&, bool has_tree)>;

/// Returns a new sandbox that `fill` has filled, from a tree of the cache if one is free.
inline Session create_with_cache(const AnySandboxClient& client, const ManifestSpec& manifest,
                                 const std::optional<WorkspaceCache>& cache, const std::stop_token& stop,
                                 const WorkspaceFiller& fill) {
  const auto finish = [&](const Session& session, bool has_tree) {
    // No other thread has this session yet, so its lock can safely be taken after a store's.
    LockedWorkspace workspace(session);
    fill(workspace, has_tree);
    if (cache) use_cache(workspace, *cache);
    return session;
  };
  ManifestSpec seeded = cache ? manifest.checked() : ManifestSpec();
  if (const auto key = cache ? cache_key_for(client.name(), seeded) : std::nullopt) {
    check_cache_is_hidden(*cache, seeded);
    const CacheFolder folder(*cache);
    for (const auto& trash : folder.trash()) remove_in_background(trash);
    if (auto kept = folder.claim(*key)) {
      std::optional<Session> session;
      bool has_tree = false;
      ignoring_errors([&] {
        seeded.seed = prepare_kept_tree(kept->path(), seeded);
        session = Session::create(client, seeded, stop);
        has_tree = !os::exists(seeded.seed->folder);
        const auto& own = session->driver().identity().private_folder;
        if (has_tree) os::rename(kept->path() / tracker_record::file_name, own / tracker_record::file_name);
      });
      remove_in_background(kept->withdraw());
      try {
        if (session) return finish(*session, has_tree);
      } catch (const SandboxError&) {
        if (!has_tree) throw;  // otherwise the tree may be at fault, and any other cause will show again
      }
    }
  }
  return finish(Session::create(client, manifest, stop), false);
}

/// What may stay of a workspace.
struct PristinePart {
  std::vector<std::string> unwanted;  ///< The outermost paths that may not.
  std::string record;
  std::uint64_t disk_bytes = 0;
};

/// Returns nothing if it is not worth keeping.
inline std::optional<PristinePart> pristine_part(LockedWorkspace& workspace) {
  constexpr std::size_t most_removals = 10'000;  // since `close` waits for them
  constexpr std::uint64_t block_bytes = 4 * limits::kib;
  constexpr std::uint32_t listable = perms::owner_read | perms::owner_search;
  workspace.walk({});
  if (workspace.tracker().scanner().crowded() != Subtrees()) return std::nullopt;
  PristinePart part;
  bool has_file = false;
  const auto stays = [&](const TrackedEntry& tracked) {
    return tracked.pristine && tracked.status == TrackedEntry::Status::present && tracked.reason.empty() &&
           (!tracked.entry.is_folder() || (tracked.entry.mode & listable) == listable);
  };
  Subtrees unwanted = workspace.left_out();
  const TrackedEntries& entries = workspace.tracker().entries();
  for (auto next = entries.begin(); next != entries.end();) {
    const TrackedEntry& tracked = *next;
    if (stays(tracked)) {
      has_file = has_file || tracked.entry.is_file();
      part.disk_bytes +=
          std::max(block_bytes, (data_bytes(tracked.entry) + block_bytes - 1) / block_bytes * block_bytes);
      ++next;
    } else {
      unwanted.add(tracked.entry.path);
      next = entries.after(tracked.entry.path);
    }
  }
  part.unwanted.assign(unwanted.begin(), unwanted.end());
  if (!has_file || part.unwanted.size() > most_removals) return std::nullopt;
  part.record = tracker_record::encode(entries, [&](const auto& one) { return !unwanted.hold(one.entry.path); });
  return part;
}

inline void save_tracker_record(const std::filesystem::path& folder, std::string_view record) {
  FolderStore(folder, FolderStore::Sync::never).put(tracker_record::file_name, record);
}

/// Call it as a sandbox closes. If its files outlast that, it saves what is known of them. Otherwise it gives the
/// pristine ones to the sandbox's cache, if it has one.
inline void put_workspace_away(const Session& session, bool is_kept) {
  if (overlay_of(session.driver())) return;  // its base has both the record and the unchanged files
  const std::filesystem::path own = session.driver().identity().private_folder;
  const auto state = workspace_of(session);
  if (const std::lock_guard lock(state->baseline.mutex); state->baseline.tracker.entries().size() == 0) return;
  std::optional<PristinePart> part;
  std::optional<CacheFolder> cache;
  {
    LockedWorkspace workspace(session);
    if (is_kept && device_of_own_workspace(session)) {
      save_tracker_record(own, tracker_record::encode(workspace.tracker().entries(), [](const auto&) { return true; }));
    }
    if (is_kept || !workspace.cache()) return;
    cache.emplace(*workspace.cache());
    session.driver().stop();
    part = pristine_part(workspace);
    workspace.tracker().scanner().stop_watching();
  }
  if (!part || part->disk_bytes > cache->max_bytes()) return;
  SetAside unwanted(*session.host_path(), own);
  for (const std::string& path : part->unwanted) unwanted.take(path);
  const auto item = own / "item";
  save_tracker_record(item, part->record);
  os::set_mode(*session.host_path(), 0755);
  if (os::rename(*session.host_path(), item / kept_files_name))
    cache->add(item, *cache_key_for(session.backend(), session.manifest()), part->disk_bytes);
}

}  // namespace paddock::detail
