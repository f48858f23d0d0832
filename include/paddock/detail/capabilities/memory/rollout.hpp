#pragma once

#include <algorithm>
#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/guardrail.hpp>
#include <paddock/detail/capabilities/memory/memory_store.hpp>
#include <paddock/detail/capabilities/transcript.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/detail/tracing/describe.hpp>
#include <paddock/run/state.hpp>

namespace paddock::detail {

inline bool is_rollout_id(std::string_view id) {
  const auto allowed = [](char c) { return is_word_char(c) || c == '.' || c == '-'; };
  return !id.empty() && id.size() <= limits::rollout_id_bytes && id.find_first_of("._-") != 0 &&
         std::ranges::all_of(id, allowed);
}

/// A conversation's key may be any text, so a key that is not a safe file name is hashed.
inline std::string rollout_id(const std::string& key) { return is_rollout_id(key) ? key : sha256(key).hex(); }

inline std::string_view terminal_state(const RunState& state) {
  if (state.status() == RunStatus::completed) return "completed";
  if (state.paused()) return "interrupted";
  if (state.failure() == Failure::cancelled) return "cancelled";
  if (state.failure() == Failure::max_turns) return "max_turns_exceeded";
  return state.failure() == Failure::guardrail ? "guardrail_tripped" : "failed";
}

/// Returns the items of a rollout as two JSON arrays: the caller's initial input, and everything that followed.
inline std::pair<std::string, std::string> rollout_items(std::span<const Item> items, const Masker& redact) {
  constexpr std::size_t min_bytes = 160;
  const auto size_of = [](const Item& item) { return item.json().size(); };
  const std::size_t cap = std::max(max_size_per_part(items, size_of, limits::rollout_run_bytes), min_bytes);
  // Masking comes first, because truncation could leave half of a secret.
  const auto clean = [&](const std::string& text) { return abridge(redact(text), cap); };

  std::vector<std::string> input;
  std::vector<std::string> generated;
  const auto add = [](std::vector<std::string>& list, const Item& kept) { list.emplace_back(kept.json()); };
  for (const Item& item : items) {
    if (const auto* message = item.as<Message>()) {
      if (message->role != Role::user && message->role != Role::assistant) continue;
      if (message->role == Role::user && message->text.starts_with(rejection_heading)) continue;
      add(message->role == Role::user && generated.empty() ? input : generated,
          Message{.role = message->role, .text = clean(message->text), .refusal = clean(message->refusal)});
    } else if (const auto* call = item.as<ToolCall>()) {
      add(generated, ToolCall{redact(call->id), redact(call->name), clean(call->arguments), call->form});
    } else if (const auto* result = item.as<ToolResult>()) {
      add(generated, ToolResult{redact(result->call_id), clean(result->text), {}, result->form});
    }
  }
  return {concat({"[", join_texts(input, ","), "]"}), concat({"[", join_texts(generated, ","), "]"})};
}

/// Appends a line for the run to its conversation's file. It replaces any line from before the run was resumed.
inline void record_rollout(const MemoryStore& store, const std::string& id, const RunState& state) {
  const Masker redact = strict_masker(store.sandbox().manifest());
  const auto [input, generated] = rollout_items(state.items(), redact);
  const std::string start = concat({R"({"run_id":)", dump_json(state.id()), ","});
  std::string line = concat({start, R"("rollout_id":")", id, R"(","input":)", input, R"(,"generated_items":)",
                             generated, R"(,"terminal_metadata":{"terminal_state":")", terminal_state(state), "\"}"});
  if (state.status() == RunStatus::completed && state.output_text()) {
    append_quoted(line += R"(,"final_output":)", abridge(redact(*state.output_text()), limits::memory_note_bytes));
  }
  if (state.paused()) {
    Json calls = Json::array();
    for (const auto& call : state.pending()) calls.push_back({{"name", call.tool}, {"call_id", redact(call.call_id)}});
    line += R"(,"interruptions":)" + dump_json(calls);
  }
  line += R"(,"updated_at":")";

  const auto lock = store.lock_files();
  const std::string before = store.read(store.rollout_path(id), 2 * limits::rollout_bytes);
  const auto earlier = lines::split(before);
  // Another agent of the run may share this memory, and may have written the line already.
  if (std::ranges::any_of(earlier, [&](std::string_view old) { return old.starts_with(line); })) return;
  line += iso_time(std::chrono::system_clock::now()) + "\"}\n";
  std::string after;
  std::size_t left = before.size();
  for (const auto old : earlier) {
    const bool fits = left + line.size() <= limits::rollout_bytes;
    left -= old.size();
    if (fits && !old.starts_with(start)) after.append(lines::without_ending(old)).push_back('\n');
  }
  after += line;
  if (after.size() == before.size()) after += '\n';  // The learner detects new content by a change in size.
  store.write(store.rollout_path(id), after);
}

/// Parses a conversation's file, written by paddock or by the reference SDK, into entries for a model to read.
struct Rollout {
  std::string updated_at;
  std::string terminal_state;
  std::vector<std::string> entries;

  explicit Rollout(std::string_view file) {
    for (const auto line : lines::split(lines::without_bom(file))) {
      if (lines::trim(line).empty()) continue;
      try {
        add(parse_json(line));
      } catch (const JsonError&) {
        entries.emplace_back("[a damaged part of the record]");
      }
    }
  }

 private:
  void add(const Json& run) {
    if (!run.is_object()) return;
    const auto header_value = [](std::string_view text) {
      return std::string(utf8_head(text.substr(0, text.find('\n')), 64));
    };
    updated_at = header_value(string_member(run, "updated_at"));
    terminal_state = header_value(string_member(member(run, "terminal_metadata"), "terminal_state"));
    for (const auto* part : {"input", "generated_items"}) {
      for (const Json& item : member(run, part)) entries.push_back(dump_json(item));
    }
    entries.push_back(concat({"[this run ended at ", updated_at, " as: ", terminal_state, "]"}));
  }
};

}  // namespace paddock::detail
