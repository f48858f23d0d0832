#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>
#include <paddock/detail/workspace/host_files.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// Builds a ToolchainSpec. Every path goes through this class, which drops any that is not safe to expose.
class ToolchainPlan {
 public:
  using Path = std::filesystem::path;
  using Patterns = std::initializer_list<std::string_view>;

  ToolchainPlan(const ManifestSpec& manifest, const std::map<std::string, std::string>& variables,
                std::span<const Path> hidden)
      : variables_(variables) {
    const auto real = [](const Path& path) { return host::real(std::filesystem::absolute(path)); };
    for (const Entry& entry : manifest.entries) {
      if (const auto* copy = std::get_if<source::LocalDir>(&entry.source)) projects_.push_back(real(copy->host));
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      if (mount != nullptr && !mount->cloud) projects_.push_back(real(mount->host));
    }
    untrusted_ = projects_;
    for (const PathGrant& grant : manifest.grants) {
      granted_.push_back(host::tidy(std::filesystem::absolute(grant.path)));
      if (grant.writable) untrusted_.push_back(real(grant.path));
    }
    for (const Path& folder : hidden) hidden_.push_back(real(folder));
  }

  [[nodiscard]] const std::map<std::string, std::string>& variables() const { return variables_; }
  [[nodiscard]] const std::vector<Path>& projects() const { return projects_; }

  [[nodiscard]] std::string variable(const std::string& name) const {
    const auto found = variables_.find(name);
    return found != variables_.end() ? found->second : std::string();
  }

  /// Returns the variable's value if it is an absolute path, and `usual` otherwise.
  [[nodiscard]] Path folder(const std::string& name, const Path& usual = {}) const {
    const Path given = variable(name);
    return given.is_absolute() ? host::tidy(given) : usual;
  }

  /// Empty without a home folder.
  [[nodiscard]] Path in_home(std::string_view path) const {
    const Path home = folder("HOME");
    return home.empty() ? home : home / path;
  }

  /// Resolves the symlinks in `path`. Returns nothing if it is missing, or passes through a folder in which commands
  /// could have created symlinks.
  [[nodiscard]] std::optional<Path> resolve(const Path& path) const {
    if (!path.is_absolute()) return std::nullopt;
    Path here = "/";
    std::string pending = path;
    std::size_t links = 0;
    for (std::string_view rest = pending, name = pop_name(rest); !name.empty(); name = pop_name(rest)) {
      here = name == ".." ? here.parent_path() : here / name;
      if (lies_in_any(here, untrusted_)) return std::nullopt;
      std::error_code not_a_link;
      const Path target = std::filesystem::read_symlink(here, not_a_link);
      if (not_a_link) continue;
      if (++links > limits::symlinks_per_path) return std::nullopt;
      rest = pending = concat({target.native(), "/", rest});
      here = target.is_absolute() ? "/" : here.parent_path();
    }
    return host::present(here) ? std::optional(here) : std::nullopt;
  }

  /// Returns the paths at which to expose a tool's folder, since its scripts may use it with or without symlinks
  /// resolved. The result is empty for a folder that many programs share, such as the home folder.
  [[nodiscard]] std::vector<Path> spellings(const Path& root) const {
    const auto real = resolve(root);
    if (!real || is_shared(*real)) return {};
    return *real == root ? std::vector{root} : std::vector{root, *real};
  }

  /// Shows a host path at `at`, and returns whether it may be shown.
  template <class Source>
  bool show_at(const Path& at, const Path& path) {
    const auto real = resolve(path);
    if (!real || !may_use(*real) || !may_use(at)) return false;
    std::error_code error;
    const bool is_file = std::same_as<Source, toolchain::ReadOnly> && std::filesystem::is_regular_file(*real, error);
    if (!is_file && !host::is_folder(*real)) return false;
    if (!std::same_as<Source, toolchain::ReadOnly> || !shows(at)) add(at, Source{*real});
    return true;
  }

  /// Shows what matches under `root`, and returns whether there is any.
  template <class Source = toolchain::ReadOnly>
  bool show(const Path& root, Patterns patterns) {
    bool any = false;
    for (const Path& spelling : spellings(root)) {
      for (const auto pattern : patterns) {
        for (const Path& path : host::matching(spelling, pattern)) any = show_at<Source>(path, path) || any;
      }
    }
    return any;
  }

  /// Shows the scripts that a manager puts on the PATH. Installing a package rewrites them.
  void show_shims(const Path& root) {
    const std::size_t first = spec.paths.size();
    show<toolchain::Cache>(root, {"shims"});
    for (ToolchainPath& added : std::span(spec.paths).subspan(first)) {
      std::get<toolchain::Cache>(added.source).holds_downloads = false;
    }
  }

  /// Makes `root` a folder that commands can write to, in which they see only what else is shown.
  void scratch(const Path& root) {
    for (const Path& spelling : spellings(root)) {
      if (may_use(spelling)) add(spelling, toolchain::Scratch{});
    }
  }

  /// Hides the configuration files that an installed language or tool keeps in its own folder, because they may hold
  /// secrets.
  void cover_settings(const Path& root, std::string_view installations) {
    for (const Path& spelling : spellings(root)) {
      for (const std::string_view inner : {"", "/envs/*"}) {
        for (const Path& prefix : host::matching(spelling, concat({installations, inner}))) cover_installation(prefix);
      }
    }
  }

  void add(const Path& at, decltype(ToolchainPath::source) source) {
    if (std::ranges::count(spec.paths, at, &ToolchainPath::path) == 0) spec.paths.push_back({at, std::move(source)});
  }

  /// Links each project at the paths that it has through symlinks in the shell's working folder, because tools record
  /// those paths.
  void link_projects() {
    for (Path typed = folder("PWD"); typed.has_relative_path(); typed = typed.parent_path()) {
      const Path real = host::real(typed);
      for (const Path& project : projects_) {
        if (real == typed || !host::within(project, real)) continue;
        const Path other = host::tidy(typed / project.lexically_relative(real));
        const auto overlaps = [&](const Path& path) { return host::overlap(path, other); };
        const bool is_taken = is_visible(other) || std::ranges::any_of(granted_, overlaps) ||
                              std::ranges::any_of(spec.paths, overlaps, &ToolchainPath::path) ||
                              is_sandbox_folder(other);
        if (!is_taken && may_use(other)) add(other, toolchain::Link{project});
      }
    }
  }

  void name(std::string_view tool) {
    if (std::ranges::count(spec.names, tool) == 0) spec.names.emplace_back(tool);
  }

  /// Whether `path` lies in a host path of the plan.
  [[nodiscard]] bool shows(const Path& path) const {
    const ToolchainPath* innermost = nullptr;
    for (const ToolchainPath& shown : spec.paths) {
      if (shown.path.is_absolute() != path.is_absolute() || !host::within(path, shown.path)) continue;
      if (innermost == nullptr || host::within(shown.path, innermost->path)) innermost = &shown;
    }
    return innermost != nullptr && !std::holds_alternative<toolchain::Scratch>(innermost->source);
  }

  [[nodiscard]] static bool is_system(const Path& path) {
    return std::ranges::any_of(std::array{"/usr", "/bin", "/sbin"},
                               [&](const char* folder) { return host::within(path, folder); });
  }

  /// Whether commands see `path`, for whatever reason.
  [[nodiscard]] bool is_visible(const Path& path) const {
    return is_system(path) || shows(path) || lies_in_any(path, projects_) || lies_in_any(path, granted_);
  }

  ToolchainSpec spec;

 private:
  static bool lies_in_any(const Path& path, const std::vector<Path>& folders) {
    return std::ranges::any_of(folders, [&](const Path& folder) { return host::within(path, folder); });
  }

  static bool is_sandbox_folder(const Path& path) {
    const auto holds_it = [&](std::string_view folder) { return is_within(path.native(), folder); };
    return holds_it(sandbox_workspace) || holds_it(sandbox_home(default_user)) ||
           std::ranges::any_of(sandbox_system_folders, holds_it);
  }

  [[nodiscard]] bool is_shared(const Path& real) const {
    const std::array<Path, 8> shared{
        "/tmp", "/opt", "/etc", "/var", "/usr/local", in_home(".local/share"), in_home(".config"), in_home(".cache")};
    return std::ranges::any_of(shared,
                               [&](const Path& one) { return !one.empty() && host::within(host::real(one), real); });
  }

  /// A path that contains a project would expose the original files, and a path inside one would hide the project's
  /// host path.
  [[nodiscard]] bool may_use(const Path& path) const {
    if (path.is_relative()) return true;
    const auto overlaps = [&](const Path& folder) { return host::overlap(path, folder); };
    return !is_shared(path) && std::ranges::none_of(projects_, overlaps) && std::ranges::none_of(hidden_, overlaps);
  }

  void cover_installation(const Path& prefix) {
    if (host::is_link(prefix)) return;  // another name for an installation
    for (const std::string_view name : {".condarc", "condarc", ".mambarc", "bin/postactivate", "conf/settings.xml",
                                        "etc/npmrc", "lib/node_modules/npm/npmrc", "pip.conf", "uv-receipt.toml"}) {
      if (!host::present(prefix / name) || !shows(prefix / name)) continue;
      add(prefix / name, toolchain::Text{name.ends_with(".xml") ? "<settings/>\n" : ""});
    }
    if (host::present(prefix / "pyvenv.cfg")) cover_activation(prefix);
    // Conda notes the URL of each package, with its token. Tools know its environments by the name `conda-meta`.
    for (const std::string_view name : {"conda-meta", "condarc.d", "etc/conda", "init.d", "pkgs"}) {
      if (host::is_folder(prefix / name) && (shows(prefix / name) || name == "conda-meta") && may_use(prefix / name)) {
        add(prefix / name, toolchain::Scratch{});
      }
    }
  }

  /// People add their secrets to the scripts that activate a virtual environment.
  void cover_activation(const Path& prefix) {
    std::string activate = "export VIRTUAL_ENV='";
    for (const char c : prefix.native()) activate += c == '\'' ? std::string_view("'\\''") : std::string_view(&c, 1);
    activate += "'\nexport PATH=\"$VIRTUAL_ENV/bin:$PATH\"\n";
    for (const char* pattern : {"bin/*activate", "bin/activate.*"}) {
      for (const Path& script : host::matching(prefix, pattern)) {
        if (!shows(script) || host::is_link(script) || host::is_folder(script)) continue;
        add(script, toolchain::Text{script.filename() == "activate" ? activate : ""});
      }
    }
  }

  const std::map<std::string, std::string>& variables_;
  std::vector<Path> projects_;
  std::vector<Path> untrusted_;
  std::vector<Path> granted_;
  std::vector<Path> hidden_;
};

}  // namespace paddock::detail
