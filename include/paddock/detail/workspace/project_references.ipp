#pragma once

#include <paddock/sandbox/project_references.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <utility>

#include <paddock/detail/workspace/host_files.hpp>
#include <paddock/detail/workspace/ignore.hpp>

namespace paddock {
namespace detail {

class ReferenceSearch {
 public:
  ReferenceSearch(const std::filesystem::path& project, const std::vector<std::string>& exclude)
      : project_(host::real(std::filesystem::absolute(project))) {
    for (const std::string& pattern : exclude) excluded_.add_lines(pattern);
  }

  std::vector<ProjectReference> run() && {
    search_project();
    search_environment();
    return std::move(found_);
  }

 private:
  using Kind = ProjectReference::Kind;
  using Path = std::filesystem::path;

  void search_project() {
    std::deque<std::pair<std::string, std::size_t>> waiting{{".", 0}};
    for (std::size_t seen = 0; !waiting.empty() && seen < limits::reference_search_folders; ++seen) {
      const auto [path, depth] = std::move(waiting.front());
      waiting.pop_front();
      const Path folder = host::tidy(project_ / path);
      const bool has_sources = !search_generated(folder) || depth == 0;
      if (!has_sources || depth == limits::reference_search_depth || host::is_link(folder)) continue;
      for (const std::string& name : host::names_in(folder)) {
        std::string inner = join_path(path, name);
        if (name == ".git" || !host::is_folder(folder / name) || excluded_.verdict(inner, true) == true) continue;
        waiting.emplace_back(std::move(inner), depth + 1);
      }
    }
  }

  /// Returns whether a tool made the folder.
  bool search_generated(const Path& folder) {
    if (host::present(folder / "pyvenv.cfg") || host::present(folder / "conda-meta")) {
      search_python(folder);
      return true;
    }
    if (folder.filename() == "node_modules") {
      search_node_modules(folder);
      return true;
    }
    return std::ranges::any_of(std::array{"CMakeCache.txt", "meson-info/meson-info.json"}, [&](const char* name) {
      if (names_project(host::settings_text(folder / name))) found_.push_back({Kind::build_folder, folder / name});
      return host::present(folder / name);
    });
  }

  void search_node_modules(const Path& folder) {
    for (const char* pattern : {"*", "@*/*"}) {
      for (const Path& package : host::matching(folder, pattern)) {
        std::error_code not_a_link;
        const Path target = std::filesystem::read_symlink(package, not_a_link);
        if (target.is_absolute() && host::within(host::real(target), project_)) {
          found_.push_back({Kind::package_link, package});
        }
      }
    }
  }

  void search_environment() {
    const auto search_all = [&](const Path& root, std::string_view pattern) {
      if (!root.is_absolute()) return;
      for (const Path& prefix : host::matching(root, pattern)) search_python(prefix);
    };
    for (const Path& folder : host::search_folders(ascii::variable("PATH"))) {
      search_python(folder.parent_path());
      if (folder.filename() != "shims") continue;
      for (const char* installs : {"versions/*", "installs/python/*"}) search_all(folder.parent_path(), installs);
    }
    for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) search_all(ascii::variable(name), ".");
    search_all(ascii::variable("WORKON_HOME"), "*");
    for (const char* usual :
         {".local", ".virtualenvs/*", ".local/share/virtualenvs/*", ".cache/pypoetry/virtualenvs/*"}) {
      search_all(ascii::variable("HOME"), usual);
    }
  }

  void search_python(const Path& prefix) {
    if (!prefixes_.insert(host::real(prefix)).second) return;
    for (const Path& packages : host::matching(prefix, "lib/py*/*-packages")) {
      for (const std::string& name : host::names_in(packages)) {
        const bool lists_folders = name.ends_with(".pth") || name.ends_with(".egg-link");
        if (!lists_folders && !(name.starts_with('_') && name.ends_with(".py"))) continue;
        const std::string text = host::settings_text(packages / name);
        // Build backends that do not list a folder write a module that maps the package's name to it.
        if (lists_folders ? lists_project(text, packages, host::real(prefix)) : names_project(text)) {
          found_.push_back({Kind::editable_install, packages / name});
        }
      }
    }
  }

  [[nodiscard]] bool lists_project(std::string_view lines, const Path& packages, const Path& prefix) const {
    while (!lines.empty()) {
      const std::string_view line = ascii::trim(ascii::take_until(lines, "\n"));
      if (line.starts_with("import ") && names_project(line)) return true;
      const Path listed = host::real(packages / line);
      const bool is_installed = host::within(listed, host::real(packages)) ||
                                (host::within(prefix, project_) && prefix != project_ && host::within(listed, prefix));
      if (!is_installed && host::overlap(listed, project_)) return true;
    }
    return false;
  }

  [[nodiscard]] bool names_project(std::string_view text) const {
    const std::string& name = project_.native();
    for (auto at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
      if (ascii::contains("/'\"\r\n", text.substr(at + name.size(), 1))) return true;
    }
    // Tools record a path as it was typed, which may be through a link.
    while (!text.empty()) {
      const std::string_view piece = ascii::take_until(text, "='\"\r\n");
      if (piece.starts_with('/') && !piece.starts_with("//") && host::within(host::real(piece), project_)) return true;
    }
    return false;
  }

  const Path project_;
  IgnoreFile excluded_;
  std::set<Path> prefixes_;
  std::vector<ProjectReference> found_;
};

}  // namespace detail

PADDOCK_INLINE std::vector<ProjectReference> project_references(const std::filesystem::path& project,
                                                                const std::vector<std::string>& exclude) {
  return detail::ReferenceSearch(project, exclude).run();
}

}  // namespace paddock
