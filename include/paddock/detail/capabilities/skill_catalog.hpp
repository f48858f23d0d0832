#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/capabilities/skill_file.hpp>
#include <paddock/detail/capabilities/workspace_copy.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/git/git_source.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

/// A skill that has been validated and can be copied into a sandbox.
struct CatalogSkill {
  std::string description;
  std::string path;  ///< The skill's folder in the workspace.
  std::vector<Entry> entries;

  /// Copies the skill into the workspace, unless the project has its own version. Returns whether it copied anything.
  bool install(const RunContext& run) const {  // NOLINT(*-use-nodiscard)
    const Session root = root_session(run);
    if (root.stat(path, Symlinks::no_follow) && !root.stat(users_folder())) {
      if (root.stat(path + "/SKILL.md")) return false;
      throw SandboxError("the project has a folder " + path + " of its own");
    }
    reserve_path(root, path, {.ephemeral = true});
    if (root.stat(user_file(run))) return false;
    root.make_dir(users_folder());
    add_entries(root, entries, {.stop = run.stop()});
    root.write(user_file(run), "");
    return true;
  }

  /// Installs a skill that the model asks for. Snapshots lack the copy, but keep the reserved path that marks it.
  [[nodiscard]] bool load(const RunContext& run) const {
    if (!install(run)) return false;
    reserve_path(root_session(run), users_folder());
    return true;
  }

  /// Whether it was loaded into this workspace, or into the one that this was restored from.
  [[nodiscard]] bool was_loaded(const RunContext& run) const {
    return LockedWorkspace(run.sandbox()).notes().reserved.lie_in(users_folder());
  }

  /// Runs that mount the same project share one copy, so only the last run to release it removes it.
  void release(const RunContext& run) const {
    const Session root = root_session(run);
    if (!root.stat(user_file(run))) return;
    root.remove(user_file(run));
    if (root.list(users_folder()).empty()) remove_copy(root, path);
  }

  /// Holds one file for each user of the copy. It also distinguishes paddock's copy from the project's own files.
  [[nodiscard]] std::string users_folder() const { return path + "/.paddock-copy"; }
  [[nodiscard]] std::string user_file(const RunContext& run) const {
    return join_path(users_folder(), run.owns_sandbox() ? run.run_id() : std::string_view(run.sandbox().id()));
  }
};

/// The skills of one Skills capability, by name.
class SkillCatalog {
 public:
  explicit SkillCatalog(std::string_view path) : path_(normal_path(path)) {}

  [[nodiscard]] const std::map<std::string, CatalogSkill>& skills() const { return skills_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// `files` must include SKILL.md. An invalid skill is a mistake in the program, so it throws UserError.
  void add_files(const std::string& folder, const std::map<std::string, std::string>& files) {
    try {
      if (path_fault(folder) != PathFault::none || folder == "." || folder.find('/') != std::string::npos) {
        throw SkillError("its name is not a valid folder name");
      }
      std::vector<Entry> entries;
      for (const auto& [name, content] : files) {
        const unsigned mode = content.starts_with("#!") ? 0755 : 0644;
        entries.push_back(file(concat({path_, "/", folder, "/", name}), content, {.permissions = mode}));
      }
      add(folder, files.at("SKILL.md"), std::move(entries));
    } catch (const SkillError& error) {
      throw UserError(concat({"the skill '", folder, "': ", error.what()}));
    }
  }

  /// Adds each subfolder of `folder`, or `folder` itself if it is a skill. Symlinks must stay inside `allowed_root`.
  void add_folder(const std::filesystem::path& folder, const std::filesystem::path& allowed_root = "/") {
    namespace fs = std::filesystem;
    std::error_code error;
    if (!fs::is_directory(folder, error))
      throw UserError("the skills folder '" + folder.string() + "' is not a directory");
    std::vector<fs::path> folders;
    if (fs::exists(folder / "SKILL.md", error)) {
      folders.push_back(fs::canonical(folder));
    } else {
      for (const auto& entry : fs::directory_iterator(folder)) {
        if (entry.is_directory(error) && !entry.path().filename().native().starts_with('.')) folders.push_back(entry);
      }
    }
    if (folders.empty()) warnings_.push_back("there are no skills in '" + folder.string() + "'");
    std::ranges::sort(folders);
    for (const auto& skill : folders) {
      const std::string name = skill.filename();
      try {
        const std::string text = read_skill_file(skill, allowed_root);
        std::vector<Entry> entries{local_dir(join_path(path_, name), fs::canonical(skill), {.exclude = {".git"}})};
        // A symlink would dangle in the sandbox, so the file's content is copied instead.
        if (fs::is_symlink(skill / "SKILL.md")) entries.push_back(file(concat({path_, "/", name, "/SKILL.md"}), text));
        add(name, text, std::move(entries));
      } catch (const SkillError& problem) {
        warnings_.push_back(concat({"the skill ", printable(name), "/SKILL.md is left out: ", problem.what()}));
      }
    }
  }

  /// The repository is fetched once for each sandbox, to a folder that the sandbox cannot see.
  void add_repository(const source::GitRepo& repository, const Session& sandbox, const std::stop_token& stop) {
    namespace fs = std::filesystem;
    const fs::path cache = sandbox.driver().identity().private_folder;
    const fs::path checkout = cache / ("skills-" + sha256(repository.url.reveal() + "\n" + repository.ref).hex());
    if (!fs::exists(checkout)) {
      const fs::path fetching = cache / ("fetching-" + random_hex(16));
      fs::create_directories(fetching / "skill");
      fetch_git(repository, fetching / "skill", stop);
      std::error_code already_fetched;
      fs::rename(fetching, checkout, already_fetched);
    }
    add_folder(checkout / "skill" / (repository.subpath.empty() ? "." : normal_path(repository.subpath)),
               fs::canonical(checkout));
  }

  /// Finds a skill by its name or, failing that, by the name of its folder. Throws SkillError.
  [[nodiscard]] const std::pair<const std::string, CatalogSkill>& find(const std::string& name) const {
    auto found = skills_.find(name);
    if (found == skills_.end()) {
      found = std::ranges::find_if(skills_, [&](const auto& skill) { return base_name(skill.second.path) == name; });
    }
    if (found == skills_.end()) throw SkillError(concat({"there is no skill named '", abridge(name, 128), "'"}));
    return *found;
  }

 private:
  static std::string read_skill_file(const std::filesystem::path& skill, const std::filesystem::path& allowed_root) {
    namespace fs = std::filesystem;
    std::error_code error;
    const fs::path file = fs::canonical(skill / "SKILL.md", error);
    if (error || !fs::is_regular_file(file)) throw SkillError("there is no such file");
    if (!is_within(file.native(), allowed_root.native()) ||
        !is_within(fs::canonical(skill).native(), allowed_root.native())) {
      throw SkillError("it is a link that leaves the repository");
    }
    if (fs::file_size(file) > limits::skill_file_bytes) {
      throw SkillError("it is larger than " + std::to_string(limits::skill_file_bytes) + " bytes");
    }
    std::ifstream stream(file, std::ios::binary);
    if (!stream) throw SkillError("it cannot be read");
    return {std::istreambuf_iterator<char>(stream), {}};
  }

  void add(const std::string& folder, std::string_view text, std::vector<Entry> entries) {
    if (printable(folder) != folder || folder.find('\n') != std::string::npos) {
      throw SkillError("its folder's name is not printable text");
    }
    auto [name, description, warning] = read_skill_metadata(text);
    if (name.empty()) name = folder;
    if (skills_.size() == limits::skills)
      throw UserError("there are more than " + std::to_string(limits::skills) + " skills");
    const std::string path = join_path(path_, folder);
    const auto clashes = [&path](const auto& skill) { return skill.second.path == path; };
    if (skills_.contains(name) || std::ranges::any_of(skills_, clashes)) {
      throw SkillError(concat({"another skill has the name '", name, "' or the same folder"}));
    }
    if (!warning.empty()) warnings_.push_back(concat({"in the skill ", folder, "/SKILL.md, ", warning}));
    skills_[name] = {description.empty() ? "No description." : description, path, std::move(entries)};
  }

  std::string path_;
  std::map<std::string, CatalogSkill> skills_;
  std::vector<std::string> warnings_;
};

}  // namespace paddock::detail
