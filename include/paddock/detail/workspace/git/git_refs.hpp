#pragma once

#include <map>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/workspace/git/git_process.hpp>

namespace paddock::detail {

/// This file of a sandbox's git folder lists its initial refs, as `format_refs` writes them.
inline constexpr std::string_view git_start_file = "paddock/start";

/// This file holds the result of `HostRepository::state` when the git folder was created.
inline constexpr std::string_view git_state_file = "paddock/state";

/// For a subfolder, this file maps the id of each initial commit to the id of the host commit that it represents.
inline constexpr std::string_view git_history_file = "paddock/history";

/// Object ids by the whole names of refs. `HEAD` is among them, and so is each stash, as `refs/stash/ID`.
using GitRefs = std::map<std::string, std::string, std::less<>>;

inline bool is_commit_id(std::string_view text, std::size_t fewest_digits = 40) {
  return text.size() >= fewest_digits && text.size() <= 64 &&
         text.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

/// Reads lines of an id, a space and a name, as in `packed-refs`. It passes over any other line.
inline GitRefs parse_refs(std::string_view text) {
  GitRefs refs;
  for (auto line : split_records(text)) {
    const auto id = ascii::take_until(line, " ");
    if (is_commit_id(id) && !line.empty()) refs.insert_or_assign(std::string(line), id);
  }
  return refs;
}

inline std::string format_refs(const GitRefs& refs) {
  std::string text;
  for (const auto& [name, id] : refs) text += concat({id, " ", name, "\n"});
  return text;
}

/// Replaces `refs/stash`, which names only the newest stash, with one ref per stash. `log` is the reflog of
/// `refs/stash`.
inline void add_stashes(GitRefs& refs, std::string_view log) {
  const auto newest = refs.extract("refs/stash");
  if (newest) refs["refs/stash/" + newest.mapped()] = newest.mapped();
  for (auto line : split_records(log)) {
    ascii::take_until(line, " ");
    if (const auto id = ascii::take_until(line, " "); is_commit_id(id)) refs[concat({"refs/stash/", id})] = id;
  }
}

inline std::string ref_or_empty(const GitRefs& refs, std::string_view name) {
  const auto found = refs.find(name);
  return found == refs.end() ? std::string() : found->second;
}

/// Sanitizes an untrusted name for use at the end of a branch name, so that git, shells and terminals treat it as plain
/// text.
inline std::string safe_branch_name(std::string_view name) {
  constexpr std::size_t most_bytes = 100;
  const std::string text = to_utf8(utf8_head(name, most_bytes));
  const bool is_printable = printable(text) == text;
  std::string safe;
  for (const char c : text) {
    const bool starts_part = safe.empty() || safe.back() == '/';
    const bool is_letter = is_word_char(c) || (is_printable && static_cast<unsigned char>(c) >= 0x80);
    const bool is_mark = (c == '/' || c == '-' || c == '.') && !starts_part && safe.back() != '.';
    if (c == '/' && safe.ends_with(".lock")) safe += '_';
    safe += is_letter || is_mark ? c : '_';
  }
  if (safe.empty() || safe.ends_with('/') || safe.ends_with('.') || safe.ends_with(".lock")) safe += '_';
  return safe;
}

}  // namespace paddock::detail
