#pragma once

#include <paddock/detail/backends/local/sandbox_folder.hpp>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/placeholders.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/platform/background_removal.hpp>
#include <paddock/detail/platform/cgroups.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

inline constexpr std::size_t sandbox_id_digits = 24;
inline constexpr const char* sandbox_kept_file = "kept";
inline constexpr std::string_view sandbox_trash_prefix = "trash-";
inline constexpr std::uint64_t marks_per_sandbox = std::uint64_t{1} << 22U;

inline bool is_sandbox_id(std::string_view id) { return id.size() == sandbox_id_digits && is_lower_hex(id); }

[[noreturn]] inline void refuse_sandbox_folder(const std::filesystem::path& path, std::string_view reason) {
  throw SandboxUnavailableError(concat({"cannot keep sandboxes in '", printable(path.native()), "': ", reason,
                                        ". Choose another place with the backend's `folder` option or TMPDIR"}));
}

[[noreturn]] inline void refuse_sandbox_folder(const std::filesystem::path& path, int error) {
  refuse_sandbox_folder(path, std::generic_category().message(error));
}

inline Fd open_sandbox_folder(const std::filesystem::path& path) {
  return os::open(path, Open::directory | Open::no_follow);
}

inline bool is_sandbox_kept(const Fd& folder) { return os::exists({folder, sandbox_kept_file}); }

PADDOCK_INLINE SandboxFolder::SandboxFolder(std::filesystem::path path, std::string id, Fd locked, bool kept,
                                            SandboxDeletion deletion)
    : path_(std::move(path)), id_(std::move(id)), locked_(std::move(locked)), kept_(kept), deletion_(deletion) {}

PADDOCK_INLINE SandboxFolder::~SandboxFolder() {
  if (!locked_) return;
  ignoring_errors([&] { remove_cgroups_of(path_); });
  ignoring_errors([&] { Placeholders::remove_recorded(path_); });
  // Anything that cannot be removed is left for a later sweep.
  std::filesystem::path trash;
  ignoring_errors([&] {
    if (kept_) return;
    WorkspaceOverlay::dismantle(path_);
    if (deletion_ == SandboxDeletion::in_background) {
      trash = path_.parent_path() / concat({sandbox_trash_prefix, id_});
      // A sweep may have opened the folder just before its owner renamed it. On a full disk, even renaming can fail.
      if (os::rename(path_, trash) || errno == ENOENT) return;
    }
    remove_tree(open_sandbox_folder(path_.parent_path()), path_.filename().c_str());
  });
  os::unlock(locked_);  // closing is not enough while a starting child has a copy
  if (!trash.empty()) ignoring_errors([&] { remove_in_background(trash); });
}

PADDOCK_INLINE void SandboxFolder::keep(bool kept) {
  if (kept == kept_) return;
  const bool done = kept ? static_cast<bool>(os::open({locked_, sandbox_kept_file}, Open::create))
                         : os::unlink({locked_, sandbox_kept_file});
  if (!done) refuse_sandbox_folder(path_.parent_path(), errno);
  kept_ = kept;
}

PADDOCK_INLINE std::uint64_t SandboxFolder::mark(std::uint64_t command) const {
  constexpr std::uint64_t above_real_limits = std::uint64_t{1} << 62U;
  std::uint64_t sandbox = 0;
  std::from_chars(id_.data(), id_.data() + 10, sandbox, 16);
  return above_real_limits + sandbox * marks_per_sandbox + command % marks_per_sandbox;
}

PADDOCK_INLINE bool SandboxFolder::has_marked(int pid) const {
  return has_mark(pid, mark(0), mark(marks_per_sandbox - 1));
}

PADDOCK_INLINE void SandboxFolder::kill_all_marked() const { kill_marked(mark(0), mark(marks_per_sandbox - 1)); }

inline std::filesystem::path default_sandbox_base() {
  const char* temporary = std::getenv("TMPDIR");
  return std::filesystem::path(temporary != nullptr && *temporary != '\0' ? temporary : "/tmp") /
         ("paddock-" + std::to_string(os::user_id()));
}

PADDOCK_INLINE SandboxFolders::SandboxFolders(const std::filesystem::path& base, std::string_view backend,
                                              bool deletes_in_background)
    : base_(std::filesystem::absolute(base.empty() ? default_sandbox_base() : base)),
      is_default_(base.empty()),
      prefix_(concat({backend, "-"})),
      deletion_(deletes_in_background ? SandboxDeletion::in_background : SandboxDeletion::at_once),
      next_sweep_(std::make_shared<std::atomic<std::int64_t>>(0)) {}

PADDOCK_INLINE std::filesystem::path SandboxFolders::open_base() const {
  std::error_code error;
  if (!is_default_) std::filesystem::create_directories((base_ / "").parent_path().parent_path(), error);
  if (!os::make_folder(base_, 0700) && errno != EEXIST) refuse_sandbox_folder(base_, errno);

  // Anyone can make a name under /tmp, so the default folder must not be a symlink and must be fully private.
  const auto status = is_default_ ? os::link_status(base_) : os::status(base_);
  if (!status) refuse_sandbox_folder(base_, errno);
  if (!status->is_folder()) refuse_sandbox_folder(base_, "it is not a folder");
  if (status->user != os::user_id()) refuse_sandbox_folder(base_, "it belongs to another user");
  if ((status->mode & (is_default_ ? perms::group_all | perms::others_all : perms::others_write)) != 0) {
    refuse_sandbox_folder(base_, "it is open to other users");
  }
  auto canonical = std::filesystem::canonical(base_, error);
  if (error) refuse_sandbox_folder(base_, error.value());
  return canonical;
}

/// The ids in those names of `base` that start with `prefix`.
inline std::vector<std::string> sandbox_ids_in(const std::filesystem::path& base, std::string_view prefix) {
  std::vector<std::string> ids;
  for_each_name(open_sandbox_folder(base), [&](std::string_view name) {
    if (name.starts_with(prefix) && is_sandbox_id(name.substr(prefix.size())))
      ids.emplace_back(name.substr(prefix.size()));
  });
  return ids;
}

inline std::vector<std::filesystem::path> sandbox_trash_in(const std::filesystem::path& base) {
  std::vector<std::filesystem::path> trash;
  for (const auto& id : sandbox_ids_in(base, sandbox_trash_prefix))
    trash.push_back(base / concat({sandbox_trash_prefix, id}));
  return trash;
}

PADDOCK_INLINE std::size_t SandboxFolders::sweep_dead(SandboxDeletion deletion) const {
  const auto base = open_base();
  std::size_t swept = 0;
  for (const std::string& id : sandbox_ids_in(base, prefix_)) {
    const auto path = base / (prefix_ + id);
    Fd folder = open_sandbox_folder(path);
    // Locking a kept one, however briefly, would make it look busy.
    if (!folder || is_sandbox_kept(folder) || !os::try_lock(folder) || is_sandbox_kept(folder)) continue;
    SandboxFolder(path, id, std::move(folder), false, deletion).kill_all_marked();
    ++swept;
  }
  for (const std::string& id : sandbox_ids_in(base, overlays::uncached_prefix))
    overlays::remove_base_if_unused(base / concat({overlays::uncached_prefix, id}),
                                    deletion == SandboxDeletion::in_background);
  return swept;
}

PADDOCK_INLINE std::size_t SandboxFolders::sweep() const {
  const std::size_t swept = sweep_dead(SandboxDeletion::at_once);
  for (const auto& trash : sandbox_trash_in(open_base())) remove_in_foreground(trash);
  return swept;
}

PADDOCK_INLINE SandboxFolder SandboxFolders::create() const {
  using namespace std::chrono;
  const auto now = duration_cast<seconds>(steady_clock::now().time_since_epoch()).count();
  const auto base = open_base();
  if (auto due = next_sweep_->load(); now >= due && next_sweep_->compare_exchange_strong(due, now + 60)) {
    for (const auto& trash : sandbox_trash_in(base)) remove_in_background(trash);  // its remover may have been killed
    sweep_dead(deletion_);
  }
  for (;;) {
    std::string id = random_hex(sandbox_id_digits);
    const auto path = base / (prefix_ + id);
    if (!os::make_folder(path, 0700)) refuse_sandbox_folder(base, errno);
    Fd locked = open_sandbox_folder(path);
    if (!locked || !os::try_lock(locked) || !os::exists(path)) {
      if (errno == ENOENT || errno == EWOULDBLOCK) continue;  // another process's sweep came first
      refuse_sandbox_folder(base, errno);
    }
    SandboxFolder folder(path, std::move(id), std::move(locked), false, deletion_);
    for (const auto& part : {folder.workspace(), folder.home(), folder.private_folder()}) {
      if (!os::make_folder(part, 0755)) refuse_sandbox_folder(base, errno);
    }
    return folder;
  }
}

PADDOCK_INLINE SandboxFolder SandboxFolders::attach(std::string_view id) const {
  if (!is_sandbox_id(id)) throw SandboxGoneError(concat({"'", printable(abridge(id, 100)), "' is not a sandbox's id"}));
  const auto path = open_base() / concat({prefix_, id});
  Fd locked = open_sandbox_folder(path);
  if (!locked && errno != ENOENT) refuse_sandbox_folder(base_, errno);
  if (locked && !os::try_lock(locked)) {
    throw SandboxBusyError(concat({"the sandbox ", id, " is open in another session or process"}));
  }
  if (!locked || !is_sandbox_kept(locked)) {
    throw SandboxGoneError(concat({"there is no kept sandbox ", id, " in '", printable(base_.native()), "'"}));
  }
  SandboxFolder folder(path, std::string(id), std::move(locked), true, deletion_);
  folder.kill_all_marked();
  return folder;
}

}  // namespace paddock::detail
