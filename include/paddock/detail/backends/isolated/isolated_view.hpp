#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>
#include <paddock/detail/backends/isolated/bubblewrap.hpp>
#include <paddock/detail/backends/isolated/host_path_mounts.hpp>
#include <paddock/detail/backends/isolated/system_settings.hpp>
#include <paddock/detail/backends/isolated/toolchain_mounts.hpp>
#include <paddock/detail/backends/local/local_driver.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>

// The file system that isolated commands see.
namespace paddock::detail {

/// The inputs of a MountBuilder, other than the areas.
struct ViewOptions {
  std::optional<std::uint32_t> host_user{};
  std::string_view user = default_user;
  std::span<const Group> groups{};
  ToolchainMounts& toolchains;
  bool host_network = false;  ///< Whether commands need the host's name servers and host names.
  std::uint64_t tmp_bytes = limits::isolated_tmp_bytes;
  std::span<const HostPath> host_paths{};
  const OwnGitFolders& git_folders;
  const std::map<std::string, std::string>& trust_files;  ///< As in EgressPlan.
};

/// Mounts the areas, the home folder and /etc in a new sandbox, hides the processes that are not commands, and makes
/// the rest read-only. Git folders are mounted only under `git_folders_root`, and host paths get only mount points.
class MountBuilder {
 public:
  MountBuilder(Bubblewrap& sandbox, const ViewOptions& options)
      : sandbox_(sandbox), options_(options), host_user_(options.host_user) {}

  /// Prepares the mounts while bubblewrap starts, and then waits for it. Throws std::system_error or
  /// SandboxUnavailableError.
  void run(std::span<const Area> all_areas, const SandboxFolder& folder) {
    const std::optional<Area> git_root = prepare_git_root(folder);
    std::vector<const Area*> areas;
    if (git_root) areas.push_back(&*git_root);
    for (const Area& area : all_areas) {
      if (!area.is_git_folder) areas.push_back(&area);
    }
    const auto etc = shown_etc_paths();
    std::filesystem::path home = folder.home();
    if (options_.user != default_user) std::filesystem::create_directory(home += concat({"-", options_.user}));
    const auto from_host_etc = [&](const char* path) {
      return options_.host_network ? os::read_file(path) : std::string();
    };
    const std::string hosts = from_host_etc("/etc/hosts");
    const std::string name_servers = from_host_etc("/etc/resolv.conf");
    const auto clone_all = [&] {
      pending_.clear();
      options_.toolchains.clone();
      for (const auto& path : etc) add(open(path), path, false);
      add(open(home), sandbox_home(options_.user), true);
      for (const Area* area : areas) add_area(*area);
    };
    // Owners can be mapped only from the host's own namespaces, by a root that may mount there.
    const bool from_host = host_user_ && ignoring_errors(clone_all);
    if (from_host) options_.toolchains.map_owners(*host_user_);
    if (host_user_) {
      os_require(os::set_owner(home, *host_user_, *host_user_), "cannot hand over the home folder");
      for (const Area* area : areas) give_to_sandbox_user(*area, area->host.parent_path() == folder.path(), from_host);
    }

    sandbox_.await_ready();
    run_in_child([&] {
      sandbox_.enter(Namespaces::user | Namespaces::mount);
      // A process that another thread starts would copy a descriptor that writes, and so keep the root writable.
      unshare_descriptors();
      os::set_umask(022);
      write_own_files();
      write_network_files(hosts, name_servers);
    });
    run_in_child([&] {
      sandbox_.enter(Namespaces::user);
      if (!from_host) {
        unshare_mounts();  // only a mount of one's own can be cloned
        clone_all();
      }
      sandbox_.enter(Namespaces::mount);
      os::set_umask(022);
      restrict_mounts();
      if (uses_var_tmp()) attach_mount(clone_mount(open("/tmp"), true), open("/var/tmp"));
      for (const auto& pending : pending_) {
        attach(pending);
        // Toolchains are attached before the grants, which take precedence.
        if (pending.at == sandbox_home(options_.user)) options_.toolchains.attach();
      }
      HostPathMounts::make_mount_points(options_.host_paths, sandbox_home(options_.user),
                                        host_user_ ? std::optional(sandbox_user) : std::nullopt);
      make_mount_read_only("/");
    });
  }

 private:
  struct PendingMount {
    Fd mount;
    std::filesystem::path at;
    const Area* area = nullptr;
  };

  static Fd open(const std::filesystem::path& path) {
    const std::string what = concat({"cannot open '", printable(path.native()), "'"});
    return os_check(os::open(path, Open::path), what);
  }

  static os::FileStatus status_of(const Fd& file) {
    const auto status = os::status(file);
    os_require(status.has_value(), "cannot examine a mount");
    return *status;
  }

  /// The folder that holds the git folders, each with its gitfile.
  [[nodiscard]] std::optional<Area> prepare_git_root(const SandboxFolder& folder) const {
    if (options_.git_folders.all().empty()) return std::nullopt;
    const std::string at(git_folders_root);
    Area root{at, folder.git_folders(), false, false, HostFolder(folder.git_folders(), at)};
    for (const OwnGitFolder& git : options_.git_folders.all()) {
      const NewEntry gitfile{.path = join_path(at, git.gitfile_name()),
                             .content = [&](const ByteSink& sink) { sink(git.gitfile_content()); }};
      // Other users may have it mounted already.
      if (!root.folder.stat(gitfile.path)) root.folder.write({&gitfile, 1});
    }
    return root;
  }

  /// /var/tmp is then a mount of /tmp rather than a link to it, which would change the host path's spelling.
  [[nodiscard]] bool uses_var_tmp() const {
    return std::ranges::any_of(options_.host_paths, [](const HostPath& at) { return is_within(at.host, "/var/tmp"); });
  }

  void add(const Fd& source, std::filesystem::path at, bool writable, const Area* area = nullptr) {
    pending_.push_back({clone_mount(source, writable), std::move(at), area});
  }

  void add_area(const Area& area) {
    if (area.is_overlay) return add(area.folder.handle(), sandbox_workspace, true, &area);
    // The path is looked up again, since a handle from another namespace cannot be cloned.
    Fd source = open(area.is_file ? area.host.parent_path() : area.host);
    const auto now = status_of(source);
    const auto before = status_of(area.folder.handle());
    if (area.is_file) source = open_beneath(source, area.host.filename().c_str(), Open::path);
    if (!source || now.id() != before.id()) {
      throw SandboxUnavailableError(concat({"'", printable(area.host.native()), "' has been moved or replaced"}));
    }
    const std::string at = options_.git_folders.relocate(area.path);
    add(source, at.starts_with('/') ? at : join_path(sandbox_workspace, at), area.writable, &area);
  }

  /// Under root, commands are another user, who must be able to use the area as its owner would.
  void give_to_sandbox_user(const Area& area, bool is_own, bool can_map) const {
    const std::uint32_t user = *host_user_;
    const auto owner = area.is_overlay ? status_of(area.folder.handle()) : status_of(open(area.host));
    if (area.is_overlay && owner.user == user) return;  // its base was written for that user
    if (owner.user != user && can_map) {
      const PendingMount& pending = *std::ranges::find(pending_, &area, &PendingMount::area);
      if (map_mount_owner(pending.mount, owner.user, owner.group, user)) return;
    }
    if (is_own) {
      const auto give = [&](const FileInfo& info) {
        const Fd entry = area.folder.open(info.path, Open::path | Open::no_follow);
        os_require(os::set_owner(entry, user, user), "cannot hand over the workspace");
        return true;
      };
      give({.path = area.path});
      area.folder.walk(area.path, give);
    } else if (area.writable && owner.user != user && (owner.mode & perms::others_write) == 0) {
      throw SandboxUnavailableError(
          concat({"cannot make '", printable(area.host.native()),
                  "' writable in the sandbox: commands never run as root, and ",
                  "its owner cannot be mapped to theirs here. Run as an ordinary user, or give the folder to user ",
                  std::to_string(user), ", or move it to ext4, XFS or Btrfs"}));
    }
  }

  static void make_file(const char* path, std::uint32_t mode, std::string_view text) {
    const Fd file = os_check(os::open(path, Open::write | Open::create | Open::exclusive, mode), "cannot make a file");
    os_require(write_all(file, text), "cannot write a file");
  }

  static const char* login_shell() { return os::can_execute("/bin/bash") ? "/bin/bash" : "/bin/sh"; }

  void write_own_files() const {
    const std::string id = std::to_string(sandbox_user);
    std::filesystem::create_directory("/etc");
    make_file("/etc/passwd", 0644,
              concat({"root:x:0:0::/:/bin/false\n", options_.user, ":x:", id, ":", id, ":", options_.user, ":",
                      sandbox_home(options_.user), ":", login_shell(), "\nnobody:x:65534:65534::/:/bin/false\n"}));
    std::string groups = concat({"root:x:0:\n", options_.user, ":x:", id, ":\nnogroup:x:65534:\n"});
    for (std::uint32_t number = sandbox_user; const Group& group : options_.groups) {
      groups += concat({group.name, ":x:", std::to_string(++number), ":"});
      for (const auto& member : group.users) groups += concat({groups.ends_with(':') ? "" : ",", member});
      groups += '\n';
    }
    make_file("/etc/group", 0644, groups);
    std::filesystem::create_symlink("/proc/mounts", "/etc/mtab");
    std::filesystem::create_directory("/var");
    if (uses_var_tmp()) {
      std::filesystem::create_directory("/var/tmp");
    } else {
      std::filesystem::create_symlink("/tmp", "/var/tmp");
    }
    std::filesystem::create_directory(std::filesystem::path(denied_file).parent_path());
    make_file(denied_file, 0, "");
    make_file(withheld_file, 0444, "");
    os_require(os::make_folder(denied_folder, 0), "cannot make a folder");
    os_require(os::make_folder(empty_folder, 0555), "cannot make a folder");
  }

  void write_network_files(std::string_view hosts, std::string_view name_servers) const {
    make_file("/etc/hosts", 0644, concat({"127.0.0.1 localhost sandbox\n::1 localhost\n", hosts}));
    make_file("/etc/nsswitch.conf", 0644,
              concat({"passwd: files\ngroup: files\nhosts: files", options_.host_network ? " dns\n" : "\n"}));
    if (options_.host_network) make_file("/etc/resolv.conf", 0644, name_servers);
    for (const auto& [name, content] : options_.trust_files) {
      std::filesystem::create_directory(trust_folder);
      make_file(join_path(trust_folder, name).c_str(), 0644, content);
    }
  }

  /// Restricts /tmp, /dev and /proc. It must run before a grant can cover one of them.
  void restrict_mounts() const {
    // An entry takes about 1 KiB of the kernel's memory, which the size does not count.
    const auto entries =
        std::clamp<std::uint64_t>(options_.tmp_bytes / (2 * limits::kib), 64, limits::isolated_tmp_entries);

    const std::string size =
        concat({"size=", std::to_string(options_.tmp_bytes), ",nr_inodes=", std::to_string(entries)});
    for (const char* in_memory : {"/tmp", "/dev"}) {
      os_require(remount(in_memory, size.c_str(), true), "cannot limit a folder in memory");
    }

    // A command shares the harness's memory until it executes, and /proc would show the harness's arguments.
    os_require(remount("/proc", "hidepid=ptraceable", false), "cannot restrict /proc");
    if (os::exists("/proc/keys")) attach_mount(clone_mount(open(denied_file), false), open("/proc/keys"));
  }

  static void attach(const PendingMount& pending) {
    // What lies in the workspace is untrusted, and its mount points have been made already.
    if (pending.area != nullptr && pending.area->path != "." && !pending.area->path.starts_with('/')) {
      const Fd point = open_beneath(open_root(), pending.at.relative_path().c_str(), Open::path | Open::directory);
      os_check(point.get(), "cannot open a mount point");
      return attach_mount(pending.mount, point);
    }
    if (!std::filesystem::exists(pending.at)) {
      const bool is_folder = status_of(pending.mount).is_folder();
      std::filesystem::create_directories(is_folder ? pending.at : pending.at.parent_path());
      if (!is_folder) os_require(os::make_empty_file(pending.at, 0), "cannot make a mount point");
    }
    attach_mount(pending.mount, open(pending.at));
  }

  Bubblewrap& sandbox_;
  const ViewOptions& options_;
  std::optional<std::uint32_t> host_user_;
  std::vector<PendingMount> pending_;
};

}  // namespace paddock::detail
