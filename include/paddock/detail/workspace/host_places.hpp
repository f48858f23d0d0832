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

/// Where on the host a workspace path came from.
struct HostPlace {
  const HostFolder* folder = nullptr;
  std::string path{};

  auto operator<=>(const HostPlace&) const = default;
};

/// Maps workspace paths back to the host, by a checked manifest.
class HostPlaces {
 public:
  explicit HostPlaces(const ManifestSpec& manifest) {
    for (const auto& entry : manifest.entries) {
      if (!std::holds_alternative<source::Dir>(entry.source)) entries_.emplace(entry.path, &entry);
      if (const auto* dir = std::get_if<source::LocalDir>(&entry.source)) copied_folders_.insert(dir->host);
    }
  }

  /// Whether the path is on the host already.
  [[nodiscard]] bool is_mounted(std::string_view path) const {
    const Entry* entry = entry_of(path);
    return entry != nullptr && std::holds_alternative<source::Mount>(entry->source);
  }

  /// The copied or mounted host folder that holds `path`, and the way from there. The first is empty if there is none.
  [[nodiscard]] std::pair<std::filesystem::path, std::string> folder_of(std::string_view path) const {
    const Entry* entry = entry_of(path);
    if (entry == nullptr) return {};
    const auto* dir = std::get_if<source::LocalDir>(&entry->source);
    const auto* mount = std::get_if<source::Mount>(&entry->source);
    if (dir == nullptr && mount == nullptr) return {};
    return {dir != nullptr ? dir->host : mount->host, std::string(relative_path(path, entry->path))};
  }

  /// Empty if `now`, which is at `path` or null, has no place on the host. What the manifest names on the host keeps
  /// its kind: a link in its place would lead the next copy anywhere.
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

  /// One copied folder within another is reached from the outer one, whose changes could have made it a link.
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
