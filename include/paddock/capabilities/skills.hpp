#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/agent/capability.hpp>
#include <paddock/detail/capabilities/skill_catalog.hpp>
#include <paddock/detail/capabilities/workspace_copy.hpp>
#include <paddock/run/state.hpp>

// This header needs yaml-cpp, so link paddock::yaml.
namespace paddock {

/// A skill that is defined in the program's code.
struct Skill {
  std::string name{};
  std::string description{};  ///< Says when to use the skill. At first the model sees only this and the name.
  std::string body{};         ///< The instructions, in Markdown.
  /// Additional files, by relative path, such as "scripts/check.sh". A file that starts with `#!` is made executable.
  std::map<std::string, std::string> files{};
};

/// Gives an agent procedures that it reads only when it needs them. Each skill is a folder with a SKILL.md file.
///
/// `list`, `folder` and `git` can be combined. A skill that cannot be read causes a warning, and the others still load.
struct Skills {
  static constexpr Name capability = "Skills";
  using needs = Needs<"Shell">;

  /// The arguments of `load_skill`.
  struct Load {
    std::string skill_name{};

    static constexpr std::array descriptions{Description{"skill_name", "A name from the list of skills."}};
  };

  std::vector<Skill> list{};
  std::filesystem::path folder{};  ///< A folder on the host that contains skills, or that is itself a skill.
  std::optional<source::GitRepo> git{};
  bool on_demand = false;        ///< If true, a skill is copied only when the model calls `load_skill`.
  std::string path = ".agents";  ///< The folder for the copies, relative to the workspace's root.
  ToolOptions<Load> load_skill{};

  [[nodiscard]] auto tools() const {
    auto options = load_skill;
    if (!on_demand) options.is_enabled = [](RunContext&) { return false; };
    if (options.effect == Effect::unknown) options.effect = Effect::workspace;
    const auto load = [skills = *this](const Load& args, ToolContext& call) {
      const auto catalog = skills.catalog(call);
      const auto& [name, skill] = catalog.find(args.skill_name);
      return Json{{"status", skill.load(call) ? "loaded" : "already_loaded"},
                  {"skill_name", name},
                  {"path", path_for_model(skill, call)}};
    };
    return std::tuple(tool<"load_skill">("Copies a skill into the workspace, so that you can read it.", load, options));
  }

  void on_start(RunContext& run) const {
    const auto known = catalog(run);
    for (const auto& warning : known.warnings()) run.warn(warning);
    for (const auto& named : known.skills()) {
      if (on_demand && !named.second.was_loaded(run)) continue;
      if (const auto problem = detail::try_copying([&] { named.second.install(run); })) {
        run.warn(detail::concat({"the skill ", named.first, " is left out: ", *problem}));
      }
    }
  }

  [[nodiscard]] std::string instructions(RunContext& run) const {
    const auto known = catalog(run);
    std::string listed;
    for (const auto& [name, skill] : known.skills()) {
      if (!on_demand && !detail::root_session(run).stat(skill.path + "/SKILL.md")) continue;
      listed += detail::concat({"\n- ", name, ": ", skill.description, " (file: ", path_for_model(skill, run), ")"});
    }
    if (listed.empty()) return {};
    return detail::concat(
        {"# Skills\nA skill is a tested way to do one kind of work. When the user names one, or your task fits its "
         "description, ",
         on_demand ? "call load_skill, then " : "",
         "read the SKILL.md in its folder before you begin, and follow it. Paths in it start at that folder. Run its "
         "scripts rather than rewriting them, and open its other files only as you need them.",
         listed});
  }

  void after_run(RunContext& run, const RunState& state) const {
    if (state.paused() || !detail::must_remove_copies(run, path)) return;
    const auto known = catalog(run);
    for (const auto& [name, skill] : known.skills()) skill.release(run);
  }

 private:
  static std::string path_for_model(const detail::CatalogSkill& skill, const RunContext& run) {
    return run.sandbox().cwd() == "." ? skill.path : run.sandbox().root() + "/" + skill.path;
  }

  [[nodiscard]] detail::SkillCatalog catalog(const RunContext& run) const {
    if (list.empty() && folder.empty() && !git) throw UserError("Skills needs a list, a folder or a git repository");
    // The path is resolved because .agents is often a symlink.
    detail::SkillCatalog known(detail::root_session(run).resolve(normal_path(path)));
    for (const Skill& skill : list) {
      auto files = skill.files;
      // A JSON string is also a valid YAML string.
      files["SKILL.md"] =
          detail::concat({"---\nname: ", detail::dump_json(skill.name),
                          "\ndescription: ", detail::dump_json(skill.description), "\n---\n", skill.body});
      known.add_files(skill.name, files);
    }
    if (!folder.empty()) known.add_folder(folder);
    if (git) known.add_repository(*git, run.sandbox(), run.stop());
    return known;
  }
};

}  // namespace paddock
