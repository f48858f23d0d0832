#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/sandbox/git_url.hpp>
#include <paddock/detail/workspace/git/git_process.hpp>

// Git's configuration, and the part of it that holds no credential and runs no program.
namespace paddock::detail {

struct GitSetting {
  std::string key{};  ///< As git lists it: `section.name` or `section.Subsection.name`.
  std::string value{};
  std::string scope{};
  std::filesystem::path file{};

  [[nodiscard]] std::string_view section() const { return std::string_view(key).substr(0, key.find('.')); }
  [[nodiscard]] std::string_view name() const { return std::string_view(key).substr(key.rfind('.') + 1); }
  [[nodiscard]] bool has_subsection() const { return key.find('.') != key.rfind('.'); }
  [[nodiscard]] std::string_view subsection() const {
    return std::string_view(key).substr(0, key.rfind('.')).substr(section().size() + 1);
  }
  [[nodiscard]] bool is_users() const { return scope == "system" || scope == "global"; }
};

using GitSettings = std::vector<GitSetting>;

/// In the order in which git reads them, so a later one wins. `source` are further options of `git config`.
inline GitSettings read_git_settings(const Git& git, std::vector<std::string> source = {}, std::string_view text = {}) {
  const bool is_own_text = !source.empty();
  source.insert(source.begin(), {"config", "--list", "--null", "--show-scope", "--show-origin"});
  const std::string listed = git.output(std::move(source), text);
  constexpr std::string_view nul("\0", 1);
  GitSettings settings;
  for (std::string_view rest = listed; !rest.empty();) {
    const auto scope = ascii::take_until(rest, nul);
    const auto origin = ascii::take_until(rest, nul);
    auto entry = ascii::take_until(rest, nul);
    if (!is_own_text && !origin.starts_with("file:")) continue;
    const bool has_value = ascii::contains(entry, "\n");
    const auto key = ascii::take_until(entry, "\n");
    settings.push_back({std::string(key), std::string(has_value ? entry : "true"), std::string(scope),
                        origin.substr(origin.find(':') + 1)});
  }
  return settings;
}

/// Returns whether a setting is known not to refer to a program, a host file or a credential. Credentials inside URLs
/// are removed later.
inline bool is_harmless(const GitSetting& setting) {
  // A `*` stands for any name, or any subsection.
  constexpr std::string_view harmless =
      " advice.* am.* apply.* author.* blame.* branch.* branch.*.* checkout.defaultremote color.* color.*.*"
      " commit.cleanup commit.verbose committer.* core.abbrev core.autocrlf core.bare core.commentchar core.eol"
      " core.filemode core.ignorecase core.logallrefupdates core.precomposeunicode core.quotepath"
      " core.repositoryformatversion core.safecrlf core.sparsecheckout core.sparsecheckoutcone core.symlinks"
      " core.whitespace diff.algorithm diff.context diff.indentheuristic diff.ignoresubmodules diff.renamelimit"
      " diff.renames diff.submodule diff.*.binary diff.*.wordregex diff.*.xfuncname extensions.objectformat"
      " extensions.partialclone fetch.prune gc.auto grep.* i18n.* init.defaultbranch log.date log.decorate log.follow"
      " merge.conflictstyle merge.ff merge.log merge.renames merge.renormalize pull.ff pull.rebase"
      " push.autosetupremote push.default rebase.autosquash rebase.autostash rebase.updaterefs remote.*.fetch"
      " remote.*.partialclonefilter remote.*.promisor remote.*.pushurl remote.*.tagopt remote.*.url rerere.* stash.*"
      " status.* submodule.active submodule.*.active submodule.*.branch submodule.*.ignore submodule.*.url tag.sort"
      " user.email user.name ";
  if (setting.section() == "alias") {
    const std::string_view words = ascii::trim(setting.value);
    // An alias that passes options to git itself can set a program. An alias created in the sandbox is never harmless,
    // because even `rebase -x` runs a program.
    return setting.scope != "command" && !words.starts_with('!') && !words.starts_with('-') &&
           !ascii::contains(words, "://");
  }
  if (setting.has_subsection() && ascii::contains(setting.subsection(), "://")) return false;
  if (ascii::contains(setting.value, "::") && setting.name() != "xfuncname") return false;  // a remote helper
  const std::string start = concat({" ", setting.section(), setting.has_subsection() ? ".*." : "."});
  return ascii::contains(harmless, concat({start, setting.name(), " "})) || ascii::contains(harmless, start + "* ");
}

/// Whether a setting is known to hold a command.
inline bool runs_a_program(const GitSetting& setting) {
  constexpr std::string_view names =
      " askpass clean cmd command difffilter driver editor external fsmonitor helper pager process program smudge"
      " sshcommand textconv ";
  return ascii::contains(names, concat({" ", setting.name(), " "})) || setting.section() == "pager" ||
         (setting.section() == "alias" && setting.value.starts_with('!'));
}

inline std::string quote_git_value(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) out += c == '\n' ? "\\n" : concat({c == '"' || c == '\\' ? "\\" : "", {&c, 1}});
  return out + '"';
}

/// Returns the text of a configuration file.
inline std::string format_git_settings(const GitSettings& settings) {
  std::string text;
  std::string last_heading;
  for (const GitSetting& setting : settings) {
    std::string heading(setting.section());
    if (setting.has_subsection()) heading += ' ' + quote_git_value(setting.subsection());
    if (heading != last_heading) text += concat({"[", heading, "]\n"});
    last_heading = std::move(heading);
    const bool is_ssh_user =
        setting.value.starts_with("ssh://") && !ascii::contains(git_url_credentials(setting.value), ":");
    text += concat({"\t", setting.name(), " = ",
                    quote_git_value(is_ssh_user ? setting.value : public_git_url(setting.value)), "\n"});
  }
  return text;
}

/// A setting's value as a host path: `~/` is the home folder, and a relative path starts at `folder`.
inline std::filesystem::path git_setting_path(std::string_view value, const std::filesystem::path& folder) {
  return value.starts_with("~/") ? std::filesystem::path(ascii::variable("HOME")) / value.substr(2) : folder / value;
}

/// A file of the user's own git folder of settings, such as `ignore`.
inline std::filesystem::path user_git_file(std::string_view name) {
  const std::filesystem::path base = ascii::variable("XDG_CONFIG_HOME");
  return (base.empty() ? git_setting_path("~/.config", {}) : base) / "git" / name;
}

/// Removes tokens from the text of a git configuration that git cannot parse for us. Clones and CI checkouts keep them
/// in the user part of an HTTP URL and in extra headers.
inline std::string without_git_credentials(std::string_view config) {
  std::string clean;
  for (const std::string_view original : lines::split(config)) {
    std::string line(original);
    if (ascii::lower(ascii::trim(line)).starts_with("extraheader")) continue;
    for (const std::string_view scheme : {"http://", "https://"}) {
      const auto found = line.find(scheme);
      if (found == std::string::npos) continue;
      const auto start = found + scheme.size();
      const auto user_end = line.rfind('@', line.find('/', start));
      if (user_end != std::string::npos && user_end >= start) line.erase(start, user_end + 1 - start);
    }
    clean += line;
  }
  return clean;
}

}  // namespace paddock::detail
