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

// Needs yaml-cpp: link paddock::yaml.
namespace paddock {

/// A skill that is written in the program.
struct Skill {
  std::string name{};
  std::string description{};  ///< When to use it. This and the name are all that the model sees at first.
  std::string body{};         ///< The instructions, in Markdown.
  /// More files by path, such as "scripts/check.sh". One that starts with `#!` is executable.
  std::map<std::string, std::string> files{};
};

/// Gives an agent procedures that it reads only when it needs them. Each is a folder with a SKILL.md.
///
/// The sources may be combined. A skill that cannot be read is named in a warning, and the others still load.
struct Skills {
  static constexpr Name capability = "Skills";
  using needs = Needs<"Shell">;

  /// The arguments of `load_skill`.
  struct Load {
    std::string skill_name{};

    static constexpr std::array descriptions{Description{"skill_name", "A name from the list of skills."}};
  };

  std::vector<Skill> list{};
  std::filesystem::path folder{};  ///< On the host: a folder of skills, or one skill.
  std::optional<source::GitRepo> git{};
  bool on_demand = false;        ///< Copy a skill when the model calls `load_skill`, rather than all at the start.
  std::string path = ".agents";  ///< Where the copies go, from the workspace's root.
  ToolOptions<Load> load_skill{};

  [[nodiscard]] auto tools() const {
    auto options = load_skill;
    if (!on_demand) options.is_enabled = [](RunContext&) { return false; };
    if (options.effect == Effect::unknown) options.effect = Effect::workspace;
    const auto load = [skills = *this](const Load& args, ToolContext& call) {
      const auto catalog = skills.catalog(call);
      const auto& [name, skill] = catalog.find(args.skill_name);
      return Json{{"status", skill.copy_for(call) ? "loaded" : "already_loaded"},
                  {"skill_name", name},
                  {"path", shown_path(skill, call)}};
    };
    return std::tuple(tool<"load_skill">("Copies a skill into the workspace, so that you can read it.", load, options));
  }

  void on_start(RunContext& run) const {
    const auto known = catalog(run);
    for (const auto& warning : known.warnings()) run.warn(warning);
    if (on_demand) return;
    for (const auto& named : known.skills()) {
      if (const auto fault = detail::try_copying([&] { named.second.copy_for(run); })) {
        run.warn(detail::concat({"the skill ", named.first, " is left out: ", *fault}));
      }
    }
  }

  [[nodiscard]] std::string instructions(RunContext& run) const {
    const auto known = catalog(run);
    std::string listed;
    for (const auto& [name, skill] : known.skills()) {
      if (!on_demand && !detail::root_of(run).stat(skill.path + "/SKILL.md")) continue;
      listed += detail::concat({"\n- ", name, ": ", skill.description, " (file: ", shown_path(skill, run), ")"});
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
    if (state.paused() || !detail::must_leave_no_copies(run, path)) return;
    const auto known = catalog(run);
    for (const auto& [name, skill] : known.skills()) skill.leave(run);
  }

 private:
  static std::string shown_path(const detail::KnownSkill& skill, const RunContext& run) {
    return run.sandbox().cwd() == "." ? skill.path : run.sandbox().root() + "/" + skill.path;
  }

  [[nodiscard]] detail::SkillCatalog catalog(const RunContext& run) const {
    if (list.empty() && folder.empty() && !git) throw UserError("Skills needs a list, a folder or a git repository");
    detail::SkillCatalog known(detail::root_of(run).resolve(normal_path(path)));  // .agents is often a link
    for (const Skill& skill : list) {
      auto files = skill.files;
      // A JSON string is a YAML one too.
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
