#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/areas.hpp>
#include <paddock/detail/backends/docker/file_view.hpp>
#include <paddock/detail/backends/docker/host_rights.hpp>
#include <paddock/detail/backends/docker/inventory.hpp>
#include <paddock/detail/backends/docker/resources.hpp>
#include <paddock/detail/backends/remote/write_plan.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/files.hpp>

// Each operation that changes a sandbox's files examines the paths and then acts, so nothing else may change the files
// in between.
namespace paddock::detail::docker {

/// Has the engine unpack the items in the container.
inline void put_archive(const Container& container, std::span<const remote::ArchiveItem> items) {
  if (items.empty()) return;
  // If an entry's content fails, the request still ends properly, so that the engine is done before the clean-up.
  std::exception_ptr failure;
  const auto source = [&](const ByteSink& sink) {
    bool sending = false;
    try {
      remote::write_archive(items, TarCompression::none, [&](std::string_view bytes) {
        sending = true;
        sink(bytes);
        sending = false;
      });
    } catch (...) {
      if (sending) throw;
      failure = std::current_exception();
    }
  };
  const HttpResponse response = container.engine().send({.method = "PUT",
                                                         .path = container.path("/archive?path=/"),
                                                         .headers = {{"Content-Type", "application/x-tar"}},
                                                         .body_source = source});
  if (failure) std::rethrow_exception(failure);
  if (response.status == not_found) throw ContainerGoneError();
  if (!response.ok()) throw_tool_error("write", items.back().entry->path, Engine::reason(response));
}

/// Adds text to the last script, or to a new one that begins with `start` if the last is long.
inline void append_to_scripts(std::vector<std::string>& scripts, std::string_view start, std::string_view text) {
  if (scripts.empty() || scripts.back().size() > 64 * limits::kib) scripts.emplace_back(start);
  scripts.back() += text;
}

/// Writes the entries as one archive. `bound_files` are mounted one by one, so they can only be rewritten in place.
inline void write_entries(FileView& files, std::span<const NewEntry> entries, Owner owner,
                          std::span<const std::string> bound_files = {}) {
  std::vector<std::string> paths = remote::paths_in(entries);
  remote::PathTable table = files.examine(paths);
  std::erase_if(
      paths, [&](const std::string& path) { return !table.find(path) || table.find(path)->kind == FileKind::symlink; });
  for (Status& status : files.stat_all(paths)) table.set(std::move(status));

  const auto is_bound = [&](const std::string& path) { return std::ranges::count(bound_files, path) != 0; };
  const auto archive_name = [&](const std::string& path, bool is_temporary) {
    if (!is_temporary) return container_path(path).substr(1);
    return is_bound(path) ? join_path(private_view.substr(1), remote::temporary_name())
                          : remote::temporary_path_beside(container_path(path).substr(1));
  };
  auto items = remote::WritePlanner::plan(std::move(table), entries, {archive_name, owner.user, owner.group});

  std::vector<std::string> commits;
  std::vector<std::string> clean_ups;
  for (const remote::ArchiveItem& item : items) {
    if (item.is_folder()) continue;
    const std::string unpacked = word('/' + item.header.name);
    append_to_scripts(clean_ups, "rm -f", unpacked);
    if (!item.old_kind) continue;
    const std::string place = word(container_path(item.entry->path));
    if (is_bound(item.entry->path)) {
      if (item.header.kind != TarEntry::Kind::file) throw_file_error("replace", item.entry->path, EBUSY);
      append_to_scripts(commits, "set -e", concat({"\ncat", unpacked, " >", place, "; rm", unpacked}));
    } else {
      // `mv` would follow a link to a folder, and refuses to move a file onto another name for itself.
      const bool removes_first = item.old_kind == FileKind::symlink || item.header.kind == TarEntry::Kind::hard_link;
      append_to_scripts(commits, "set -e",
                        concat({removes_first ? "\nrm -f" + place : "", "\nmv -f", unpacked, place}));
    }
  }
  try {
    put_archive(files.container(), items);
    for (const std::string& script : commits) files.run(script, "write", items.back().entry->path);
  } catch (...) {
    ignoring_errors([&] {
      for (const std::string& script : clean_ups) files.shells().run(script);
    });
    throw;
  }
  // Moving the temporary files has changed the times of their folders.
  std::erase_if(items, [](const remote::ArchiveItem& item) { return !item.is_folder() || !item.entry->mtime_ns; });
  if (!commits.empty()) put_archive(files.container(), items);
}

/// Everything that is needed to open one sandbox.
struct SandboxPlan {
  std::shared_ptr<const Engine> engine;
  std::string sandbox;
  std::string image;
  DockerOptions options;
  ManifestSpec manifest;
  Resources resources;
  EgressPlan egress;

  [[nodiscard]] bool needs_relay() const {
    return egress.network.mode() == Network::Mode::allowlist || !manifest.ports.empty();
  }

  /// Whether several containers need one loopback address. They use the files container's, since it runs longest.
  [[nodiscard]] bool shares_network() const { return needs_relay() || !manifest.users.empty(); }

  [[nodiscard]] const char* network_mode() const {
    return options.network.mode() == Network::Mode::full ? "bridge" : "none";
  }
};

/// A sandbox's files, reached through a container in which no command ever runs. Its calls that change files need the
/// commands paused. Thread-safe.
class Workspace {
 public:
  explicit Workspace(const SandboxPlan& plan, Areas areas)
      : areas_(std::move(areas)), container_(plan.engine, spec(plan, areas_)), files_(container_) {
    areas_.locate_volumes(container_);
    const auto missing = files_.shells().run(
        "for tool in cat chmod chown mkdir mv readlink rm rmdir stat xargs; do command -v $tool >/dev/null || printf ' "
        "%s' $tool; done");
    if (!missing.output.empty()) {
      throw SandboxUnavailableError(
          concat({"the image ", plan.options.image, " lacks tools that a sandbox needs:", printable(missing.output)}));
    }
    owner_ = plan.options.user ? Owner{*plan.options.user, *plan.options.user} : choose_owner();
    for (const auto& area : areas_.all()) {
      if (area.is_file) bound_files_.push_back(area.path);
      if (area.is_file && !std::filesystem::is_regular_file(area.source)) bound_endpoints_.push_back(area.path);
      if (!area.is_volume) check_engine_sees(area);
    }
    const auto outcome = files_.shells().run(areas_.setup_script(plan.manifest, owner_) + trust_script(plan.egress) +
                                             FileView::file_system_script());
    if (!outcome.ok) throw SandboxUnavailableError("cannot set up a Docker sandbox: " + printable(outcome.output));
    files_.note_file_system(outcome.output);
  }

  [[nodiscard]] const Areas& areas() const { return areas_; }
  [[nodiscard]] Owner owner() const { return owner_; }
  [[nodiscard]] FileView& files() { return files_; }

  /// Makes every call fail, including those in progress.
  void close() { container_.remove(); }

  /// Safe while commands run.
  std::optional<Status> stat(const std::string& path) {
    auto status = files_.stat(stored(path));
    if (status) status->path = path;
    return status;
  }

  std::optional<FileInfo> first_symlink(const std::string& path) {
    const OwnGitFolder* git = areas_.git_folders().holding(path);
    if (git == nullptr) return files_.first_symlink(stored(path));
    auto link = files_.first_symlink(std::string(parent_path(git->path)));
    if (link) return link;
    link = files_.first_symlink(stored(path));
    if (link) link->path = join_path(git->path, relative_path(link->path, git->location()));
    return link;
  }

  void write(std::span<const NewEntry> given) {
    std::vector<NewEntry> relocated;
    if (!areas_.git_folders().all().empty()) relocated.assign(given.begin(), given.end());
    for (NewEntry& entry : relocated) {
      entry.path = stored(entry.path);
      if (entry.kind == NewEntry::Kind::hard_link) entry.target = stored(entry.target);
    }
    const std::span<const NewEntry> entries = relocated.empty() ? given : relocated;
    for (const NewEntry& entry : entries) {
      check_writable(entry.path);
      if (std::ranges::count(bound_endpoints_, entry.path) != 0) throw_file_error("replace", entry.path, EBUSY);
      if (entry.kind == NewEntry::Kind::hard_link && &areas_.holding(entry.target) != &areas_.holding(entry.path)) {
        throw_file_error("write", entry.path, EXDEV);
      }
    }
    const std::lock_guard lock(changing_);
    check_rights(entries);
    areas_.check_sources();
    write_entries(files_, entries, owner_, bound_files_);
  }

  bool remove(const std::string& given, bool recursive) {
    areas_.git_folders().check_removable("remove", given);
    const std::string path = stored(given);
    check_removable("remove", path);
    const std::lock_guard lock(changing_);
    rights().check("remove", {&path, 1}, Use::unlink);
    if (recursive) rights().check_recursive_removal(path);
    const auto table = files_.examine({&path, 1});
    const Status* entry = table.find_checked("remove", path);
    if (entry == nullptr) return false;
    const bool only_if_empty = entry->kind == FileKind::directory && !recursive;
    files_.run((only_if_empty ? "rmdir" : "rm -rf") + word(container_path(path)), "remove", path);
    return true;
  }

  void rename(const std::string& given_from, const std::string& given_to) {
    areas_.git_folders().check_removable("move", given_from);
    areas_.git_folders().check_removable("move onto", given_to);
    const std::string from = stored(given_from);
    const std::string to = stored(given_to);
    check_removable("move", from);
    check_removable("move onto", to);
    if (&areas_.holding(from) != &areas_.holding(to)) throw_file_error("move", from, EXDEV);
    const std::lock_guard lock(changing_);
    rights().check("move", std::array{from, to}, Use::unlink);
    areas_.check_sources();
    const auto plan = remote::plan_rename(files_.examine(std::array{from, to}), from, to);
    if (!plan) return;
    const NewEntry parent{.path = std::string(parent_path(to)), .kind = NewEntry::Kind::directory};
    if (plan->needs_parents) write_entries(files_, {&parent, 1}, owner_);
    // `mv` would put the entry inside a folder, or inside a link to one.
    const std::string place = word(container_path(to));
    std::string clear = plan->replaced == FileKind::directory ? "rmdir" + place : ":";
    if (plan->replaced == FileKind::symlink) clear = "rm" + place;
    files_.run(concat({clear, " && mv -f", word(container_path(from)), place}), plan->verb, to);
  }

  /// A reader may itself change files.
  void read(std::span<const std::string> paths, const SessionDriver::Reader& reader) {
    const auto places =
        paths | ranges::views::transform([&](const auto& path) { return stored(path); }) | ranges::to<std::vector>;
    const std::lock_guard lock(changing_);
    rights().check("read", places, Use::read);
    files_.read(places, [&](std::size_t index, FileInfo info, const ByteSource& content) {
      info.path = paths[index];
      reader(index, info, content);
    });
  }

  /// Safe while commands run.
  void walk(const std::string& folder, const SessionDriver::Visitor& visit) {
    areas_.git_folders().walk(
        folder, visit, [&](const std::string& path) -> std::optional<FileInfo> { return stat(path); },
        [&](const std::string& top, const SessionDriver::Visitor& inner) { walk_stored(top, inner); });
  }

 private:
  using Use = HostRights::Use;

  /// Where the files container has a driver's path. Throws PathError if it is outside the areas.
  [[nodiscard]] std::string stored(const std::string& path) const {
    std::string place = areas_.git_folders().relocate(path);
    (void)areas_.holding(place);
    return place;
  }

  void walk_stored(const std::string& folder, const SessionDriver::Visitor& visit) {
    const std::string place = stored(folder);
    const SessionDriver::Visitor renaming = [&](FileInfo info) {
      info.path.replace(0, place.size(), folder);
      return visit(info);
    };
    rights().check("list", {&place, 1}, Use::list);
    files_.walk(place, place == folder ? visit : renaming,
                [&](const Status& inner) { return rights().can_list(inner); });
  }

  [[nodiscard]] HostRights rights() { return {files_, areas_, owner_}; }

  void check_rights(std::span<const NewEntry> entries) {
    std::map<Use, std::vector<std::string>> paths;
    for (const NewEntry& entry : entries) {
      paths[entry.mode || entry.mtime_ns ? Use::write : Use::make].push_back(entry.path);
      if (entry.kind != NewEntry::Kind::hard_link) continue;
      for (const Use use : {Use::read, Use::write}) paths[use].push_back(entry.target);
    }
    for (const auto& [use, some] : paths) rights().check("write", some, use);
  }

  static ContainerSpec spec(const SandboxPlan& plan, const Areas& areas) {
    return {.part = {plan.sandbox, files_role},
            .image = plan.image,
            .host = {{"Mounts", areas.mounts_for_files()},
                     {"NetworkMode", plan.shares_network() ? plan.network_mode() : "none"},
                     {"CapAdd", Json::array({"CHOWN", "DAC_OVERRIDE", "FOWNER"})}}};
  }

  /// With no capabilities, commands can use a host folder only as far as its mode lets them. They are root only if they
  /// must be.
  Owner choose_owner() {
    constexpr std::uint32_t first_user = 1000;
    for (const bool writable : {true, false}) {
      for (const auto& area : areas_.all()) {
        const auto status = area.is_volume || area.writable != writable ? std::nullopt : files_.stat(area.path);
        if (!status) continue;
        const std::uint32_t to_use =
            status->kind == FileKind::other ? perms::others_write : perms::others_read;  // a socket or a FIFO
        const bool needs_owner =
            writable ? status->user != 0 || (status->mode & perms::others_write) == 0 : (status->mode & to_use) == 0;
        if (needs_owner) return {status->user, status->group};
      }
    }
    return {first_user, first_user};
  }

  /// An engine with mounts of its own would give commands the empty folder beneath a cloud mount, and lose their work.
  void check_engine_sees(const Areas::Area& area) {
    if (!os::is_on_fuse(area.source)) return;
    const auto there = files_.stat(area.path);
    if (const auto here = os::status(area.source); here && there && there->device == here->device) return;
    container_.engine().fail(concat({"does not see the FUSE mount for '", area.path,
                                     "', since it does not share this process's mounts. Use cloud_copy or local_dir"}));
  }

  void check_writable(const std::string& path) const {
    if (!areas_.holding(path).writable) throw_file_error("change", path, EROFS);
  }

  void check_removable(std::string_view verb, const std::string& path) const {
    check_writable(path);
    const auto goes_too = [&](const Areas::Area& area) { return Areas::holds(path, area.path); };
    if (std::ranges::any_of(areas_.all(), goes_too)) throw_file_error(verb, path, EBUSY);
  }

  Areas areas_;
  Container container_;
  FileView files_;
  Owner owner_;
  std::vector<std::string> bound_files_;
  std::vector<std::string> bound_endpoints_;  // The bound files that are sockets or FIFOs.
  std::recursive_mutex changing_;
};

}  // namespace paddock::detail::docker
