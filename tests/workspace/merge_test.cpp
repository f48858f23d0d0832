#include <numeric>

#include "workspace/project.hpp"

namespace workspace_test {
namespace {

/// Lines from a small alphabet, so that there are many ways to align two texts, and some that occur once.
class TextEditor {
 public:
  using Lines = std::vector<std::string>;

  explicit TextEditor(unsigned seed) : random_(seed) {}

  Lines original() {
    Lines lines(pick(60));
    alphabet_ = 2 + pick(12);
    for (auto& line : lines) line = next_line("base");
    return lines;
  }

  Lines edited(Lines lines, const std::string& author) {
    for (std::size_t edits = 1 + pick(3); edits > 0; --edits) {
      const auto at = static_cast<std::ptrdiff_t>(pick(lines.size() + 1));
      const auto removed = std::min(static_cast<std::ptrdiff_t>(pick(4)), std::ssize(lines) - at);
      lines.erase(lines.begin() + at, lines.begin() + at + removed);
      for (std::size_t added = pick(4); added > 0; --added) lines.insert(lines.begin() + at, next_line(author));
    }
    return lines;
  }

  static std::string joined(const Lines& lines) { return std::accumulate(lines.begin(), lines.end(), std::string()); }

 private:
  std::size_t pick(std::size_t count) { return random_() % count; }

  std::string next_line(const std::string& author) {
    return (pick(3) == 0 ? "<" + author + std::to_string(++serial_) + ">" : std::to_string(pick(alphabet_))) + "\n";
  }

  std::mt19937 random_;
  std::size_t alphabet_ = 2;
  int serial_ = 0;
};

/// Checks that `merged` has each line of its own that a side added, and none that it removed.
void check_edits_are_kept(const TextEditor::Lines& base, const TextEditor::Lines& side, const std::string& merged) {
  for (const auto* lines : {&base, &side}) {
    for (const std::string& line : *lines) {
      const auto times = std::ranges::count(base, line) + std::ranges::count(side, line);
      if (line.starts_with('<') && times == 1) CHECK((merged.find(line) != std::string::npos) == (lines == &side));
    }
  }
}

}  // namespace

TEST_CASE("for random edits on both sides, apply agrees with git merge-file, and keeps or reports every edit") {
  constexpr int files = 400;
  const Host host;
  TextEditor editor(GENERATE(1U, 2U));
  std::vector<std::array<TextEditor::Lines, 3>> versions;
  for (int index = 0; index < files; ++index) {
    const auto base = editor.original();
    versions.push_back({base, editor.edited(base, "user"), editor.edited(base, "agent")});
    for (const char* folder : {"p", "base"})
      write_file(host.top / folder / std::to_string(index), TextEditor::joined(base));
  }
  const auto session = copy_of(host.top / "p");
  for (std::size_t index = 0; index < versions.size(); ++index) {
    const std::string name = std::to_string(index);
    for (const char* folder : {"p", "git"})
      write_file(host.top / folder / name, TextEditor::joined(versions[index][1]));
    write_file(*session.host_path() / name, TextEditor::joined(versions[index][2]));
  }
  host("cd git; for f in *; do git merge-file -q $f ../base/$f '" + session.root() + "'/$f || rm $f; done");

  const std::string before = listing(host.top / "p");
  const auto report = pd::apply(session, {.skip_conflicts = true});
  int clean = 0;
  for (std::size_t index = 0; index < versions.size(); ++index) {
    const std::string name = std::to_string(index);
    const auto& [base, ours, theirs] = versions[index];
    const std::string merged = read_file(host.top / "p" / name);
    CAPTURE(name, base, ours, theirs, merged);
    const bool is_conflict = std::ranges::count(report.conflicts, name, &pd::Conflict::path) == 1;
    if (exists(host.top / "git" / name)) {
      ++clean;
      CHECK_FALSE(is_conflict);
      CHECK(merged == read_file(host.top / "git" / name));
    }
    if (is_conflict) CHECK(merged == TextEditor::joined(ours));
    if (!is_conflict) check_edits_are_kept(base, ours, merged);
    if (!is_conflict) check_edits_are_kept(base, theirs, merged);
  }
  CHECK(clean > files / 4);
  CHECK(report.conflicts.size() > files / 8);
  pd::undo(session);
  CHECK(listing(host.top / "p") == before);
}

TEST_CASE("binary files never merge, wherever the NUL is") {
  const Host host;
  std::mt19937 random(GENERATE(range(0U, 6U)));
  std::string base;
  for (int line = 0; line < 5000; ++line) base += std::to_string(line) + "\n";
  std::array<std::string, 3> versions{base, "user\n" + base, base + "agent\n"};
  const std::size_t offset = 100 + random() % 20'000;
  const auto only = random() % 4;
  for (std::size_t index = 0; index < versions.size(); ++index) {
    if (only == 3 || only == index) versions.at(index)[offset + (index == 1 ? 5 : 0)] = '\0';
  }
  write_file(host.top / "p/f", versions[0]);
  const auto session = copy_of(host.top / "p");
  write_file(host.top / "p/f", versions[1]);
  session.write("f", versions[2]);
  CHECK_ERROR(pd::apply(session, {.mark_conflicts = true}), pd::ConflictError, "binary files cannot be merged");
  CHECK(read_file(host.top / "p/f") == versions[1]);
}

TEST_CASE("only edits that overlap are conflicts") {
  const auto [ours, theirs, merged] = GENERATE(table<std::string, std::string, std::string>({
      {"A\nb\nc\n", "a\nB\nc\n", "A\nB\nc\n"},
      {"a\nB\nc\n", "a\nB\nc\nd", "a\nB\nc\nd"},
      {"a\r\nb\r\nc\r\n", "a\nB\nc\n", "a\r\nB\r\nc\r\n"},
      {"\xEF\xBB\xBF"
       "a\nb\nc",
       "a\nБ\nc\n",
       "\xEF\xBB\xBF"
       "a\nБ\nc"},
      {"a\nX\nc\n", "a\nY\nc\n", "a\n<<<<<<< yours\nX\n=======\nY\n>>>>>>> the agent's\nc\n"},
      {"a\nb\nc\nX", "a\nb\nc\nY", "a\nb\nc\n<<<<<<< yours\nX\n=======\nY\n>>>>>>> the agent's\n"},
  }));
  const Host host;
  write_file(host.top / "p/f", "a\nb\nc\n");
  const auto session = copy_of(host.top / "p");
  write_file(host.top / "p/f", ours);
  session.write("f", theirs);
  const bool overlaps = merged.find("<<<") != std::string::npos;
  CHECK(pd::apply(session, {.dry_run = true}).conflicts.size() == (overlaps ? 1 : 0));
  CHECK(read_file(host.top / "p/f") == ours);
  const auto report = pd::apply(session, {.mark_conflicts = true});
  CHECK((overlaps ? report.marked : report.merged) == std::vector<std::string>{"f"});
  CHECK(read_file(host.top / "p/f") == merged);
  CHECK(pd::apply(session).written.empty());
}

TEST_CASE("later calls merge against what was applied, and a skipped conflict stays one") {
  const Host host;
  host("mkdir p; cd p; seq 20 > f; echo 1 > g");
  const auto session = copy_of(host.top / "p");
  shell(session, "sed -i s/^2$/agent/ f; echo agent > g");
  host("cd p; echo user > g; chmod +x f");
  CHECK(summary(pd::apply(session, {.skip_conflicts = true}).written) == "M f");
  CHECK_ERROR(pd::apply(session), pd::ConflictError, "g: it was changed on the host");
  host("cd p; sed -i s/^agent$/polished/ f; echo agent > g");
  shell(session, "sed -i s/^19$/again/ f");
  pd::apply(session);
  CHECK(host("cd p; grep '[a-z]' f; test -x f") == "polished\nagain\n");
}

TEST_CASE("a change that the host has dropped is applied again, and one that the agent has dropped is a change") {
  const Host host;
  host("mkdir p; seq 20 > p/f");
  const auto session = copy_of(host.top / "p");
  shell(session, "sed -i 's/^[25]$/agent/' f");
  pd::apply(session);
  host("seq 20 | sed s/^19$/user/ > p/f");
  CHECK(summary(pd::apply(session).written) == "M f");
  host("sed -i 2s/agent/2/ p/f");
  CHECK(pd::apply(session).written.empty());
  shell(session, "seq 20 > f");
  CHECK(summary(pd::summarize(session).changes) == "M f");
  pd::apply(session);
  CHECK(host("grep '[a-z]' p/f") == "user\n");
}

TEST_CASE("a move never arrives as a deletion") {
  const Host host;
  host("mkdir -p p/scripts; cd p; echo build/ > .gitignore; seq 30 > tool.py; seq 40 90 > index.js");
  const auto session = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::local_dir("r", host.top / "p")});
  const auto move = [&](const std::string& script) { shell(session, "cd r; mkdir scripts/build; " + script); };
  SECTION("into an ignored folder, renamed or edited") {
    const auto [script, target] = GENERATE(table<std::string, std::string>({
        {"mv tool.py scripts/build/", "tool.py"},
        {"mv tool.py scripts/build/other", "other"},
        {"mv tool.py scripts/build/new.py; echo 31 >> scripts/build/new.py", "new.py"},
        {"mv tool.py scripts/build/; echo 31 >> scripts/build/tool.py", "tool.py"},
    }));
    move(script + "; echo junk > scripts/build/index.js; rm index.js");
    CHECK(summary(pd::changes(session)) == "D r/index.js, A r/scripts/build/" + target + ", D r/tool.py");
    CHECK(reasons(pd::apply(session).left_out) == "r/scripts/build: git ignores it\n");
    CHECK(host("cd p; ls scripts/build") == target + "\n");
    pd::undo(session);
    CHECK(host("cd p; find . -name 'tool*' -o -name build") == "./tool.py\n");
  }
  SECTION("of a link") {
    shell(session, "ln -s tool.py r/link");
    pd::apply(session);
    const auto second = copy_of(host.top / "p");
    shell(second, "mkdir build; mv link build/");
    CHECK(summary(pd::apply(second).written) == "A build/link, D link");
  }
  SECTION("onto a conflict") {
    move("mv tool.py new.py");
    host("echo mine > p/new.py");
    CHECK_THAT(pd::apply(session, {.skip_conflicts = true}).conflicts.at(1).reason, contains("moved to 'r/new.py'"));
    CHECK(exists(host.top / "p/tool.py"));
  }
  SECTION("out of the copied folder") {
    move("mv tool.py ..");
    CHECK(summary(pd::apply(session).unplaced) == "D r/tool.py, A tool.py");
    CHECK(exists(host.top / "p/tool.py"));
  }
}

TEST_CASE("an excluded file keeps its folder, and the summary accounts for all that is left out") {
  const Host host;
  host("mkdir -p p/d/e p/vendor; cd p; echo '*.o' > .gitignore; echo 1 | tee d/a d/e/a d/e/big.bin old.o vendor/v");
  const auto session = pd::open_sandbox(
      pd::UnixLocal{},
      pd::Manifest{pd::local_dir(".", host.top / "p", {.exclude = {"*.bin"}}), pd::read_only<"vendor">});
  shell(session, "rm -r d old.o; echo 22 > vendor/v; git init -q new; printf 'a\\nb\\n' > new/f; printf '\\0' > bin");
  CHECK(reasons(pd::summarize(session).left_out) ==
        "vendor/v: it is read-only for the agent\nold.o: git ignores it\nnew/.git: it is a repository that the agent "
        "made\n");
  const auto sizes = pd::change_sizes(session);
  CHECK((sizes.at(0).binary && sizes.at(1).removed_lines == 1 && sizes.back().added_lines == 2));
  CHECK_THAT(reasons(pd::apply(session).left_out), contains("d/e: the folder stays, since it holds 'big.bin'"));
  CHECK(host("cd p; find d -type f") == "d/e/big.bin\n");
}

TEST_CASE("files that go or shrink during the copy do not stop it") {
  const Host host;
  host("mkdir p; cd p; seq 1000 | tee gone shrunk kept");
  bool disturbed = false;
  const auto disturb = [&](const pd::Progress&) {
    if (std::exchange(disturbed, true)) return;
    fs::remove(host.top / "p/gone");
    write_file(host.top / "p/shrunk", "short\n");
  };
  const pd::AnySandboxClient backend =
      GENERATE(pd::AnySandboxClient(pd::UnixLocal{}), pd::AnySandboxClient(support::Remote{}));
  const auto session =
      pd::open_sandbox(backend, pd::Manifest{pd::local_dir(".", host.top / "p")}, {.progress = disturb});
  CHECK(shell(session, "ls; cat shrunk") == "kept\nshrunk\nshort\n");
  CHECK_THAT(warnings_of(session), contains((host.top / "p/gone").native()) && !contains("shrunk"));
  CHECK(pd::changes(session).empty());
}

}  // namespace workspace_test
