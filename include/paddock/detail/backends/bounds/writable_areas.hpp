#pragma once

#include <algorithm>
#include <variant>

#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// Whether an area, of either backend, is a folder in which commands can use the machine's disks. Cloud storage is not,
/// and would be slow to measure.
template <class AnyArea>
bool takes_disk_space(const AnyArea& area, const ManifestSpec& manifest) {
  return area.writable && !area.is_file && std::ranges::none_of(manifest.entries, [&](const auto& entry) {
           const auto* mount = std::get_if<source::Mount>(&entry.source);
           return mount != nullptr && mount->cloud && entry.path == area.path;
         });
}

}  // namespace paddock::detail
