#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <paddock/agent/model.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/models/replay/cursor.hpp>
#include <paddock/detail/models/replay/substitutions.hpp>
#include <paddock/detail/platform/small_files.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/models/replay_options.hpp>

namespace paddock::detail::replay {

/// A file is shared more widely than a run, so it also hides what merely has the form of a credential.
inline Replacement take_credential(Cursor& c) {
  constexpr std::size_t longest_token = 8 * limits::kib;
  const std::size_t start = c.at;
  if (c.take("-----BEGIN ")) {
    c.take_run([](char letter) { return ascii::is_upper(letter) || letter == ' '; });
    if (!c.before().ends_with("PRIVATE KEY") || !c.take("-----")) return std::nullopt;
    const std::string_view header = c.since(start);
    if (!c.take_run([](char letter) { return letter != '-'; }, 1, longest_token)) return std::nullopt;
    return concat({header, mask_mark});
  }
  if (c.take("://")) {
    const auto is_in_login = [](char letter) { return !ascii::contains("@/ \n\"'", {&letter, 1}); };
    if (!c.take_run(is_in_login) || !c.take("@")) return std::nullopt;
    Masker masker;
    masker.hide_variable({}, c.since(start));
    return masker(std::string(c.since(start)));
  }
  const bool starts_word = start == 0 || !is_name_char(c.text[start - 1]) || c.after_escape();
  if (!starts_word || !c.take_run(is_name_char, 1, longest_token)) return std::nullopt;
  if (c.before().ends_with('.')) --c.at;
  const std::string_view word = c.since(start);
  // Any JSON in base64 begins as a web token does.
  if (!looks_like_token(word) || (word.starts_with("eyJ") && !ascii::contains(word, "."))) return std::nullopt;
  return std::string(mask_mark);
}

/// Takes secrets and host folders out of text, and puts the present folders back.
class Scrubber {
 public:
  explicit Scrubber(const ReplayOptions& options) : own_folders_(options.folders) {
    for (auto& [name, path] : own_folders_) {
      if (name.empty() || !std::ranges::all_of(name, is_name_char) || path.empty()) {
        throw UserError(
            concat({"the folder '", printable(name),
                    "' in ReplayOptions::folders needs a path, and a name of letters, digits, _, - and ."}));
      }
      path = std::filesystem::absolute(path).lexically_normal();
    }
    names_.set(std::string(prefix), std::string(escaped_prefix));
  }

  /// Learns the secrets and folders that `request` and its reply may hold. Where a folder has two names, the later
  /// wins.
  void observe(const ModelRequest& request) {
    masker_ = strict_masker();
    for (const auto& [name, value] : request.settings.extra_headers) hide_field(name, value);
    for (const auto& [name, value] : request.settings.extra_body) hide_field(name, value);

    std::error_code ignored;
    const std::string temporary = ascii::variable("TMPDIR");
    const std::filesystem::path working = std::filesystem::current_path(ignored);
    add_folder("tmp", temporary.empty() ? "/tmp" : temporary);
    add_folder("home", ascii::variable("HOME"));
    // A folder such as /app is likely to be named for its own sake, and tells nothing about the user.
    if (working.parent_path() != working.root_path()) add_folder("cwd", working);
    if (request.instructions != instructions_) find_sandbox_folders(instructions_ = request.instructions);
    for (const auto& [name, path] : sandbox_folders_) add_folder(name, path);
    for (const auto& [name, path] : own_folders_) add_folder("folder " + name, path);
  }

  [[nodiscard]] std::string hide(std::string text) const {
    constexpr std::size_t least_data_bytes = 16 * limits::kib;
    text = masker_(std::move(text));
    // Long encoded data, such as an image, would hold the start of a token by chance.
    const bool is_data = text.size() >= least_data_bytes && text.find_first_of(" \n\"") == std::string::npos;
    return to_utf8(names_(is_data ? text : rewrite(text, take_credential)));
  }

  /// If `text` is JSON, the paths go into its strings.
  [[nodiscard]] std::string restore(std::string_view text, bool is_json) const {
    return rewrite(text, [&](Cursor& cursor) -> Replacement {
      if (cursor.take(escaped_prefix)) return std::string(prefix);
      Replacement path = paths_.take(cursor);
      if (!path || !is_json) return path;
      const std::string quoted = dump_json(*path);
      return quoted.substr(1, quoted.size() - 2);
    });
  }

 private:
  static constexpr std::string_view prefix = "<paddock:";
  static constexpr std::string_view escaped_prefix = "<paddock:>";

  void hide_field(std::string_view name, const Json& value) {
    if (value.is_string()) masker_.hide_variable(name, value.get_ref<const std::string&>());
    if (!value.is_structured()) return;
    for (const auto& entry : value.items()) hide_field(value.is_object() ? entry.key() : name, entry.value());
  }

  void add_folder(const std::string& name, const std::filesystem::path& folder) {
    const std::string mark = concat({prefix, name, ">"});
    for (std::string path : {real_path_or_empty(folder).string(), folder.string()}) {
      while (path.ends_with('/')) path.pop_back();
      if (!path.starts_with('/')) continue;
      if (path != "/tmp" && path != "/workspace") names_.set(path, mark);
      paths_.set(mark, std::move(path));
    }
  }

  /// A model learns where the sandbox is from the "Workspace" part of its instructions, and so does this.
  void find_sandbox_folders(std::string_view instructions) {
    constexpr std::string_view heading = "# Workspace\nThe workspace is ";
    constexpr std::string_view alias = " is also at ";
    sandbox_folders_.clear();
    const std::size_t start = instructions.find(heading);
    if (start == std::string_view::npos) return;
    instructions.remove_prefix(start + heading.size());
    std::string_view root = ascii::take_until(instructions, "\n");
    root = root.substr(0, std::min(root.find(". Commands and relative paths"), root.rfind('.')));
    // A local sandbox has its home folder beside its workspace.
    const bool has_own_folder = root.ends_with("/workspace") && ascii::contains(root, "/unix-local-");
    sandbox_folders_[has_own_folder ? "sandbox" : "workspace"] =
        has_own_folder ? root.substr(0, root.rfind('/')) : root;
    for (std::string_view line : ascii::split(instructions, "\n")) {
      const std::size_t at = line.find(alias);
      if (!line.starts_with(root) || at == std::string_view::npos || at < root.size() || !line.ends_with('.')) break;
      line.remove_suffix(1);
      const std::string_view inner = ascii::trim(line.substr(root.size(), at - root.size()), "/");
      sandbox_folders_[concat({"host ", inner.empty() ? "." : inner})] = line.substr(at + alias.size());
    }
  }

  std::map<std::string, std::filesystem::path> own_folders_;
  std::map<std::string, std::filesystem::path> sandbox_folders_;
  std::string instructions_;  // those that `sandbox_folders_` comes from
  Masker masker_;
  Substitutions names_;  // of every folder so far, since a summary may name that of an earlier request
  Substitutions paths_;  // the latest for each name
};

}  // namespace paddock::detail::replay
