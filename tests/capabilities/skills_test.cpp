#include <paddock/capabilities/skills.hpp>

#include "capabilities/bench.hpp"

namespace skills_test {

namespace script = pd::script;
using bench::Bench;
using support::contains;
using support::write_file;

const std::string release = "---\nname: release\ndescription: Cut a release.\n---\nSTEPS\n";

struct Started {
  std::string instructions;
  std::vector<std::string> tools;
  std::string warnings;
};

Started start(const Bench& bench) {
  const pd::ScriptedModel model{script::say("Done.")};
  const auto result = bench.run(model);
  Started started{model.requests()[0].instructions, model.requests()[0].tool_names(), ""};
  for (const auto& warning : result.warnings()) started.warnings += warning + "\n";
  return started;
}

Bench with(const pd::Skills& skills, const pd::ManifestSpec& manifest = {}) {
  return Bench({lower(pd::Shell{}), lower(skills)}, manifest);
}

TEST_CASE("skills are copied at the start, and only their names and descriptions enter the prompt") {
  const support::TempDir folder;
  write_file(folder / "rel/SKILL.md", release);
  write_file(folder / "rel/references/a b.md", "more");
  write_file(folder / "bare/SKILL.md", "STEPS without front matter");
  const pd::Skill lint{"lint", "Check: \"style\".\nAlways.", "STEPS", {{"scripts/run", "#!/bin/sh\necho linted"}}};
  const Bench bench = with({.list = {lint}, .folder = folder.path()});
  const auto started = start(bench);
  CHECK_THAT(started.instructions, contains("\n- bare: No description. (file: .agents/bare)"
                                            "\n- lint: Check: \"style\". Always. (file: .agents/lint)"
                                            "\n- release: Cut a release. (file: .agents/rel)") &&
                                       !contains("STEPS"));
  CHECK(std::ranges::count(started.tools, "load_skill") == 0);
  CHECK(started.warnings.empty());
  CHECK(bench.sandbox.read(".agents/rel/references/a b.md") == "more");
  CHECK(bench.sandbox.exec(".agents/lint/scripts/run").out.text() == "linted\n");
  CHECK(pd::diff(bench.sandbox).empty());
  CHECK(start(bench).instructions == started.instructions);
}

TEST_CASE("load_skill copies a skill on demand") {
  const support::TempDir folder;
  write_file(folder / "rel/SKILL.md", release);
  const Bench bench = with({.folder = folder.path(), .on_demand = true});
  CHECK_THAT(start(bench).instructions, contains("load_skill") && contains("- release: Cut a release."));
  CHECK_FALSE(bench.sandbox.stat(".agents"));
  const auto load = [&](const std::string& name) { return bench.call("load_skill", {{"skill_name", name}}); };
  CHECK(load("release") == R"({"path":".agents/rel","skill_name":"release","status":"loaded"})");
  CHECK(bench.sandbox.read(".agents/rel/SKILL.md") == release);
  CHECK_THAT(load("rel"), contains("already_loaded"));
  CHECK_THAT(load("../rel"), contains("no skill named '../rel'"));
}

TEST_CASE("skills come from a git repository, whose links lead nowhere else") {
  const support::TempDir outside;
  write_file(outside / "private/SKILL.md", "---\ndescription: PRIVATE\n---\n");
  const auto origin = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::file("skills/rel/SKILL.md", release)});
  REQUIRE(origin
              .exec("ln -s '" + (outside / "private").string() +
                    "' skills/leak && git init -q && git add . && "
                    "git -c user.name=t -c user.email=t@example.com commit -qm one && git tag v1")
              .ok());
  const Bench bench =
      with({.git = pd::source::GitRepo{origin.root(), "v1", "skills"}, .on_demand = GENERATE(false, true)});
  const auto started = start(bench);
  CHECK_THAT(started.instructions, contains("- release: Cut a release.") && !contains("PRIVATE"));
  CHECK_THAT(started.warnings, contains("leak/SKILL.md") && contains("leaves the repository"));
  bench.call("load_skill", {{"skill_name", "release"}});
  CHECK(bench.sandbox.read(".agents/rel/SKILL.md") == release);
}

TEST_CASE("a SKILL.md as people save it reads like a clean one") {
  const std::string text = GENERATE("---\r\nname: release\r\ndescription: Cut a release.\r\n---\r\nSTEPS\r\n",
                                    "\xEF\xBB\xBF---\nname: release\ndescription: Cut a release.\n---",
                                    "\n\n--- \nname:   release  \n\n# why\ndescription: Cut a release.\n---\t\n",
                                    "---\r\nname: 'release'\r\ndescription: >\r\n  Cut a\r\n  release.\r\n---\r\n",
                                    "---\nname: \"release\"\ndescription: |-\n  Cut a\n  release.\n...\n",
                                    "---\nlicense: MIT\ndescription: Cut a\n  release.\nmetadata:\n  name: other\n  "
                                    "tags: [a, b]\nname: release\n---\n---\n");
  const auto heading = pd::detail::read_skill_metadata(text);
  CHECK(heading.name == "release");
  CHECK(heading.description == "Cut a release.");
}

TEST_CASE("a bare description may hold a colon, and YAML that is valid keeps its meaning") {
  const auto description = [](const std::string& value) {
    return pd::detail::read_skill_metadata("---\r\ndescription: " + value + "\r\nname: x\r\n---\r\n").description;
  };
  CHECK(description(R"(Use when: asked for "a\b", as in #12)") == R"(Use when: asked for "a\b", as in #12)");
  CHECK(description("'Use when: asked'") == "Use when: asked");
  CHECK(description("Cut a release. # to do: more") == "Cut a release.");
  CHECK(description(">\r\n  description: a: b") == "description: a: b");
  CHECK(description("Shown.\r\ndisable-model-invocation: false") == "Shown.");
}

TEST_CASE("front matter that is not quite YAML is read as it was meant") {
  const auto [written, meant] = GENERATE(table<std::string, std::string>({
      {"argument-hint: [a] [b]\nglobs: *.ts\ndescription: Fine.\nwhen: a: b\n  c", "Fine."},
      {"description: [Beta] Cut: a release", "[Beta] Cut: a release"},
      {"description: Fix issue #12", "Fix issue #12"},
      {"description: #1 tool", "#1 tool"},
      {"Description : x", "x"},
      {"description: \"Quoted\" at first", "\"Quoted\" at first"},
      {"description: *Bold* and `code`", "*Bold* and `code`"},
      {"description: > 5 files", "> 5 files"},
      {"description:\n  Use when:\n  asked\n# why", "Use when: asked"},
      {"short: &text Shared.\ndescription: *text", "Shared."},
  }));
  const auto heading = pd::detail::read_skill_metadata("---\n" + written + "\nNAME: x\n---\n");
  CHECK(heading.description == meant);
  CHECK(heading.name == "x");
  CHECK(heading.warning.empty());
}

TEST_CASE("a description that a comment cuts short gives a warning with its line") {
  const support::TempDir folder;
  write_file(folder / "odd/SKILL.md", "---\nglobs: *.ts\ndescription: Fix issue # 12\n---\n");
  const auto started = start(with({.folder = folder.path()}));
  CHECK_THAT(started.instructions, contains("- odd: Fix issue (file"));
  CHECK_THAT(started.warnings, contains("odd/SKILL.md, line 3 has ' # '"));
}

TEST_CASE("a broken skill is named in a warning, and the others load") {
  const auto [text, reason] = GENERATE(table<std::string, std::string>({
      {"---\ndescription: Use when: ever\nname: x: y\n---\n", "line 3 is not valid YAML"},
      {"---\nname: x\ndisable-model-invocation: true\n---\n", "disable-model-invocation"},
      {"---\nname: x\n", "no closing"},
      {"", "is empty"},
      {"---\ndescription: \x1B[1mx\n---\n", "control character"},
      {"---\nname:\u00A0x\n---\n", "no-break space"},
      {"---\rname: x\r---\r", "LF or CRLF"},
      {"---\njust words\n---\n", "key: value"},
      {"---\ndescription: [a, b]\n---\n", "not text"},
      {"---\nname: release\n---\n", "another skill"},
      {"---\nname: caf\xE9\n---\n", "not UTF-8"},
      {std::string("\xFF\xFE-\0-\0-\0", 8), "not UTF-8"},
      {"---\nname: " + std::string(5000, '[') + "\n---\n", "not valid YAML"},
      {"---\nname: " + std::string(pd::limits::skill_name_bytes + 1, 'x') + "\n---\n", "longer than"},
      {"---\ndescription: " + std::string(pd::limits::skill_description_bytes + 1, 'x') + "\n---\n", "longer than"},
      {"---\n" + std::string(pd::limits::skill_front_matter_bytes, '\n') + "---\n", "does not end within"},
      {std::string(pd::limits::skill_file_bytes + 1, 'x'), "larger than"},
  }));
  const support::TempDir folder;
  write_file(folder / "good/SKILL.md", release);
  write_file(folder / "odd/SKILL.md", text);
  const Bench bench = with({.folder = folder.path()});
  const auto started = start(bench);
  CHECK_THAT(started.warnings, contains("odd/SKILL.md") && contains(reason));
  CHECK_THAT(started.instructions, contains("(file: .agents/good)") && !contains(".agents/odd"));
  CHECK_FALSE(bench.sandbox.stat(".agents/odd"));
}

TEST_CASE("a mistake in setting up skills names its cause") {
  const support::TempDir folder;
  CHECK_ERROR(start(with({})), pd::UserError, "needs a list");
  CHECK_ERROR(start(with({.folder = folder / "absent"})), pd::UserError, "absent");
  CHECK_ERROR(start(with({.list = {{.name = "../up"}}})), pd::UserError, "../up");
  CHECK_THAT(start(with({.folder = folder.path()})).warnings, contains("no skills"));
  pd::Skills many;
  for (std::size_t i = 0; i <= pd::limits::skills; ++i) many.list.push_back({.name = std::to_string(i)});
  CHECK_ERROR(start(with(many)), pd::UserError, "more than 1024 skills");
}

TEST_CASE("a mounted project keeps its own folders, and is left with no copies once its last run ends") {
  const support::TempDir project;
  write_file(project / ".claude/own/SKILL.md", "the project's");
  write_file(project / ".claude/clash/notes.md", "the user's");
  std::filesystem::create_directory_symlink(".claude", project / ".agents");
  const auto agent = pd::sandbox_agent<"a">(
      {}, pd::Shell{}, pd::Skills{.list = {{.name = "own"}, {.name = "clash"}, {.name = "extra"}}});
  const pd::Manifest mounted{pd::mount(".", project.path(), {.writable = true})};
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    CHECK_THAT(std::string(request.instructions), contains("- extra:") && contains("- own:") && !contains("- clash:"));
    pd::Runner<pd::Isolated>(pd::ScriptedModel{script::say("Done.")}, mounted).run(agent, "A run beside the first.");
    CHECK(exists(project / ".agents/extra/SKILL.md"));
    return script::say("Done.");
  });
  const auto result = pd::Runner<pd::Isolated>(model, mounted).run(agent, "Go.");
  CHECK_THAT(result.warnings().at(0), contains("clash of its own"));
  CHECK(support::read_file(project / ".agents/own/SKILL.md") == "the project's");
  CHECK(support::read_file(project / ".agents/clash/notes.md") == "the user's");
  CHECK_FALSE(exists(project / ".agents/extra"));
}

TEST_CASE("a read-only workspace gives a warning in place of skills") {
  const support::TempDir project;
  const auto started = start(Bench({lower(pd::Shell{}), lower(pd::Skills{.list = {{.name = "extra"}}})},
                                   pd::Manifest{pd::mount(".", project.path())}, pd::Isolated{}));
  CHECK_THAT(started.warnings, contains("the skill extra is left out"));
  CHECK_THAT(started.instructions, !contains("# Skills"));
}

}  // namespace skills_test
