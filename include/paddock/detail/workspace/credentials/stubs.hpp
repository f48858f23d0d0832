#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

// A withheld file has an empty stub in the sandbox, so that programs which look for it still start.
namespace paddock::detail {

/// Creates a stub, unless something is at `path` already. Returns whether it did.
inline bool add_stub(const Session& session, const std::string& path) {
  const NewEntry empty{.path = path, .mode = 0600};
  bool is_taken = true;
  ignoring_errors([&] { is_taken = session.driver().stat(path).has_value(); });
  return !is_taken && ignoring_errors([&] { session.driver().write({&empty, 1}); });
}

/// The line of a .gitignore file that matches `path` alone, between line breaks.
inline std::string ignore_rule_for(std::string_view path) {
  std::string rule = "\n/";
  for (const char c : path) {
    if (ascii::contains("\\*?[ ", std::string_view(&c, 1))) rule += '\\';
    rule += c == '\n' ? '?' : c;
  }
  return rule + '\n';
}

/// `git add -f` and a project's own `!.env` override an ignore rule, so a hook is needed too. A commit that holds a
/// stub would replace the user's file on checkout.
inline constexpr std::string_view stub_hook = R"sh(#!/bin/sh
# Keeps the stand-ins for the user's credential files out of commits.
list="${0%/*}/../paddock/withheld"
[ -s "$list" ] || exit 0
git --literal-pathspecs reset --quiet --pathspec-from-file="$list" --pathspec-file-nul
# One that was moved or copied is a new, empty file of the same name.
git -c core.quotePath=off diff --cached --name-only --no-renames --diff-filter=A | while IFS= read -r file; do
  [ -s "$file" ] && continue
  tr '\0' '\n' <"$list" | sed 's|.*/||' | grep -qxF -- "${file##*/}" && git --literal-pathspecs reset --quiet -- "$file"
done
exit 0
)sh";

/// Adds paths, which start at the repository's top, to the ignore rules and the hook of the git folder `git`.
inline void add_stub_rules(SessionDriver& driver, const std::string& git, std::span<const std::string_view> paths) {
  const auto text_of = [&](const std::string& file) {
    std::string text;
    const auto info = driver.stat(file);
    if (!info || info->kind != FileKind::file || info->size > limits::file_read_bytes) return text;
    read_file_into(driver, file, [&](std::string_view bytes) { text += bytes; });
    return text;
  };
  const std::string rules_file = join_path(git, "info/exclude");
  const std::string list_file = join_path(git, "paddock/withheld");
  std::string rules = text_of(rules_file);
  std::string list = text_of(list_file);
  const std::size_t sizes = rules.size() + list.size();
  const bool has_hook = !list.empty();
  for (const std::string_view path : paths) {
    if (const std::string rule = ignore_rule_for(path); !ascii::contains(rules, rule)) rules += rule;
    if (std::ranges::count(split_records(list, '\0'), path) == 0) list += concat({path, {"\0", 1}});
  }
  if (rules.size() + list.size() == sizes) return;
  const auto file = [](std::string path, std::string_view text, std::uint32_t mode) {
    return NewEntry{
        .path = std::move(path), .mode = mode, .size = text.size(), .content = [text](const ByteSink& sink) {
          sink(text);
        }};
  };
  std::vector<NewEntry> files{file(rules_file, rules, 0644), file(list_file, list, 0644)};
  if (!has_hook) files.push_back(file(join_path(git, "hooks/pre-commit"), stub_hook, 0755));
  driver.write(files);
}

/// Handles stubs that are not in a repository yet. The agent may create one in any parent folder, so the rules go into
/// the sandbox's global ignore file, which only a command can write.
inline void add_global_stub_rules(const Session& session, std::span<const std::string_view> paths) {
  // Another backend's commands may have the user's own home folder.
  if (paths.empty() || !(has(session.features(), Feature::isolation) || session.backend() == "unix-local")) return;
  std::string rules;
  for (const std::string_view path : paths) {
    for (std::string_view rest = path; !rest.empty(); pop_name(rest)) {
      const std::string rule = ignore_rule_for(rest);
      if (!ascii::contains(rules, rule) && rules.size() + rule.size() < limits::command_argument_bytes) rules += rule;
    }
  }
  const char* script = R"sh(mkdir -p "${HOME:?}/.config/git" && printf %s "$0" >>"$HOME/.config/git/ignore")sh";
  Process(session.driver(), {.argv = {"/bin/sh", "-c", script, rules}, .cwd = "."}).wait();
}

/// Makes git ignore the stubs, by adding rules to the nearest git folder that belongs to the sandbox.
inline void keep_stubs_out_of_commits(const Session& session, std::span<const std::string> paths) {
  std::map<std::string_view, bool> is_repository;
  std::map<std::string_view, std::vector<std::string_view>> by_repository;
  std::vector<std::string_view> elsewhere;
  // The agent may have damaged a git folder, which must not keep its next command from starting.
  for (const std::string& path : paths) {
    elsewhere.emplace_back(path);
    for (std::string_view folder = path; folder != ".";) {
      folder = parent_path(folder);
      const auto known = is_repository.try_emplace(folder, false);
      const std::string start = join_path(join_path(folder, ".git"), git_start_file);
      if (known.second) ignoring_errors([&] { known.first->second = session.driver().stat(start).has_value(); });
      if (!known.first->second) continue;
      by_repository[folder].push_back(relative_path(path, folder));
      elsewhere.pop_back();
      break;
    }
  }
  for (const auto& entry : by_repository) {
    ignoring_errors([&] { add_stub_rules(session.driver(), join_path(entry.first, ".git"), entry.second); });
  }
  ignoring_errors([&] { add_global_stub_rules(session, elsewhere); });
}

/// The first `most` of `paths`, each in quotes on one line, and how many more there are.
inline std::string list_withheld(std::span<const std::string> paths, std::size_t most) {
  std::string text;
  for (const std::string& path : paths.first(std::min(paths.size(), most))) {
    text += concat({text.empty() ? "'" : ", '", printable(abridge(path, 300)), "'"});
  }
  std::ranges::replace(text, '\n', '?');
  return paths.size() > most ? concat({text, " and ", std::to_string(paths.size() - most), " more"}) : text;
}

/// Returns the message for the model, which is empty if there are no paths.
inline std::string describe_withheld(std::span<const std::string> paths) {
  if (paths.empty()) return {};
  return concat({"These files hold the user's credentials, so they are withheld: ", list_withheld(paths, 50),
                 ". Each is an empty stand-in here, and nothing that you do to it reaches the user's file. Work ",
                 "without them. If the task needs one, say so: the user can reveal it."});
}

/// Returns the paths that the model has not been told about, and marks them as told.
inline std::vector<std::string> new_to_model(const Session& session, std::vector<std::string> paths) {
  return workspace_of(session)->warnings.new_to_model(std::move(paths));
}

/// Warns the user about withheld files that have not been reported yet.
inline void warn_of_withheld(const Session& session, std::vector<std::string> paths) {
  paths = workspace_of(session)->warnings.new_to_user(std::move(paths));
  if (paths.empty()) return;
  const bool is_one = paths.size() == 1;
  add_warning(session,
              concat({list_withheld(paths, 20),
                      is_one ? " is withheld as a credential file" : " are withheld as credential files",
                      ", and empty in the sandbox. To let one in, use --reveal PATH, or reveal() in a manifest"}));
}

}  // namespace paddock::detail
