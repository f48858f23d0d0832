#pragma once

#include <paddock/backends/isolated.hpp>

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include <paddock/backends/isolated_view.hpp>
#include <paddock/backends/limits.hpp>
#include <paddock/backends/policy_mounts.hpp>
#include <paddock/backends/syscall_filter.hpp>

namespace paddock {
namespace detail {

/// Root of a user namespace that does not own the system's files is an ordinary user.
inline bool owns_the_system() {
  struct stat status{};
  return ::geteuid() == 0 && (::stat("/usr", &status) != 0 || status.st_uid == 0);
}

/// The empty folders that stand in for protected paths that do not exist. File calls do not see them. The list is kept
/// on disk as well, so that they can be removed after a crash.
class Placeholders {
 public:
  explicit Placeholders(const std::filesystem::path& folder) : record_(folder / "placeholders") {
    const std::string saved = read_all(Fd(::open(record_.c_str(), O_RDONLY | O_CLOEXEC)));
    for (std::size_t from = 0, end = 0; (end = saved.find('\0', from)) != std::string::npos; from = end + 1) {
      paths_.insert(saved.substr(from, end - from));
    }
  }

  void add(const std::string& path) {
    const std::lock_guard lock(mutex_);
    paths_.insert(path);
    write_all(Fd(::open(record_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)), path + '\0');
  }

  [[nodiscard]] bool contains(const std::string& path) const {
    const std::lock_guard lock(mutex_);
    return paths_.contains(path);
  }

  /// Forgets and returns those that `chosen` accepts.
  std::vector<std::string> take(const std::function<bool(const std::string&)>& chosen) {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> taken;
    std::ranges::copy_if(paths_, std::back_inserter(taken), chosen);
    if (taken.empty()) return taken;
    std::erase_if(paths_, chosen);
    const Fd record(::open(record_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
    for (const auto& path : paths_) write_all(record, path + '\0');
    return taken;
  }

 private:
  const std::filesystem::path record_;
  mutable std::mutex mutex_;
  std::set<std::string> paths_;
};

class IsolatedDriver final : public LocalDriver {
 public:
  IsolatedDriver(SandboxFolder sandbox_folder, const ManifestSpec& manifest, const IsolatedOptions& options)
      : LocalDriver(std::move(sandbox_folder), manifest, std::string(isolated_root),
                    {{"PATH", "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"},
                     {"HOME", std::string(isolated_home)},
                     {"USER", "agent"}}),
        program_(options.bubblewrap),
        host_user_(owns_the_system() ? std::optional(options.unprivileged_user) : std::nullopt),
        filter_(syscall_filter(host_user_.has_value())),
        rules_{.policy = manifest.policy},
        placeholders_(folder().path()) {
    remove_placeholders([](const std::string&) { return true; });
    start();
  }

  ~IsolatedDriver() override {
    ignoring_errors([&] { close(); });
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    auto info = LocalDriver::stat(path);
    return info && is_placeholder(*info) ? std::nullopt : info;
  }

  void walk(const std::string& path, const Visitor& visit) override {
    LocalDriver::walk(path, [&](const FileInfo& info) { return !is_placeholder(info) && visit(info); });
  }

  void write(std::span<const NewEntry> entries) override {
    remove_placeholders([&](const std::string& placeholder) {
      return std::ranges::any_of(entries, [&](const NewEntry& entry) { return is_within(entry.path, placeholder); });
    });
    LocalDriver::write(entries);
  }

 private:
  /// Its mode tells it from a folder that a person has made in its place.
  static constexpr std::uint32_t placeholder_mode = 01555;

  [[nodiscard]] bool is_placeholder(const FileInfo& info) const {
    return info.kind == FileKind::directory && info.mode == placeholder_mode && placeholders_.contains(info.path);
  }

  void remove_placeholders(const std::function<bool(const std::string&)>& chosen) {
    for (const auto& path : placeholders_.take(chosen)) {
      ignoring_errors([&] {
        const auto info = LocalDriver::stat(path);
        if (info && info->kind == FileKind::directory) LocalDriver::remove(path, false);
      });
    }
  }

  void make_mount_points(std::span<const Area> areas) {
    for (std::size_t index = 1; index < areas.size() && !areas[index].path.starts_with('/'); ++index) {
      const Area& outer = area_of(areas.first(index), areas[index].path);
      const NewEntry point{.path = areas[index].path, .kind = NewEntry::Kind::directory};
      const auto found = outer.folder.stat(point.path);
      if (!found && outer.writable) {
        outer.folder.write({&point, 1});
      } else if (!found || found->kind != FileKind::directory) {
        throw SandboxUnavailableError(concat({"cannot mount at '", printable(point.path), "': it is not a folder"}));
      }
    }
  }

  void start() {
    const auto all = areas();
    make_mount_points(*all);
    auto sandbox = std::make_unique<Bubblewrap>(program_, host_user_);
    try {
      furnish(*sandbox, *all, folder(), host_user_);
    } catch (const std::system_error& error) {
      throw SandboxUnavailableError(concat({"cannot set up an isolated sandbox: ", error.what()}));
    }
    sandbox_ = std::move(sandbox);
  }

  bool make_missing(const std::string& path, bool is_protected) {
    const auto all = areas();
    const Area& area = area_of(*all, path);
    if (!area.writable) return false;
    const Fd parent = area.folder.open(parent_path(path), O_PATH | O_DIRECTORY);
    const std::string name(base_name(path));
    if (is_protected) placeholders_.add(path);
    if (!parent || ::mkdirat(parent.get(), name.c_str(), is_protected ? placeholder_mode : 0755) != 0) {
      // Where the harness may not make it, a command may not either.
      if (errno != EACCES && errno != EROFS && errno != EEXIST) throw_file_error("protect", path, errno);
      return errno == EEXIST;
    }
    struct stat owner{};
    if (host_user_ && ::fstat(parent.get(), &owner) == 0) {
      os_check(::fchownat(parent.get(), name.c_str(), owner.st_uid, owner.st_gid, AT_SYMLINK_NOFOLLOW), "cannot chown");
    }
    return true;
  }

  /// Before each command, since a file that is replaced from outside loses its mount.
  void apply_policy() {
    run_apart([&] {
      // An ordinary user needs the namespace's capabilities to look into a folder that a command has shut.
      if (!host_user_) sandbox_->enter(CLONE_NEWUSER);
      ::umask(022);
      Protection protection = SessionPaths(*this, rules_).protection();
      // A writable mount stays writable beneath a read-only one, unless it is guarded itself.
      const PathPolicy targets = protection.targets;
      for (const auto all = areas(); const Area& area : *all) {
        if (!area.path.starts_with('/') && !targets.can_write(area.path))
          protection.targets.read_only.push_back(area.path);
      }
      const Guards guards = plan_guards(
          protection, [&](const std::string& path) { return LocalDriver::stat(path); },
          [&](const std::string& path, bool is_protected) { return make_missing(path, is_protected); });
      sandbox_->enter(host_user_ ? CLONE_NEWUSER | CLONE_NEWNS : CLONE_NEWNS);
      mount_guards(guards);
    });
  }

  LaunchSite prepare() override {
    if (sandbox_ && !sandbox_->alive()) stop_locked();
    if (!sandbox_) start();
    if (!rules_.policy.empty()) apply_policy();
    const Confinement confinement{.namespaces = sandbox_->init().get(),
                                  .user = host_user_ ? std::optional(sandbox_user) : std::nullopt,
                                  .filter = filter_,
                                  .processes = limits::isolated_processes};
    return {.confinement = confinement, .root = &sandbox_->root(), .host_user = host_user_};
  }

  void end_processes() override {
    sandbox_.reset();
    remove_placeholders([](const std::string&) { return true; });
  }

  const std::filesystem::path program_;
  const std::optional<std::uint32_t> host_user_;
  const std::string filter_;
  const ManifestSpec rules_;
  Placeholders placeholders_;
  std::unique_ptr<Bubblewrap> sandbox_;
};

}  // namespace detail

PADDOCK_INLINE bool Isolated::exposes(const std::filesystem::path& host_path, const ManifestSpec& manifest) {
  const auto real = [](const std::filesystem::path& path) {
    std::error_code error;
    const auto absolute = std::filesystem::absolute(path, error);
    const auto canonical = std::filesystem::weakly_canonical(absolute, error);
    return error ? absolute.lexically_normal() : canonical;
  };
  const auto path = real(host_path);
  std::vector<std::filesystem::path> shown(detail::system_folders.begin(), detail::system_folders.end());
  if (is_within(path.native(), "/etc")) std::ranges::move(detail::shown_etc_paths(), std::back_inserter(shown));
  for (const auto& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount != nullptr && !mount->cloud) shown.push_back(mount->host);
  }
  for (const auto& grant : manifest.grants) shown.push_back(grant.path);
  return std::ranges::any_of(shown,
                             [&](const auto& folder) { return is_within(path.native(), real(folder).native()); });
}

PADDOCK_INLINE void Isolated::check(const ManifestSpec& manifest) const {
  if (options_.unprivileged_user == 0) throw UserError("IsolatedOptions::unprivileged_user must not be root");
  for (const auto& grant : manifest.grants) {
    const std::string& path = grant.path.native();
    for (const std::string_view own : {detail::isolated_root, detail::isolated_home, {"/proc"}, {"/.paddock"}}) {
      if (!is_within(path, own) && !is_within(own, path)) continue;
      throw UserError(detail::concat({"cannot grant '", printable(path), "': the sandbox has its own ", own,
                                      ". Mount the folder inside the workspace instead"}));
    }
    if (path == "/dev") throw UserError("cannot grant '/dev': the sandbox has its own");
  }
  if (exposes(folders_.base(), manifest)) {
    throw UserError(detail::concat({"cannot keep sandboxes in '", printable(folders_.base().native()),
                                    "': commands could see it through a system folder, a mount or a grant. Choose "
                                    "another place with the backend's `folder` option or TMPDIR"}));
  }
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Isolated::create(const ManifestSpec& manifest,
                                                               const std::stop_token&) const {
  check(manifest);
  return std::make_unique<detail::IsolatedDriver>(folders_.create(), manifest, options_);
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Isolated::attach(std::string_view id, const ManifestSpec& manifest,
                                                               const std::stop_token&) const {
  check(manifest);
  return std::make_unique<detail::IsolatedDriver>(folders_.attach(id), manifest, options_);
}

}  // namespace paddock
