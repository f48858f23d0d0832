#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>

namespace paddock {

namespace limits {
/// How deep `project_references` looks into a project, and at how many of its folders.
inline constexpr std::size_t reference_search_depth = 4;
inline constexpr std::size_t reference_search_folders = 20'000;
}  // namespace limits

/// A file that names a project by its host path. A tool that reads it uses whatever is at that path, so in a copy that
/// lies elsewhere, tests would run the original's code.
struct ProjectReference {
  enum class Kind : std::uint8_t {
    editable_install,  ///< Of a Python package.
    build_folder,      ///< Configured by CMake or Meson.
    package_link,      ///< An absolute link in `node_modules`.
  };

  Kind kind = Kind::editable_install;
  std::filesystem::path file{};
};

/// Looks in the project, except in what `exclude` leaves out of a copy, and in the Python environments that this
/// process's variables lead to. It runs no program, and skips what it cannot read.
[[nodiscard]] PADDOCK_INLINE std::vector<ProjectReference> project_references(
    const std::filesystem::path& project, const std::vector<std::string>& exclude = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/project_references.ipp>
#endif
