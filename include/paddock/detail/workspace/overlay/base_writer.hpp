#pragma once

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/partial_tree.hpp>
#include <paddock/detail/workspace/credentials/credential_names.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/overlay/base_folder.hpp>
#include <paddock/detail/workspace/tracking/tracker_record.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>

namespace paddock::detail::overlays {

/// What an entry costs to write apart from its content, as a number of bytes.
inline constexpr std::uint64_t entry_cost = 4 * limits::kib;

inline std::uint64_t cost_of(const Tree& tree) {
  std::uint64_t bytes = 0;
  for (const TreeEntry& entry : tree) bytes += entry_cost + data_bytes(entry);
  return bytes;
}

/// What a base has that a snapshot does not, and the other way round.
using Difference = std::pair<PartialTree, PartialTree>;

inline std::uint64_t cost_of(const Difference& difference) {
  return difference.first.entries.size() * entry_cost + cost_of(difference.second.entries);
}

/// Gives the pages of a base, and any other object from `others`.
inline Contents base_pages_or(const Contents& others, const BaseHold& base) {
  auto pages = std::make_shared<ObjectStore>(
      std::make_shared<FolderStore>(base.path() / listing_name, FolderStore::Sync::never));
  pages->reload();
  return [pages, others](const Digest& digest) { return pages->has(digest) ? pages->get(digest) : others(digest); };
}

/// Returns the entries of which each workspace must have its own copy.
inline Subtrees kept_out_of_base(const Tree& tree, bool is_for_cache) {
  constexpr std::size_t longest_renamable_path = 250;  // the kernel's `redirect_max` is 256
  // A snapshot does not say which of its files were revealed.
  std::set<std::vector<Digest>> secrets;
  for (const TreeEntry& entry : tree) {
    if (is_for_cache && !entry.parts.empty() && credential_name(entry.path) != CredentialName::none &&
        !is_in_package_folder(entry.path))
      secrets.insert(entry.parts);
  }
  Subtrees paths;
  for (const TreeEntry& entry : tree) {
    if (entry.is_folder() ? entry.path.size() > longest_renamable_path : entry.rooted || secrets.contains(entry.parts))
      paths.add(entry.path);
  }
  return paths;
}

/// Returns what a tracker would know of a tree that has just been written, once any change would alter its stamps.
inline std::string record_entries(const HostFolder& files, const Tree& tree) {
  std::vector<std::pair<FileStamp, bool>> stamps(tree.size());
  std::size_t found = 0;
  files.walk(".", [&](const FileInfo& info) {
    const TreeEntry* written = find_entry(tree, info.path);
    if (written == nullptr || written->mtime_ns != info.mtime_ns || written->mode != to_tree_entry(info).mode)
      throw SandboxError("the file system has not kept a time or a mode");
    stamps[static_cast<std::size_t>(written - tree.data())] = {FileStamp::of(info),
                                                               info.links > 1 && !written->is_folder()};
    ++found;
    return true;
  });
  if (found != tree.size()) throw SandboxError("the file system has not kept a name");
  protobuf::Writer message;
  message.bytes(tracker_record::boot, boot_id());
  FileStamp newest;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    TrackedEntry tracked{tree[index], stamps[index].first, stamps[index].second};
    if (tracked.entry.is_hard_link()) tracked.entry.target.clear();
    message.message(tracker_record::rows, tracker_record::encode_row(tracked));
    if (tracked.stamp.ctime_ns > newest.ctime_ns) newest = tracked.stamp;
  }
  if (!newest.is_settled_at(wall_clock_ns())) std::this_thread::sleep_for(newest.tick());
  return tracker_record::record_format.wrap(message.str());
}

struct BasePlan {
  std::filesystem::path sandboxes;  ///< The folder in which it is made.
  std::uint32_t owner = 0;
  std::string key;
  Subtrees left_out;
  bool is_for_cache = false;
};

inline std::shared_ptr<BaseHold> make_empty_base(const std::filesystem::path& sandboxes) {
  constexpr std::size_t name_digits = 24;
  for (;;) {
    const auto path = sandboxes / concat({uncached_prefix, random_hex(name_digits)});
    if (!os::make_folder(path, perms::owner_all)) throw_file_error("make the folder", path.native(), errno);
    if (auto base = BaseHold::take(path)) return base;
    if (errno != ENOENT) throw_file_error("lock", path.native(), errno);  // else a sweep came first
  }
}

/// Writes a new base beside the sandboxes. Its record comes last, so that a half-written one has none.
inline std::shared_ptr<BaseHold> write_base(const BasePlan& plan, const Listing& source, const Contents& contents,
                                            const TransferOptions& options) {
  Tree tree = load_tree(source, contents);
  prune(tree, kept_out_of_base(tree, plan.is_for_cache).add(plan.left_out));

  auto base = make_empty_base(plan.sandboxes);
  const auto top = base->path() / files_name;
  const bool is_made = os::make_folder(top, 0755) && os::set_mode(top, 0755) &&
                       (plan.owner == 0 || os::set_owner(top, plan.owner, plan.owner)) &&
                       os::make_empty_file({base->handle(), users_name}, perms::owner_read);
  if (!is_made) throw_file_error("make the folder", top.native(), errno);
  const HostFolder files(top);
  restore_tree({[&](std::span<const NewEntry> entries) { files.write(entries); }, ""}, tree, contents, options);

  ObjectStore pages(std::make_shared<FolderStore>(base->path() / listing_name, FolderStore::Sync::never));
  ObjectWriter writer(pages);
  BaseRecord record{.key = plan.key, .boot = boot_id(), .root = store_tree(tree, writer.sink())};
  writer.flush();
  FolderStore records(base->path(), FolderStore::Sync::never);
  records.put(entries_name, record_entries(files, tree));
  record.stamps = sum_of_stamps(base->handle());
  record.omitted_bytes =
      cost_of(load_differences(record.root, source, base_pages_or(contents, *base), Times::compared));
  records.put(record_name, record.encode());
  base->vouch();
  return base;
}

}  // namespace paddock::detail::overlays
