#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/core/limits.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/sandbox/path.hpp>

// Helpers that inspect host files. They treat an unreadable file as missing.
namespace paddock::detail::host {

namespace fs = std::filesystem;

inline constexpr std::size_t settings_bytes = 256 * limits::kib;

inline bool present(const fs::path& path) { return os::exists(path); }

inline bool is_folder(const fs::path& path) {
  std::error_code missing;
  return fs::is_directory(path, missing);
}

inline bool is_link(const fs::path& path) {
  std::error_code missing;
  return fs::is_symlink(path, missing);
}

/// Removes `.`, `..` and a trailing slash, without resolving symlinks.
inline fs::path tidy(const fs::path& path) { return (path.lexically_normal() / "").parent_path(); }

/// Resolves the symlinks in the part of the path that exists.
inline fs::path real(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(path, error);
  return tidy(error ? path : resolved);
}

inline bool within(const fs::path& inner, const fs::path& outer) { return is_within(inner.native(), outer.native()); }

inline bool overlap(const fs::path& one, const fs::path& other) { return within(one, other) || within(other, one); }

/// Reads the start of a regular file and drops any byte order mark. It does not block on a FIFO.
inline std::string settings_text(const fs::path& path) {
  const auto status = os::status(path);
  if (!status || !status->is_file()) return {};
  const Fd file = os::open(path, Open::no_block);
  std::string text(std::min<std::size_t>(status->size, settings_bytes), '\0');
  text.resize(os::read(file, text).value_or(0));
  return std::string(lines::without_bom(text));
}

/// The value of the first line `name = value`. Empty if there is none.
inline std::string setting(std::string_view text, std::string_view name) {
  while (!text.empty()) {
    std::string_view line = ascii::take_until(text, "\n");
    if (ascii::same_ignoring_case(ascii::trim(ascii::take_until(line, "=")), name)) {
      return std::string(ascii::trim(line));
    }
  }
  return {};
}

/// Returns the names in a folder, sorted.
inline std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for_each_name(os::open(folder, Open::directory), [&](const char* name) { names.emplace_back(name); });
  std::ranges::sort(names);
  return names;
}

/// The paths under `root` that match `pattern`. Each name in it may hold one `*`, which matches no leading dot.
inline std::vector<fs::path> matching(const fs::path& root, std::string_view pattern) {
  std::vector<fs::path> paths{root};
  for (auto glob = pop_name(pattern); !glob.empty(); glob = pop_name(pattern)) {
    const auto star = glob.find('*');
    const auto fits = [&](std::string_view name) {
      return !name.starts_with('.') && name.size() + 1 >= glob.size() && name.starts_with(glob.substr(0, star)) &&
             name.ends_with(glob.substr(star + 1));
    };
    for (const fs::path& folder : std::exchange(paths, {})) {
      if (star == std::string_view::npos) {
        if (present(folder / glob)) paths.push_back(folder / glob);
        continue;
      }
      for (const std::string& name : names_in(folder)) {
        if (fits(name)) paths.push_back(folder / name);
      }
    }
  }
  return paths;
}

/// The absolute folders of a list such as PATH, in order.
inline std::vector<fs::path> search_folders(std::string_view list) {
  std::vector<fs::path> folders;
  while (!list.empty()) {
    const fs::path folder = tidy(ascii::take_until(list, ":"));
    if (folder.is_absolute() && std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  return folders;
}

}  // namespace paddock::detail::host
