#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// The host location that a workspace path was copied or mounted from.
struct HostPlace {
  const HostFolder* folder = nullptr;
  std::string path{};

  auto operator<=>(const HostPlace&) const = default;
};

/// Maps workspace paths to host locations, using a checked manifest.
class HostPlaces {
 public:
  explicit HostPlaces(const ManifestSpec& manifest) {
    for (const auto& entry : manifest.entries) {
      if (!std::holds_alternative<source::Dir>(entry.source)) entries_.emplace(entry.path, &entry);
      if (const auto* dir = std::get_if<source::LocalDir>(&entry.source)) copied_folders_.insert(dir->host);
    }
  }

  /// Returns whether the path is in a mounted folder.
  [[nodiscard]] bool is_mounted(std::string_view path) const {
    const Entry* entry = entry_of(path);
    return entry != nullptr && std::holds_alternative<source::Mount>(entry->source);
  }

  /// Returns the copied or mounted host folder that contains `path`, and the path relative to it. The folder is empty
  /// if there is none.
  [[nodiscard]] std::pair<std::filesystem::path, std::string> folder_of(std::string_view path) const {
    const Entry* entry = entry_of(path);
    if (entry == nullptr) return {};
    const auto* dir = std::get_if<source::LocalDir>(&entry->source);
    const auto* mount = std::get_if<source::Mount>(&entry->source);
    if (dir == nullptr && mount == nullptr) return {};
    return {dir != nullptr ? dir->host : mount->host, std::string(relative_path(path, entry->path))};
  }

  /// Returns the host location for `path`, if it has one. `now` is the entry at `path`, or null. A host file that the
  /// manifest names must stay a file, because a symlink there could redirect the next copy to any path.
  [[nodiscard]] std::optional<HostPlace> find(const std::string& path, const TreeEntry* now) {
    const Entry* entry = entry_of(path);
    if (entry == nullptr) return std::nullopt;
    if (const auto [folder, inner] = folder_of(path); !folder.empty() && inner != ".") return place(folder, inner);
    const auto* file = std::get_if<source::LocalFile>(&entry->source);
    if (file == nullptr || path != entry->path || (now != nullptr && !now->is_file())) return std::nullopt;
    return place(file->host.parent_path(), file->host.filename().native());
  }

 private:
  [[nodiscard]] const Entry* entry_of(std::string_view path) const {
    while (path != "." && !entries_.contains(path)) path = parent_path(path);
    const auto found = entries_.find(path);
    return found != entries_.end() ? found->second : nullptr;
  }

  /// A copied folder that is nested in another is opened from the outer one, because applying the outer one's changes
  /// could have replaced it with a symlink.
  HostPlace place(const std::filesystem::path& host, std::string_view inner) {
    std::filesystem::path base = host;
    for (auto outer = host; outer.has_relative_path() && outer.filename() != "..";) {
      outer = outer.parent_path();
      if (copied_folders_.contains(outer)) base = outer;
    }
    const std::string between = base == host ? "." : host.lexically_relative(base).native();
    return {&folders_.try_emplace(base, base).first->second, join_path(between, inner)};
  }

  std::map<std::string_view, const Entry*> entries_;
  std::set<std::filesystem::path> copied_folders_;
  std::map<std::filesystem::path, HostFolder> folders_;
};

}  // namespace paddock::detail
