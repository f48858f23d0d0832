#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/run/data.hpp>

// What a run keeps so that a server's prompt cache finds each request's prefix again.

namespace paddock::detail {

inline constexpr std::size_t cache_key_digits = 32;

/// Returns a prompt cache key that does not show the id that it is made from.
inline std::string make_cache_key(std::string_view kind, std::string_view id) {
  return "pd-" + sha256(concat({"paddock prompt cache key\n", kind, "\n", id})).hex().substr(0, cache_key_digits);
}

/// Runs that continue one conversation share a key. So do the calls of one agent as a tool, since they share their
/// instructions and tools, but not with the run around them, which is `outer`.
inline std::string cache_key_for(const Position& at, std::string_view group_id, const Position* outer) {
  if (at.server && at.server->conversation) return make_cache_key("server conversation", at.server->id);
  if (at.conversation) return make_cache_key("conversation", *at.conversation);
  if (outer != nullptr) return make_cache_key(outer->cache_key.value_or(outer->trace_id), at.agent);
  if (!group_id.empty()) return make_cache_key("group", group_id);
  // The trace's id is random already, and a first hash would cost the milliseconds that OpenSSL takes to start.
  return "pd-" + at.trace_id.substr(0, cache_key_digits);
}

// Transitions of the machine.

inline void set_cache_key(RunData& run, std::string key) { run.at.cache_key = std::move(key); }

/// Returns the first text that was recorded for `part`, and records `text` if there is none.
inline std::string keep_first_text(RunData& run, std::string_view part, std::string text) {
  const auto first =
      std::ranges::find_if(run.bearings, [&](const WorkspaceOverview& kept) { return kept.part == part; });
  if (first != run.bearings.end()) return first->text;
  run.bearings.push_back({.text = text, .part = std::string(part)});
  return text;
}

/// Records `text` as the latest for `part`, which has a first text. Returns the one before it, if that differs.
inline std::optional<std::string> keep_latest_text(RunData& run, std::string_view part, const std::string& text) {
  const auto is_part = [&](const WorkspaceOverview& kept) { return kept.part == part; };
  std::string before = std::find_if(run.bearings.rbegin(), run.bearings.rend(), is_part)->text;
  if (before == text) return std::nullopt;
  run.bearings.push_back({.text = text, .part = std::string(part)});
  return before;
}

/// The model gets the notice before its next request.
inline void append_notice(SandboxPosition& position, std::string_view notice) {
  position.news = position.news ? concat({*position.news, "\n", notice}) : std::string(notice);
}

/// The same as a transition.
inline void add_sandbox_notice(RunData& run, std::string_view notice) { append_notice(*run.at.sandbox, notice); }

}  // namespace paddock::detail
