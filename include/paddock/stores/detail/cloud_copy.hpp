#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <paddock/sandbox/cloud_storage.hpp>
#include <paddock/sandbox/folder_store.hpp>
#include <paddock/sandbox/scratch_folder.hpp>
#include <paddock/sandbox/tree.hpp>
#include <paddock/stores/detail/copy_record.hpp>
#include <paddock/stores/detail/rclone.hpp>

namespace paddock::detail::cloud {

/// A copy in the workspace, which goes in and out through the backend's file calls. Only what has changed goes out,
/// and only what came in or went out is ever removed, so what others add to the bucket is safe.
class Copy final : public CloudLink {
 public:
  Copy(WorkFolder folder, Rclone rclone, std::string path, PathPolicy policy, bool is_new)
      : folder_(std::move(folder)),
        rclone_(std::move(rclone)),
        path_(std::move(path)),
        policy_(std::move(policy)),
        is_new_(is_new) {}

  [[nodiscard]] std::filesystem::path host() const override { return {}; }

  void begin(SessionDriver& sandbox, const std::stop_token& stop) override {
    folder_.belong_to(sandbox.identity().id);
    if (const auto stored = records(sandbox).get(record_name(), 0, limits::tree_listing_bytes)) {
      record_ = decode_record(*stored);
    } else if (!is_new_ && sandbox.stat(path_)) {
      save(sandbox, examine(sandbox, survey(sandbox), nullptr, stop));  // another machine made this sandbox
    } else {
      copy_in(sandbox, stop);
    }
  }

  void flush(SessionDriver& sandbox, Commands /*commands*/, const std::stop_token& stop) override {
    // Moving or removing the folder itself, which a mount would refuse, does not empty the bucket.
    if (const auto top = sandbox.stat(path_); !top || top->kind != FileKind::directory) return;
    const ScratchFolder changed(folder_.path());
    std::filesystem::create_directory(changed.path());
    const HostFolder staging(changed.path());
    CopyRecord now = examine(sandbox, survey(sandbox), &staging, stop);

    const auto unsent = folder_.path() / "unsent";
    std::filesystem::remove_all(unsent);
    std::filesystem::rename(changed.path(), unsent);
    // If this fails midway, nobody knows which version of these the cloud has.
    const std::vector<std::string> files = files_in(unsent);
    for (const std::string& name : files) record_[name] = {};
    if (!files.empty()) save(sandbox, record_);
    try {
      if (!files.empty()) rclone_.run("upload to", {"copy", "--no-check-dest", "unsent", rclone_.target()}, stop);
      remove_missing(now, stop);
    } catch (const MountError& error) {
      throw MountError(MountError::Kind::upload,
                       concat({error.what(), ". The data is kept in '", printable(unsent.native()), "'"}));
    }
    std::filesystem::remove_all(unsent);
    if (now != record_) save(sandbox, std::move(now));
  }

 private:
  using Survey = std::map<std::string, FileInfo>;

  static FolderStore records(const SessionDriver& sandbox) {
    return {sandbox.identity().private_folder / "cloud", FolderStore::Sync::never};
  }

  [[nodiscard]] std::string record_name() const { return "copy-" + sha256(folder_.purpose()).hex(); }

  void save(const SessionDriver& sandbox, CopyRecord record) {
    records(sandbox).put(record_name(), encode_record(record));
    record_ = std::move(record);
  }

  /// A file that was written within the last ticks of a clock could be written again and keep its times.
  static std::string stamp_of(const FileInfo& file) {
    const auto settled = std::chrono::system_clock::now().time_since_epoch() - std::chrono::seconds(3);
    if (std::chrono::nanoseconds(file.mtime_ns) > settled) return "";
    return concat({std::to_string(file.size), " ", std::to_string(file.mtime_ns), " ", std::to_string(file.ctime_ns)});
  }

  /// All but the folders.
  [[nodiscard]] Survey survey(SessionDriver& sandbox) const {
    Survey found;
    TreeBudget budget;
    sandbox.walk(path_, [&](const FileInfo& info) {
      if (!policy_.can_write(info.path)) return false;
      if (info.unlistable) throw_file_error("list", info.path, EACCES);
      budget.add(to_tree_entry(info));
      if (info.kind != FileKind::directory) found.emplace(relative_path(info.path, path_), info);
      return true;
    });
    return found;
  }

  /// The record of the files as they are now. Those that differ from `record_` are left in `changed`, if it is given.
  CopyRecord examine(SessionDriver& sandbox, const Survey& found, const HostFolder* changed,
                     const std::stop_token& stop) const {
    CopyRecord now;
    std::vector<std::string> doubtful;
    for (const auto& [name, info] : found) {
      const auto known = record_.find(name);
      const bool same = known != record_.end() && !known->second.stamp.empty() && known->second.stamp == stamp_of(info);
      if (info.kind == FileKind::file && !same) doubtful.push_back(info.path);
      if (known != record_.end()) now.insert(*known);  // a link in a file's place leaves the object alone
    }
    std::size_t done = 0;
    const auto reader = [&](std::size_t index, const FileInfo& info, const ByteSource& content) {
      const std::string name(relative_path(doubtful[index], path_));
      const std::string stamp = stamp_of(found.at(name));
      Sha256 hasher;
      const auto hashed = [&](const ByteSink& sink) {
        content([&](std::string_view bytes) {
          throw_if_stopped(stop);
          hasher.update(bytes);
          sink(bytes);
        });
      };
      const NewEntry copy{.path = name, .mtime_ns = info.mtime_ns, .content = hashed};
      changed != nullptr ? changed->write({&copy, 1}) : hashed([](std::string_view /*bytes*/) {});
      const Digest digest = hasher.finish();
      if (changed != nullptr && now.contains(name) && now[name].content == digest) changed->remove(name, false);
      now[name] = {digest, stamp};
      done = index + 1;
    };
    while (!doubtful.empty()) {
      done = 0;
      try {
        sandbox.read(doubtful, reader);
        break;
      } catch (const FileNotFoundError&) {  // a command has removed it meanwhile, which the next flush will see
        doubtful.erase(doubtful.begin(),
                       doubtful.begin() + static_cast<std::ptrdiff_t>(std::min(done + 1, doubtful.size())));
      }
    }
    return now;
  }

  void copy_in(SessionDriver& sandbox, const std::stop_token& stop) {
    const ScratchFolder download(folder_.path());
    std::filesystem::create_directory(download.path());
    rclone_.run("copy from",
                {"copy", "--use-server-modtime", "--max-transfer=" + std::to_string(limits::tree_bytes) + "B",
                 rclone_.target(), download.path()},
                stop);
    const HostFolder files(download.path(), path_);
    CopyRecord record;
    TreeBudget budget;
    std::vector<NewEntry> entries{{.path = path_, .kind = NewEntry::Kind::directory}};
    files.walk(path_, [&](const FileInfo& info) {
      if (!policy_.can_read(info.path)) return false;
      budget.add(to_tree_entry(info));
      if (info.kind != FileKind::file) return true;
      const auto send = [&, path = info.path](const ByteSink& sink) {
        Sha256 hasher;
        files.read({&path, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) {
          content([&](std::string_view bytes) {
            throw_if_stopped(stop);
            hasher.update(bytes);
            sink(bytes);
          });
        });
        if (policy_.can_write(path)) record[std::string(relative_path(path, path_))].content = hasher.finish();
      };
      entries.push_back({.path = info.path, .mtime_ns = info.mtime_ns, .size = info.size, .content = send});
      return true;
    });
    sandbox.write(entries);
    for (const auto& [name, info] : survey(sandbox)) record[name].stamp = stamp_of(info);
    save(sandbox, std::move(record));
  }

  /// rclone has its own spelling of odd names, so it lists empty files of those names for itself.
  void remove_missing(const CopyRecord& now, const std::stop_token& stop) const {
    std::vector<NewEntry> gone;
    for (const auto& [name, file] : record_) {
      if (!now.contains(name) && policy_.can_write(join_path(path_, name))) gone.push_back({.path = name});
    }
    if (gone.empty()) return;
    const ScratchFolder names(folder_.path());
    std::filesystem::create_directory(names.path());
    HostFolder(names.path()).write(gone);
    const Fd list = rclone_.output_of("remove from", {"lsf", "--recursive", "--files-only", names.path()}, stop);
    rclone_.run("remove from", {"delete", "--files-from-raw=-", "--no-traverse", rclone_.target()}, stop, list);
  }

  WorkFolder folder_;
  Rclone rclone_;
  std::string path_;
  PathPolicy policy_;
  bool is_new_;  // the sandbox
  CopyRecord record_;
};

}  // namespace paddock::detail::cloud
