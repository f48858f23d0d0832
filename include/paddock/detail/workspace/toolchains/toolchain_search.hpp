#pragma once

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/workspace/toolchains/toolchain_plan.hpp>

namespace paddock::detail {

/// Knows where each kind of toolchain is, and which of its subfolders hold no credentials.
class ToolchainSearch {
 public:
  explicit ToolchainSearch(ToolchainPlan& plan)
      : plan_(plan),
        path_(host::search_folders(plan.variable("PATH"))),
        data_(plan.folder("XDG_DATA_HOME", plan.in_home(".local/share"))),
        cache_(plan.folder("XDG_CACHE_HOME", plan.in_home(".cache"))),
        config_(plan.folder("XDG_CONFIG_HOME", plan.in_home(".config"))) {}

  void run() {
    add_shim_manager("pyenv", "PYENV_ROOT");
    add_shim_manager("nodenv", "NODENV_ROOT");
    add_shim_manager("goenv", "GOENV_ROOT");
    add_uv();
    add_rust();
    add_node_managers();
    add_asdf();
    add_mise();
    add_sdkman();
    add_installations();
    for (const Path& project : plan_.projects()) {
      add_project_environments(project);
      add_version_files_above(project);
    }
    add_go_folders();
    add_package_caches();
    set_search_path();
    plan_.link_projects();
  }

 private:
  using Path = std::filesystem::path;
  using Cache = toolchain::Cache;

  /// Returns the folder that `variable` names. Failing that, it returns the parent of a PATH folder that has `marker`
  /// beside it, or else `usual`.
  [[nodiscard]] Path root_of(const std::string& variable, std::string_view marker, const Path& usual) const {
    const auto found = std::ranges::find_if(path_, [&](const Path& on) {
      return !ToolchainPlan::is_system(on) && plan_.resolve(on.parent_path() / marker);
    });
    return plan_.folder(variable, found != path_.end() ? found->parent_path() : usual);
  }

  void note_tool(std::string_view name, const std::string& variable, const Path& root) {
    plan_.name(name);
    plan_.spec.environment[variable] = root;
  }

  /// Shows a manager's folder of installed versions, each of which matches `each` in it.
  bool show_versions(const Path& root, std::string_view folder, std::string_view each = "*") {
    if (!plan_.show(root, {folder})) return false;
    plan_.cover_settings(root, concat({folder, "/", each}));
    return true;
  }

  void add_shim_manager(const std::string& name, const std::string& variable) {
    const Path root = root_of(variable, "libexec/" + name, plan_.in_home("." + name));
    if (!show_versions(root, "versions")) return;
    plan_.show(root, {"bin", "libexec", name + ".d", "version", "plugins/*/bin", "plugins/*/etc", "plugins/*/libexec",
                      "plugins/*/shims"});
    plan_.show_shims(root);
    note_tool(name, variable, root);
  }

  void add_uv() {
    const Path pythons = plan_.folder("UV_PYTHON_INSTALL_DIR", data_ / "uv/python");
    if (show_versions(pythons, ".")) note_tool("uv", "UV_PYTHON_INSTALL_DIR", pythons);
    if (show_versions(plan_.folder("UV_TOOL_DIR", data_ / "uv/tools"), ".")) plan_.name("uv");
    const Path cache = plan_.folder("UV_CACHE_DIR", cache_ / "uv");
    if (!host::present(cache / "CACHEDIR.TAG") || !plan_.show<Cache>(cache, {"."})) return;
    note_tool("uv", "UV_CACHE_DIR", cache);
    plan_.spec.environment["UV_LINK_MODE"] = "copy";  // the cache is another mount than the project
    plan_.spec.offline_environment["UV_OFFLINE"] = "1";
  }

  void add_rust() {
    const Path rustup = plan_.folder("RUSTUP_HOME", plan_.in_home(".rustup"));
    if (plan_.resolve(rustup / "toolchains")) {
      plan_.scratch(rustup);
      plan_.show(rustup, {"toolchains", "settings.toml"});
      note_tool("rustup", "RUSTUP_HOME", rustup);
      plan_.spec.environment["RUSTUP_AUTO_INSTALL"] = "0";
    }
    const Path cargo = root_of("CARGO_HOME", "bin/rustup", plan_.in_home(".cargo"));
    if (plan_.spellings(cargo).empty()) return;
    plan_.scratch(cargo);
    plan_.show(cargo, {"bin"});
    plan_.show<Cache>(cargo, {"registry", "git"});
    note_tool("cargo", "CARGO_HOME", cargo);
    plan_.spec.offline_environment["CARGO_NET_OFFLINE"] = "true";
  }

  void add_node_managers() {
    const Path nvm = plan_.folder("NVM_DIR", plan_.in_home(".nvm"));
    if (show_versions(nvm, "versions", "*/*")) {
      plan_.show(nvm, {"alias", "nvm.sh", "nvm-exec"});
      note_tool("nvm", "NVM_DIR", nvm);
    }
    const Path fnm = plan_.folder("FNM_DIR", host::present(data_ / "fnm") ? data_ / "fnm" : plan_.in_home(".fnm"));
    if (show_versions(fnm, "node-versions", "*/installation")) {
      plan_.show(fnm, {"aliases"});
      note_tool("fnm", "FNM_DIR", fnm);
    }
    const Path volta = plan_.folder("VOLTA_HOME", plan_.in_home(".volta"));
    if (show_versions(volta, "tools/image", "*/*")) {
      plan_.scratch(volta);
      plan_.show(volta, {"bin", "layout.v*", "tools/inventory", "tools/shared", "tools/user"});
      note_tool("volta", "VOLTA_HOME", volta);
    }
  }

  void add_asdf() {
    const Path root = plan_.folder("ASDF_DATA_DIR", plan_.in_home(".asdf"));
    if (!show_versions(root, "installs", "*/*")) return;
    plan_.show(root, {"plugins/*/bin", "plugins/*/lib", "plugins/*/shims"});
    plan_.show_shims(root);
    plan_.show(plan_.folder("ASDF_DIR", root), {"bin", "lib", "version.txt"});
    plan_.show_at<toolchain::ReadOnly>(".tool-versions", plan_.in_home(".tool-versions"));
    note_tool("asdf", "ASDF_DATA_DIR", root);
  }

  void add_mise() {
    const Path root = plan_.folder("MISE_DATA_DIR", data_ / "mise");
    if (!show_versions(root, "installs", "*/*")) return;
    plan_.scratch(root);
    plan_.show_shims(root);
    plan_.add(".config/mise/config.toml", toolchain::Text{mise_versions(config_ / "mise/config.toml")});
    note_tool("mise", "MISE_DATA_DIR", root);
    plan_.spec.environment["MISE_TRUSTED_CONFIG_PATHS"] = "/";  // or it would ask about the project's file
    plan_.spec.offline_environment["MISE_OFFLINE"] = "1";
  }

  /// Extracts the simple version entries of the `tools` table. The rest of the file may hold secrets.
  static std::string mise_versions(const Path& file) {
    const std::string text = host::settings_text(file);
    std::string versions = "[tools]\n";
    bool in_tools = false;
    for (std::string_view rest = text; !rest.empty();) {
      std::string_view line = ascii::take_until(rest, "\n");
      line = ascii::trim(ascii::take_until(line, "#"));
      if (line.starts_with('[')) in_tools = line == "[tools]";
      const bool is_whole = line.ends_with('"') || line.ends_with('\'') || line.ends_with(']');
      const bool is_plain = ascii::contains(line, "=") && !ascii::contains(line, "{") && !ascii::contains(line, "//");
      if (in_tools && is_whole && is_plain) versions.append(line).append("\n");
    }
    return versions;
  }

  void add_sdkman() {
    if (show_versions(plan_.folder("SDKMAN_DIR", plan_.in_home(".sdkman")), "candidates", "*/*")) plan_.name("SDKMAN");
  }

  /// Adds standalone installations, which no version manager controls.
  void add_installations() {
    for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME"}) {
      add_installation(plan_.folder(variable));
    }
    for (const Path& folder : path_) {
      add_installation(folder.parent_path());
      for (const char* program : {"python3", "node", "go", "java"}) {
        if (const auto real = plan_.resolve(folder / program)) add_installation(real->parent_path().parent_path());
      }
    }
  }

  void add_installation(const Path& prefix) {
    const auto real = plan_.resolve(prefix);
    if (!real || ToolchainPlan::is_system(*real) || (plan_.shows(prefix / "bin") && plan_.shows(*real / "bin"))) return;
    // The programs of these package managers need the whole of their stores.
    if (ascii::contains(real->native(), "/Cellar/") || host::present(prefix / "Cellar")) return;
    if (host::within(*real, "/nix") || host::within(*real, "/snap")) return;
    const auto has = [&](std::string_view pattern) { return !host::matching(prefix, pattern).empty(); };
    const auto show = [&](std::string_view name, ToolchainPlan::Patterns patterns) {
      if (!plan_.show(prefix, patterns)) return;
      plan_.cover_settings(prefix, ".");
      plan_.name(name);
    };
    if (has("conda-meta")) {
      show("conda", {"bin", "condabin", "sbin", "lib", "lib64", "libexec", "include", "share", "go", "compiler_compat",
                     "*-linux-gnu", "ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf"});
    } else if (has("pyvenv.cfg")) {
      show("a virtual environment", {"bin", "lib", "lib64", "include", "share", "pyvenv.cfg"});
      const Path base = interpreter_of(prefix);
      if (!host::present(base / "pyvenv.cfg")) add_installation(base);
    } else if (is_python(prefix)) {
      show("Python", {"bin", "lib", "lib64", "include"});
    } else if (has("bin/node") && (has("include/node") || has("lib/node_modules"))) {
      show("Node.js", {"bin", "lib/node_modules", "include/node"});
    } else if (has("bin/go") && has("pkg/tool")) {
      show("Go", {"bin", "pkg", "src", "lib", "api", "misc", "go.env", "VERSION"});
    } else if (has("bin/java") && has("release")) {
      show("Java", {"bin", "lib", "jre", "jmods", "include", "release", "conf/security", "conf/logging.properties"});
    }
  }

  static bool is_python(const Path& prefix) {
    return prefix.is_absolute() && !host::matching(prefix, "lib/py*/os.py").empty();
  }

  /// The installation that a virtual environment says it was made from.
  static Path interpreter_of(const Path& environment) {
    const Path home = host::setting(host::settings_text(environment / "pyvenv.cfg"), "home");
    return home.is_absolute() ? host::tidy(home).parent_path() : Path();
  }

  /// The Python environments that the user has, and that are shown only if a project selects them.
  [[nodiscard]] std::vector<Path> known_environments() const {
    std::vector<Path> conda{plan_.folder("CONDA_EXE").parent_path().parent_path(), plan_.folder("MAMBA_ROOT_PREFIX"),
                            data_ / "mamba"};
    for (const char* usual : {"miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda"}) {
      conda.push_back(plan_.in_home(usual));
    }
    std::vector<Path> known = conda;
    std::vector<Path> stores{plan_.folder("WORKON_HOME", plan_.in_home(".virtualenvs")), plan_.in_home(".venvs"),
                             data_ / "virtualenvs", cache_ / "pypoetry/virtualenvs"};
    for (const Path& root : conda) stores.push_back(root / "envs");
    for (const Path& store : stores) {
      if (store.is_absolute()) std::ranges::move(host::matching(store, "*"), std::back_inserter(known));
    }
    return known;
  }

  /// A path that comes from a project's file is untrusted. It is only compared with the environments that the user is
  /// known to have.
  void select(const Path& wanted) {
    for (const Path& known : known_environments()) {
      if (plan_.resolve(known) == host::real(wanted)) add_installation(known);
    }
    const Path programs = host::real(wanted) / "bin";
    const bool is_environment = is_python(wanted) || host::present(wanted / "pyvenv.cfg");
    if (!is_environment || plan_.is_visible(programs)) return;
    plan_.spec.warnings.push_back(concat({"the project's virtual environment needs '", printable(wanted.native()),
                                          "', which commands do not see. Put its bin folder on your PATH"}));
  }

  void add_project_environments(const Path& project) {
    std::vector<Path> environments = host::matching(project, "*/pyvenv.cfg");
    for (Path& file : environments) file = file.parent_path();
    environments.insert(environments.end(), {project / ".venv", project / ".env"});
    const Path active = plan_.folder("VIRTUAL_ENV");
    if (!active.empty() && std::ranges::count(environments, active) == 0 && host::within(active, project)) {
      environments.push_back(active);
    }
    for (const Path& environment : environments) {
      if (host::is_link(environment) && host::is_folder(environment)) select(host::real(environment));
      const Path base = interpreter_of(environment);
      if (!base.empty() && !host::present(base / "pyvenv.cfg")) select(base);
    }
  }

  /// Managers look for these in every folder above the working one.
  void add_version_files_above(const Path& project) {
    if (plan_.spec.names.empty()) return;
    for (Path folder = project; folder.has_relative_path();) {
      folder = folder.parent_path();
      for (const char* name : {".python-version", ".node-version", ".nvmrc", ".go-version", ".tool-versions",
                               "rust-toolchain", "rust-toolchain.toml"}) {
        std::error_code missing;
        if (std::filesystem::is_regular_file(std::filesystem::symlink_status(folder / name, missing))) {
          plan_.show_at<toolchain::ReadOnly>(folder / name, folder / name);
        }
      }
    }
  }

  void add_go_folders() {
    const std::string saved = host::settings_text(config_ / "go/env");
    const auto setting = [&](const std::string& name, const Path& usual) {
      const std::string given = plan_.variable(name);
      const auto folders = host::search_folders(given.empty() ? host::setting(saved, name) : given);
      return folders.empty() ? usual : folders.front();
    };
    const Path root = setting("GOPATH", plan_.in_home("go"));
    const Path modules = setting("GOMODCACHE", root / "pkg/mod");
    if (host::present(root / "pkg/mod")) plan_.show(root, {"bin"});
    if (!host::present(modules / "cache") || !plan_.show<Cache>(modules, {"."})) return;
    plan_.scratch(modules / "cache/vcs");  // clones, with the URLs of their remotes
    note_tool("Go", "GOMODCACHE", modules);
    plan_.spec.offline_environment["GOPROXY"] = "off";
  }

  /// These do not depend on their paths, so they go where tools look for them in the sandbox's home folder.
  void add_package_caches() {
    const Path npm = plan_.folder("npm_config_cache", plan_.folder("NPM_CONFIG_CACHE", plan_.in_home(".npm")));
    if (plan_.show_at<Cache>(".npm/_cacache", npm / "_cacache")) {
      plan_.spec.offline_environment["npm_config_offline"] = "true";
    }
    plan_.show_at<Cache>(".cache/node/corepack", cache_ / "node/corepack");
    if (plan_.show_at<Cache>(".m2/repository", plan_.in_home(".m2") / "repository")) {
      plan_.spec.offline_environment["MAVEN_ARGS"] = "--offline";
    }
    const Path gradle = plan_.folder("GRADLE_USER_HOME", plan_.in_home(".gradle"));
    for (const char* part : {"caches/modules-2", "wrapper/dists"})
      plan_.show_at<Cache>(Path(".gradle") / part, gradle / part);
  }

  /// Exposes only the version managers and the symlinks into toolchains from a folder such as ~/.local/bin, whose
  /// scripts may hold secrets. Returns whether there were any.
  bool show_programs_in(const Path& folder) {
    if (!plan_.resolve(folder)) return false;
    bool any = false;
    for (const char* manager : {"uv", "uvx", "fnm", "asdf", "mise", "micromamba"}) {
      if (host::is_folder(folder / manager) ||
          !plan_.show_at<toolchain::ReadOnly>(folder / manager, folder / manager)) {
        continue;
      }
      if (manager != std::string_view("uvx")) plan_.name(manager);
      any = true;
    }
    for (const std::string& name : host::names_in(folder)) {
      const auto target = host::is_link(folder / name) ? plan_.resolve(folder / name) : std::nullopt;
      if (!target || !(plan_.shows(*target) || (name.starts_with("python") && plan_.is_visible(*target)))) continue;
      plan_.add(folder / name, toolchain::Link{*target});
      any = true;
    }
    return any;
  }

  void set_search_path() {
    std::string list;
    for (const Path& folder : path_) {
      // The folder may be a symlink, such as fnm's per-shell link or another name for a project's folder.
      const Path shown = plan_.is_visible(folder) ? folder : host::real(folder);
      const bool is_visible = plan_.is_visible(shown);
      if (is_visible || show_programs_in(folder)) list += (is_visible ? shown : folder).native() + ":";
    }
    list += "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
    std::string& value = plan_.spec.environment["PATH"];
    for (const Path& folder : host::search_folders(list))
      value.append(value.empty() ? "" : ":").append(folder.native());
  }

  ToolchainPlan& plan_;
  const std::vector<Path> path_;
  const Path data_;
  const Path cache_;
  const Path config_;
};

}  // namespace paddock::detail
