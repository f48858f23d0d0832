#pragma once

#include <paddock/detail/sandbox/permissions.hpp>

#include <algorithm>

#include <paddock/core/text.hpp>

namespace paddock::detail {

/// Returns the value at `path` or at its nearest ancestor, or null if there is none.
template <class Value>
const Value* nearest_above(const std::map<std::string, Value, std::less<>>& by_path, std::string_view path) {
  for (;; path = parent_path(path)) {
    if (const auto found = by_path.find(path); found != by_path.end()) return &found->second;
    if (path == ".") return nullptr;
  }
}

PADDOCK_INLINE std::map<std::string, Ownership, std::less<>> ownerships(const ManifestSpec& manifest) {
  std::map<std::string, Ownership, std::less<>> found{{".", {}}};
  for (const Entry& entry : manifest.entries) {
    const EntryOptions& options = entry.options;
    if (options.owner.empty() && options.group.empty() && !options.permissions) continue;
    Ownership ownership = *nearest_above(found, entry.path);
    if (!options.owner.empty()) ownership.owner = options.owner;
    if (!options.group.empty()) ownership.group = options.group;
    ownership.permissions = options.permissions.value_or(ownership.permissions);
    found[entry.path] = std::move(ownership);
  }
  return found;
}

inline Right right_of(const ManifestSpec& manifest, const Ownership& ownership, const std::string& user) {
  const auto group = std::ranges::find(manifest.groups, ownership.group, &Group::name);
  const bool is_member = group != manifest.groups.end() && std::ranges::count(group->users, user) != 0;
  const unsigned bits = ownership.permissions >> (ownership.owner == user ? 6U : is_member ? 3U : 0U);
  if ((bits & 04U) == 0) return Right::none;
  return (bits & 02U) == 0 ? Right::read : Right::write;
}

PADDOCK_INLINE Rights::Rights(const ManifestSpec& manifest, std::string_view user)
    : user_(user.empty() ? default_user : user) {
  if (manifest.users.empty()) return;
  const auto all = ownerships(manifest);
  const auto add = [&](const std::string& path, const Ownership& ownership) {
    const Right around = at(path);
    const Right right = right_of(manifest, ownership, user_);
    if (around != Right::none && right != around) changes_[path] = right;
  };
  add(".", all.at("."));  // the root comes first, though some names sort before it
  for (const auto& [path, ownership] : all) add(path, ownership);
}

PADDOCK_INLINE Right Rights::at(std::string_view path) const {
  const Right* right = changes_.empty() ? nullptr : nearest_above(changes_, path);
  return right != nullptr ? *right : Right::write;
}

PADDOCK_INLINE void Rights::check_read(std::string_view path) const {
  if (at(path) == Right::none) refuse_path(path, concat({"cannot be opened by the user ", user_}));
}

PADDOCK_INLINE void Rights::check_write(std::string_view path) const {
  if (at(path) != Right::write) refuse_path(path, concat({"cannot be changed by the user ", user_}));
}

PADDOCK_INLINE void Rights::check_remove(std::string_view path) const {
  check_write(path);
  for (const auto& change : changes_) {
    if (!is_within(change.first, path)) continue;
    refuse_path(path, concat({"cannot be removed by the user ", user_, ": '", printable(change.first),
                              "' has permissions of its own"}));
  }
}

PADDOCK_INLINE std::map<std::string, Rights> rights_by_user(const ManifestSpec& manifest) {
  std::map<std::string, Rights> rights;
  rights.try_emplace("", manifest, "");
  for (const auto& user : manifest.users) rights.try_emplace(user, manifest, user);
  return rights;
}

}  // namespace paddock::detail
