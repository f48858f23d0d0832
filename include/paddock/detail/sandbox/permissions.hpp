#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// Who may do what in a workspace that has users. It follows from the manifest alone, so it needs no owners on disk, and
// neither a command nor a snapshot can change it.
namespace paddock::detail {

enum class Right : std::uint8_t { none, read, write };

struct Ownership {
  std::string owner{default_user};
  std::string group{};  ///< Empty for none.
  unsigned permissions = 0755;
};

/// By path, each entry that names an owner, a group or permissions, with the rest taken from the entry around it. It
/// holds for all beneath that path, down to the next. "." is always there. `manifest` has been checked.
PADDOCK_INLINE std::map<std::string, Ownership, std::less<>> ownerships(const ManifestSpec& manifest);

/// What one user may do where. Without users in the manifest, that is everything.
class Rights {
 public:
  /// An empty `user` is the default one.
  PADDOCK_INLINE Rights(const ManifestSpec& manifest, std::string_view user);

  /// The paths at which the right differs from that of the folder above; above the root it is `write`. There is none
  /// beneath a path whose right is `none`.
  [[nodiscard]] const std::map<std::string, Right, std::less<>>& changes() const { return changes_; }

  /// For a normal path in the workspace.
  [[nodiscard]] PADDOCK_INLINE Right at(std::string_view path) const;

  /// These throw a PathError that names the path and the user.
  PADDOCK_INLINE void check_read(std::string_view path) const;
  PADDOCK_INLINE void check_write(std::string_view path) const;
  /// As `check_write`, and also refuses a path at which, or beneath which, the right changes.
  PADDOCK_INLINE void check_remove(std::string_view path) const;

  bool operator==(const Rights&) const = default;

 private:
  std::string user_;
  std::map<std::string, Right, std::less<>> changes_;
};

/// By `Command::user`, so the default user's are under the empty name.
PADDOCK_INLINE std::map<std::string, Rights> rights_by_user(const ManifestSpec& manifest);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/permissions.ipp>
#endif
