#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/backends/docker/engine.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// The users of a sandbox share one user id. Each has a container of its own, whose mounts give it its rights, its home
// folder and its name.
namespace paddock::detail::docker {

struct Owner {
  std::uint32_t user = 0;
  std::uint32_t group = 0;

  [[nodiscard]] std::string text() const { return concat({std::to_string(user), ":", std::to_string(group)}); }
};

/// The manifest's users, and the default user.
inline std::vector<std::string> users_of(const ManifestSpec& manifest) {
  std::vector<std::string> users = manifest.users;
  users.emplace_back(default_user);
  return users;
}

inline std::string home_of(std::string_view user) { return concat({"/home/", user}); }

/// The numeric id of the manifest's group at this index.
inline std::string group_id(std::size_t index) { return std::to_string(60'000 + index); }

inline std::vector<std::string> group_ids_of(const ManifestSpec& manifest, const std::string& user) {
  std::vector<std::string> ids;
  for (const auto& [index, group] : ranges::views::enumerate(manifest.groups)) {
    if (std::ranges::count(group.users, user) != 0) ids.push_back(group_id(index));
  }
  return ids;
}

/// Makes `passwd-USER`, `group-USER` and `home-USER` in the working folder. The image's own accounts come second.
inline std::string accounts_script(const ManifestSpec& manifest, Owner owner) {
  std::string groups;
  for (const auto& [index, group] : ranges::views::enumerate(manifest.groups)) {
    groups += word(concat({group.name, ":x:", group_id(index), ":"}));
  }
  std::string script = concat({"owner=", owner.text(), R"sh(
    hand_over() { [ "$(stat -c %u:%g "$1")" = $owner ] || chown -hR $owner "$@"; }
    login_shell=$(command -v bash) || login_shell=/bin/sh
    account() {
      { echo "$1:x:$owner::$2:$login_shell"; cat /etc/passwd || :; } >"passwd-$1" 2>/dev/null
      { printf '%s\n' "$1:x:${owner#*:}:")sh",
                               groups, R"sh(; cat /etc/group || :; } >"group-$1" 2>/dev/null
      mkdir -p "home-$1"; hand_over "home-$1"
    })sh"});
  for (const auto& user : users_of(manifest)) script += concat({"\naccount", word(user), word(home_of(user))});
  return script;
}

}  // namespace paddock::detail::docker
