#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/sandbox/cloud_storage.hpp>
#include <paddock/detail/sandbox/scratch_folder.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/stores/cloud/copy_record.hpp>
#include <paddock/detail/stores/cloud/rclone.hpp>
#include <paddock/detail/workspace/change_tracker.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail::cloud {

/// A copy of cloud storage in the workspace, transferred through the backend's file operations. Only changed files are
/// uploaded. An object is removed only if it still has the content that was last transferred, so other people's changes
/// are safe. Nothing is removed while the copy's own folder is missing.
class Copy final : public CloudLink {
 public:
  Copy(WorkFolder folder, Rclone rclone, const Entry& entry, PathPolicy policy, bool is_new)
      : folder_(std::move(folder)),
        rclone_(std::move(rclone)),
        path_(entry.path),
        policy_(std::move(policy)),
        writable_(std::get<source::Mount>(entry.source).writable),
        is_new_(is_new),
        tracker_({.folder = entry.path, .skips_deep_paths = false, .trusts_old_mtimes = true}) {}

  [[nodiscard]] std::filesystem::path host() const override { return {}; }

  void begin(SessionDriver& sandbox, const std::stop_token& stop) override {
    folder_.set_owner(sandbox.identity().id);
    if (const auto stored = records(sandbox).get(record_name(), 0, limits::tree_listing_bytes)) {
      record_ = decode_record(*stored);
      for (auto& [name, file] : record_) file.stamp.clear();
      return;
    }
    if (is_new_ || !sandbox.stat(path_)) {
      copy_in(sandbox, stop);
    } else if (writable_) {
      compare_with_cloud(sandbox, stop);
    }
  }

  void flush(SessionDriver& sandbox, Commands commands, const std::stop_token& stop) override {
    bool folder_exists = false;
    Scan found;
    CopyRecord now;
    try {
      PathUnlocker unlocker;
      folder_exists = open_folder(sandbox, unlocker);
      if (folder_exists) found = scan(sandbox, unlocker, stop);
      now = folder_exists ? stage(sandbox, found, unsent(), unlocker, stop) : record_;
    } catch (const SandboxUnavailableError&) {
      throw;
    } catch (const SandboxError& error) {
      fail_upload(sandbox, commands, error.what());
    }
    note_what_is_not_uploaded(found, commands);
    upload(sandbox, std::move(now), stop);
    if (!found.unreadable.empty()) {
      fail_upload(sandbox, commands,
                  concat({found.fault, " (", std::to_string(found.unreadable.size()), " left out)"}));
    }
    if (!folder_exists && commands == Commands::stopped && !std::exchange(loss_reported_, true)) {
      throw CloudError(CloudError::Kind::upload,
                       concat({"the folder '", printable(path_), "' is gone, so its last changes are not in ",
                               rclone_.quoted_url()}));
    }
  }

  std::vector<std::string> take_notices() override { return std::exchange(notices_, {}); }

 private:
  /// What the tracker has found, by path within the copy.
  struct Scan {
    struct Leaf {
      const TreeEntry* entry;  // valid until the tracker's next refresh
      std::uint64_t version;
    };

    std::map<std::string, Leaf> entries;  // all but the folders
    std::vector<std::string> unreadable;
    std::string fault;
    std::set<std::string> empty_folders;
  };

  [[nodiscard]] std::filesystem::path unsent() const { return folder_.path() / "unsent"; }

  /// Returns whether the copy's folder is there.
  bool open_folder(SessionDriver& sandbox, PathUnlocker& unlocker) const {
    std::string step = ".";
    for (std::string_view rest = path_; !rest.empty();) {
      step = join_path(step, pop_name(rest));
      const auto folder = sandbox.stat(step);
      if (!folder || folder->kind != FileKind::directory) return false;
      unlocker.add(step, folder->kind, folder->mode);
      unlocker.unlock(sandbox);
    }
    return true;
  }

  /// Returns an empty string if the entry can be uploaded.
  static std::string_view why_not_uploaded(const TreeEntry& entry) {
    if (entry.kind == FileKind::symlink) return "it is a symbolic link";
    if (entry.kind != FileKind::file) return "it is a FIFO, a socket or a device";
    if (entry.size > limits::tree_bytes) return "it is too large";
    return entry.hole_bytes > limits::transferred_hole_bytes ? "its holes would be stored as zeros" : "";
  }

  /// Adds a notice, unless it was given before. Only the first few notices name their path.
  void notify(const std::string& name, std::string_view outcome, std::string_view reason) {
    constexpr std::size_t most_named = 20;
    std::string notice =
        concat({"'", printable(abridge(join_path(path_, name), 200)), "' ", outcome, ", since ", reason});
    if (given_notices_.size() >= most_named && !given_notices_.contains(notice)) {
      notice = concat({"more in '", printable(path_), "' ", outcome, ", since ", reason});
    }
    if (given_notices_.insert(notice).second) notices_.push_back(std::move(notice));
  }

  void note_what_is_not_uploaded(const Scan& found, Commands commands) {
    constexpr std::string_view outcome = "is not uploaded to cloud storage";
    for (const auto& [name, leaf] : found.entries) {
      if (const auto reason = why_not_uploaded(*leaf.entry); !reason.empty()) notify(name, outcome, reason);
    }
    if (commands == Commands::running) return;  // A command may still fill an empty folder.
    for (const std::string& name : found.empty_folders) notify(name, outcome, "it is an empty folder");
  }

  /// Throws CloudError. The sandbox has the only copy of some data, so it is kept after it closes.
  [[noreturn]] void fail_upload(SessionDriver& sandbox, Commands commands, std::string_view reason) const {
    const bool kept = commands == Commands::stopped && ignoring_errors([&] { sandbox.keep(true); });
    throw CloudError(CloudError::Kind::upload,
                     concat({"cannot upload everything to ", rclone_.quoted_url(), ": ", reason,
                             kept ? concat({". The sandbox ", sandbox.identity().id, " is kept"}) : ""}));
  }

  void upload(const SessionDriver& sandbox, CopyRecord now, const std::stop_token& stop) {
    // If the upload fails midway, the cloud may have either version of these files.
    const std::vector<std::string> files = files_in(unsent());
    for (const std::string& name : files) {
      if (!now.contains(name)) continue;
      CopiedFile uncertain{.candidates = record_[name].candidates};
      for (const Digest& version : {record_[name].content, now[name].content}) {
        if (!uncertain.may_be(version)) uncertain.candidates.push_back(version);
      }
      record_[name] = std::move(uncertain);
    }
    if (!files.empty()) save(sandbox, record_);
    try {
      if (!files.empty()) rclone_.run("upload to", {"copy", "--no-check-dest", "unsent", rclone_.target()}, stop);
      remove_missing(now, stop);
    } catch (const CloudError& error) {
      throw CloudError(CloudError::Kind::upload,
                       concat({error.what(), ". The data is kept in '", printable(unsent().native()), "'"}));
    }
    std::filesystem::remove_all(unsent());
    if (encode_record(now) != encode_record(record_)) save(sandbox, now);
    record_ = std::move(now);  // it also has the versions, which are not stored
  }

  static FolderStore records(const SessionDriver& sandbox) {
    return {sandbox.identity().private_folder / "cloud", FolderStore::Sync::never};
  }

  [[nodiscard]] std::string record_name() const { return "copy-" + sha256(folder_.purpose()).hex(); }

  void save(const SessionDriver& sandbox, CopyRecord record) {
    records(sandbox).put(record_name(), encode_record(record));
    record_ = std::move(record);
  }

  [[nodiscard]] Scan scan(SessionDriver& sandbox, PathUnlocker& unlocker, const std::stop_token& stop) {
    Subtrees unchangeable;
    for (const std::string& path : ranges::views::concat(policy_.read_only, policy_.denied)) unchangeable.add(path);
    tracker_.refresh(sandbox, unchangeable, unlocker, stop);
    Scan found;
    TreeBudget budget;
    tracker_.for_each([&](const TreeEntry& entry, std::uint64_t version) {
      const std::string name(relative_path(entry.path, path_));
      found.empty_folders.erase(std::string(parent_path(name)));
      budget.add({.path = entry.path, .size = why_not_uploaded(entry).empty() ? entry.size : 0});
      if (!entry.is_folder()) {
        found.entries.emplace(name, Scan::Leaf{&entry, version});
      } else if (!unchangeable.lie_in(entry.path) && name != ".paddock-cloud") {  // An earlier release made that one.
        found.empty_folders.insert(name);
      }
    });
    for (const Gap& gap : tracker_.gaps()) {
      const std::string name(is_within(gap.path, path_) ? relative_path(gap.path, path_) : ".");
      if (found.entries.contains(name)) continue;  // `why_not_uploaded` decides about all but folders
      found.empty_folders.erase(name);
      found.unreadable.push_back(name);
      found.fault = concat({"cannot list '", printable(gap.path), "': ", gap.reason});
    }
    return found;
  }

  /// Copies the changed files to `folder`, and returns the record that will be true once they are uploaded.
  CopyRecord stage(SessionDriver& sandbox, Scan& found, const std::filesystem::path& folder, PathUnlocker& unlocker,
                   const std::stop_token& stop) const {
    std::filesystem::create_directory(folder);
    const HostFolder staging(folder);
    CopyRecord now;
    for (const auto& [name, file] : record_) {
      // If a link has replaced the file, its object is kept too.
      const auto hides = [&path = name](const std::string& outer) { return is_within(path, outer); };
      if (found.entries.contains(name) || std::ranges::any_of(found.unreadable, hides)) {
        now.emplace(name, file);
      } else if (staging.stat(name)) {
        staging.remove(name, true);
      }
    }
    std::vector<std::string> uncertain;
    for (const auto& [name, leaf] : found.entries) {
      const auto known = now.find(name);
      if ((known != now.end() && known->second.version == leaf.version) || !why_not_uploaded(*leaf.entry).empty())
        continue;
      uncertain.push_back(leaf.entry->path);
      if ((leaf.entry->mode & 0400U) != 0) continue;
      // The tracker's mode lacks the set-id bits, and the unlocker needs the exact one.
      if (const auto info = sandbox.stat(leaf.entry->path)) unlocker.add(leaf.entry->path, FileKind::file, info->mode);
    }
    unlocker.unlock(sandbox);
    std::size_t done = 0;
    const auto reader = [&](std::size_t /*index*/, const FileInfo& info, const ByteSource& content) {
      const std::string name(relative_path(uncertain[done], path_));
      Digest digest;
      const NewEntry copy{.path = name, .mtime_ns = info.mtime_ns, .content = [&](const ByteSink& sink) {
                            digest = copy_and_hash(content, sink, stop);
                          }};
      staging.remove(name, true);
      staging.write({&copy, 1});
      if (now.contains(name) && now[name].content == digest) staging.remove(name, false);
      now[name] = {.content = digest, .version = found.entries.at(name).version};
      ++done;
    };
    while (done < uncertain.size()) {
      try {
        sandbox.read(std::span(uncertain).subspan(done), reader);
      } catch (const SandboxUnavailableError&) {
        throw;
      } catch (const FileNotFoundError&) {
        ++done;  // A command has just removed it, which the next flush will see.
      } catch (const SandboxError& error) {
        found.unreadable.emplace_back(relative_path(uncertain.at(done++), path_));
        found.fault = error.what();
      }
    }
    return now;
  }

  /// Copies `content` to `sink`, which may be null, and returns its hash.
  static Digest copy_and_hash(const ByteSource& content, const ByteSink& sink, const std::stop_token& stop) {
    Sha256 hasher;
    content([&](std::string_view bytes) {
      throw_if_stopped(stop);
      hasher.update(bytes);
      if (sink) sink(bytes);
    });
    return hasher.finish();
  }

  void fetch(const std::filesystem::path& into, const std::stop_token& stop) const {
    std::filesystem::create_directory(into);
    rclone_.run("copy from",
                {"copy", "--use-server-modtime", "--max-transfer=" + std::to_string(limits::tree_bytes) + "B",
                 rclone_.target(), into},
                stop);
  }

  /// Builds the record for a sandbox that another machine created. Only files that match the cloud count as uploaded.
  void compare_with_cloud(SessionDriver& sandbox, const std::stop_token& stop) {
    const ScratchFolder download(folder_.path());
    fetch(download.path(), stop);
    const std::vector<std::string> names = files_in(download.path());
    PathUnlocker unlocker;
    open_folder(sandbox, unlocker);
    Scan found = scan(sandbox, unlocker, stop);
    HostFolder(download.path()).read(names, [&](std::size_t index, const FileInfo&, const ByteSource& content) {
      if (found.entries.contains(names[index])) record_[names[index]].content = copy_and_hash(content, {}, stop);
    });
    const ScratchFolder different(folder_.path());
    CopyRecord same = stage(sandbox, found, different.path(), unlocker, stop);
    for (const std::string& name : files_in(different.path())) same.erase(name);
    for (const std::string& name : found.unreadable) same.erase(name);
    save(sandbox, std::move(same));
  }

  void copy_in(SessionDriver& sandbox, const std::stop_token& stop) {
    const ScratchFolder download(folder_.path());
    fetch(download.path(), stop);
    const HostFolder files(download.path(), path_);
    CopyRecord record;
    TreeBudget budget;
    std::vector<NewEntry> entries{{.path = path_, .kind = NewEntry::Kind::directory}};
    files.walk(path_, [&](const FileInfo& info) {
      if (!policy_.can_read(info.path)) return false;
      budget.add(to_tree_entry(info));
      if (info.kind != FileKind::file) return true;
      const auto send = [&, path = info.path](const ByteSink& sink) {
        files.read({&path, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) {
          const Digest digest = copy_and_hash(content, sink, stop);
          if (policy_.can_write(path)) record[std::string(relative_path(path, path_))].content = digest;
        });
      };
      entries.push_back({.path = info.path, .mtime_ns = info.mtime_ns, .size = info.size, .content = send});
      return true;
    });
    sandbox.write(entries);
    PathUnlocker unlocker;
    const Scan found = scan(sandbox, unlocker, stop);
    for (const auto& [name, leaf] : found.entries) record[name].version = leaf.version;
    save(sandbox, std::move(record));
  }

  /// Returns a list for `--files-from-raw`. rclone encodes unusual names in its own way, so this creates empty files
  /// with those names and has rclone list them.
  [[nodiscard]] Fd list_for_rclone(const std::vector<NewEntry>& files, const std::stop_token& stop) const {
    const ScratchFolder names(folder_.path());
    std::filesystem::create_directory(names.path());
    HostFolder(names.path()).write(files);
    return rclone_.output_of("remove from", {"lsf", "--recursive", "--files-only", names.path()}, stop);
  }

  /// Removes the objects whose files were deleted. Services differ in the hashes and times that they report, so each
  /// object is downloaded to check that nobody else has changed it.
  void remove_missing(const CopyRecord& now, const std::stop_token& stop) {
    std::vector<NewEntry> gone;
    for (const auto& [name, file] : record_) {
      if (!now.contains(name) && policy_.can_write(join_path(path_, name))) gone.push_back({.path = name});
    }
    if (gone.empty()) return;
    const ScratchFolder download(folder_.path());
    std::filesystem::create_directory(download.path());
    rclone_.run("remove from", {"copy", "--files-from-raw=-", "--no-traverse", rclone_.target(), download.path()}, stop,
                list_for_rclone(gone, stop));
    const std::vector<std::string> names = files_in(download.path());
    std::vector<NewEntry> ours;
    HostFolder(download.path()).read(names, [&](std::size_t index, const FileInfo&, const ByteSource& content) {
      const auto known = record_.find(names[index]);
      if (known == record_.end() || now.contains(known->first)) return;
      if (known->second.may_be(copy_and_hash(content, {}, stop))) return ours.push_back({.path = known->first});
      notify(known->first, "is not removed from cloud storage", "someone else has changed it there");
    });
    if (ours.empty()) return;
    rclone_.run("remove from", {"delete", "--files-from-raw=-", "--no-traverse", rclone_.target()}, stop,
                list_for_rclone(ours, stop));
  }

  WorkFolder folder_;
  Rclone rclone_;
  std::string path_;
  PathPolicy policy_;
  bool writable_;
  bool is_new_;  // Whether the sandbox is new.
  CopyRecord record_;
  ChangeTracker tracker_;
  std::set<std::string> given_notices_;
  std::vector<std::string> notices_;
  bool loss_reported_ = false;
};

}  // namespace paddock::detail::cloud
