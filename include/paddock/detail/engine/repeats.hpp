#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/engine/call_digest.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/limits.hpp>

// Notices a model that repeats failing calls. Anything that may be progress starts the count again: a new call, a new
// result, a change to the workspace, or waiting.

namespace paddock::detail::repeats {

/// Whether a shell command is known to change nothing.
inline bool only_reads(std::string command) {
  constexpr std::array<std::string_view, 17> readers{"cat", "cd", "diff", "echo", "grep", "head", "ls",  "nl",  "pwd",
                                                     "rg",  "wc", "stat", "tail", "tree", "true", "sed", "find"};
  constexpr std::array<std::string_view, 4> git_readers{"diff", "log", "show", "status"};
  for (const std::string_view harmless : {"2>&1", "2>/dev/null"}) {
    for (auto at = command.find(harmless); at != std::string::npos; at = command.find(harmless, at)) {
      command.replace(at, harmless.size(), harmless.size(), ' ');
    }
  }
  for (const std::string_view sign : {">", "`", "$(", " -i", " --in-place", " -exec", " -delete"}) {
    if (ascii::contains(command, sign)) return false;
  }
  const auto parts = ascii::split(command, "|&;\n");
  return !parts.empty() && std::ranges::all_of(parts, [&](std::string_view part) {
    const auto words = ascii::split(part, " \t");
    if (words.size() > 1 && words[0] == "git") return std::ranges::count(git_readers, words[1]) != 0;
    return words.empty() || std::ranges::count(readers, words[0]) != 0;
  });
}

/// Whether a shell command sleeps for a second or more, as one that polls does.
inline bool sleeps(std::string_view command) {
  const auto words = ascii::split(command, " \t\n|&;('\"/");
  return std::ranges::adjacent_find(words, [](std::string_view word, std::string_view next) {
           return (word == "sleep" || word.ends_with(".sleep")) && next.front() >= '1' && next.front() <= '9';
         }) != words.end();
}

/// What the engine knows about a finished call, beyond its result.
struct Ending {
  bool failed = false;              ///< A command that exits with another code than 0 has failed too.
  Effect effect = Effect::unknown;  ///< The tool's effect, unless the call was refused or the tool itself failed.
};

/// Whether the call may get the work further, even if it and its result are the same as before.
inline bool may_be_progress(const ToolCall& call, const Json& arguments, Ending ending) {
  const std::string_view command = ending.effect == Effect::workspace ? string_member(arguments, "cmd") : "";
  if (sleeps(command)) return true;
  if (ending.failed) return false;
  if (ending.effect == Effect::workspace) return !only_reads(std::string(command));
  const std::string name = ascii::lower(call.name);
  return ascii::contains(name, "wait") || ascii::contains(name, "sleep") || ascii::contains(name, "poll");
}

/// Counts a call in `turn`, and returns its entry. The same call twice in one reply counts once, since the model had
/// not seen the first result.
inline const RecentCall& count_call(RecentCalls& recent, std::int64_t digest, bool failed, int turn) {
  RecentCall entry{.digest = digest};
  if (const auto known = std::ranges::find(recent.calls, digest, &RecentCall::digest); known != recent.calls.end()) {
    entry = *known;
    recent.calls.erase(known);
    // Saved counts are untrusted, and none can exceed the number of turns.
    if (recent.turn != turn && recent.repeats < turn) ++recent.repeats;
  } else {
    recent.repeats = 0;
    for (RecentCall& other : recent.calls) other.failures = std::min(other.failures, 1);
    if (recent.calls.size() >= limits::recent_calls) recent.calls.erase(recent.calls.begin());
  }
  if (failed && entry.turn != turn && entry.failures < turn) ++entry.failures;
  entry.turn = recent.turn = turn;
  return recent.calls.emplace_back(entry);
}

/// A transition: counts a call that has its result, and adds a notice to the result if the call keeps failing.
inline void watch_call(RunData& run, Call& call, Ending ending) {
  auto& recent = run.at.recent;
  if (!recent && !ending.failed) return;
  const ToolCall& made = run.call(call);
  const Json arguments = parse_arguments(made);
  if (may_be_progress(made, arguments, ending)) return recent.reset();
  if (!recent) recent.emplace();

  const ToolResult& result = *call.result->as<ToolResult>();
  const int failures = count_call(*recent, digest_of(made, arguments, result), ending.failed, run.at.turns).failures;
  if (std::ranges::all_of(recent->calls, [](const RecentCall& each) { return each.failures == 0; })) {
    return recent.reset();
  }
  if (!ending.failed || failures < limits::failures_before_notice) return;
  recent->tool = utf8_head(made.name, limits::tool_name_length);
  ToolResult noted = result;
  const std::string notice =
      concat({"\n[You are repeating yourself: this same call has failed in the same way ", std::to_string(failures),
              " times. Try something different, or say what blocks you. If you keep repeating it, the run will be "
              "stopped.]"});
  noted.text = abridge(noted.text, limits::tool_output_bytes - notice.size()) + notice;
  call.result = std::move(noted);
}

/// Returns why the run must stop, if the last turn repeated a failure that the model had been told about.
inline std::optional<std::string> why_stuck(const Position& at, int max_repeats) {
  if (!at.recent || max_repeats == 0 || at.recent->repeats < max_repeats) return std::nullopt;
  for (const RecentCall& call : at.recent->calls) {
    if (call.turn != at.turns || call.failures <= limits::failures_before_notice) continue;
    return concat({"the model kept repeating a call of '", printable(at.recent->tool),
                   "', which failed in the same way ", std::to_string(call.failures),
                   " times. Resume the run to let it try again, if possible with a message that says what to change"});
  }
  return std::nullopt;
}

/// A transition, for a run that is stopping because of repeats.
inline void forget_calls(RunData& run) { run.at.recent.reset(); }

}  // namespace paddock::detail::repeats
