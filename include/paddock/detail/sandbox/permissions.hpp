#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// The access rights in a workspace that has users. They depend only on the manifest, so they need no owners on disk,
// and neither a command nor a snapshot can change them.
namespace paddock::detail {

enum class Right : std::uint8_t { none, read, write };

struct Ownership {
  std::string owner{default_user};
  std::string group{};  ///< Empty for none.
  unsigned permissions = 0755;
};

/// Returns the ownership of each entry that sets an owner, a group or permissions, by path. Unset fields are inherited
/// from the enclosing entry, and an ownership applies to everything beneath its path until another overrides it. The
/// result always contains ".". `manifest` must have been checked.
PADDOCK_INLINE std::map<std::string, Ownership, std::less<>> ownerships(const ManifestSpec& manifest);

/// One user's access rights, by path. If the manifest has no users, everything is writable.
class Rights {
 public:
  /// An empty `user` is the default one.
  PADDOCK_INLINE Rights(const ManifestSpec& manifest, std::string_view user);

  /// The paths at which the right differs from that of the folder above. The root inherits `write`. No path is listed
  /// beneath one whose right is `none`.
  [[nodiscard]] const std::map<std::string, Right, std::less<>>& changes() const { return changes_; }

  /// Returns the right at a normalised path in the workspace.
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

/// Returns every user's rights, keyed by `Command::user`. The default user has the empty name.
PADDOCK_INLINE std::map<std::string, Rights> rights_by_user(const ManifestSpec& manifest);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/permissions.ipp>
#endif
