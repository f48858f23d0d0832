#pragma once

#include <paddock/run/saved.hpp>

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <paddock/os/crypto.hpp>
#include <paddock/run/approvals.hpp>
#include <paddock/schema/codec.hpp>

namespace paddock::detail {

inline constexpr std::string_view saved_run_format = "paddock.run";
inline constexpr int saved_run_version = 1;

// Items are stored as JSON text, so that they come back byte for byte and add nothing to the nesting depth.
using SavedItems = std::vector<std::string>;

struct SavedRun;

struct SavedCall {
  std::size_t item = 0;
  CallProgress progress{};
  std::optional<std::string> result{};
  std::vector<SavedRun> nested{};
};

struct SavedRun {
  Position at{};
  std::size_t items_before = 0;
  SavedItems items{};
  std::vector<audit::Entry> audit{};
  std::optional<SavedItems> base{};
  SavedItems staged{};
  SavedItems reply{};
  std::vector<SavedCall> calls{};
  SavedItems outbox{};
};

[[noreturn]] inline void refuse_saved_run(std::string_view why) {
  throw StoreError(concat({"the saved run cannot be read: ", why}));
}

inline SavedItems save_items(std::span<const Item> items) {
  SavedItems saved;
  std::ranges::transform(items, std::back_inserter(saved), &Item::stored);
  return saved;
}

inline Item load_item(const std::string& text) { return Item::from_json(parse_json(text)); }

inline std::vector<Item> load_items(const SavedItems& saved) {
  std::vector<Item> items;
  std::ranges::transform(saved, std::back_inserter(items), load_item);
  return items;
}

inline SavedRun to_saved(const RunData& run, const SavedMarks& since) {
  SavedRun saved{.at = run.at,
                 .items_before = since.items,
                 .items = save_items(std::span(run.items).subspan(since.items)),
                 .audit = {run.audit.begin() + static_cast<std::ptrdiff_t>(since.audit), run.audit.end()},
                 .staged = save_items(run.staged),
                 .reply = save_items(run.reply),
                 .outbox = save_items(run.outbox)};
  if (run.at.rewrites != since.rewrites) saved.base = save_items(run.base);
  for (const Call& call : run.calls) {
    SavedCall& entry = saved.calls.emplace_back(SavedCall{call.item, call.progress});
    if (call.result) entry.result = call.result->stored();
    for (const RunData& nested : call.nested) entry.nested.push_back(to_saved(nested, {}));
  }
  return saved;
}

inline void apply_saved(RunData& run, SavedRun saved) {
  if (saved.items_before != run.items.size()) refuse_saved_run("an earlier entry of its journal is missing");
  run.at = std::move(saved.at);
  std::ranges::transform(saved.items, std::back_inserter(run.items), load_item);
  std::ranges::move(saved.audit, std::back_inserter(run.audit));
  if (saved.base) run.base = load_items(*saved.base);
  run.staged = load_items(saved.staged);
  run.reply = load_items(saved.reply);
  run.outbox = load_items(saved.outbox);
  run.calls.clear();
  for (SavedCall& entry : saved.calls) {
    Call& call = run.calls.emplace_back(Call{entry.item, std::move(entry.progress)});
    if (entry.result) call.result = load_item(*entry.result);
    for (SavedRun& nested : entry.nested) apply_saved(call.nested.emplace_back(), std::move(nested));
  }
}

/// The digest covers the run in one canonical form, so reformatting the text does no harm.
inline SavedRun open_saved(std::string_view text) {
  try {
    const Json envelope = parse_json(text);
    if (string_member(envelope, "format") != saved_run_format) refuse_saved_run("it is not a paddock run");
    const Json& found = member(envelope, "version");
    if (found != saved_run_version) {
      refuse_saved_run(concat({"its version is ", utf8_head(dump_json(found), limits::tool_name_length),
                               ", and this paddock reads version ", std::to_string(saved_run_version),
                               ". It may come from a newer release"}));
    }
    const Json& run = member(envelope, "run");
    if (sha256(dump_json(run)).hex() != string_member(envelope, "sha256")) {
      refuse_saved_run("it has been altered, since its digest does not match");
    }
    SavedRun saved;
    decode(run, {}, saved);
    return saved;
  } catch (const JsonError& error) {
    refuse_saved_run(concat({"it is cut short or malformed (", error.what(), ")"}));
  }
}

PADDOCK_INLINE std::string save_changes(const RunData& run, const SavedMarks& since) {
  const std::string body = dump_json(parse_json(paddock::encode(to_saved(run, since))));
  return concat({R"({"format":")", saved_run_format, R"(","version":)", std::to_string(saved_run_version),
                 R"(,"sha256":")", sha256(body).hex(), R"(","run":)", body, "}"});
}

PADDOCK_INLINE void persist_sandboxes(RunData& run) {
  if (run.at.status == RunStatus::completed && run.staged.empty()) return;
  if (run.session && run.owns_session) run.at.sandbox->session = dump_json(run.session->persist().to_json());
  for (Call& call : run.calls) std::ranges::for_each(call.nested, persist_sandboxes);
}

PADDOCK_INLINE std::string save_run(RunData run) {
  persist_sandboxes(run);
  return save_changes(run, {});
}

PADDOCK_INLINE Position load_position(std::string_view text) { return open_saved(text).at; }

inline bool calls_agree(const RunData& run) {
  auto call = run.calls.begin();
  for (std::size_t i = 0; i < run.reply.size(); ++i) {
    if (run.reply[i].as<ToolCall>() == nullptr) continue;
    if (call == run.calls.end() || call->item != i || call->nested.size() > 1) return false;
    const bool answered = call->progress.stage == Stage::done || call->progress.stage == Stage::rejected;
    if (answered && (!call->result || call->result->as<ToolResult>() == nullptr)) return false;
    ++call;
  }
  return call == run.calls.end();
}

inline void finish_loading(RunData& run) {
  const Position& at = run.at;
  const auto in_team = [&](const std::string& agent) { return std::ranges::count(at.team, agent) == 1; };
  if (!is_tool_name(at.id)) refuse_saved_run("its id is not one that paddock makes");
  if (!in_team(at.agent) || (at.handoff && !in_team(*at.handoff)) || (at.sandbox && !in_team(at.sandbox->agent))) {
    refuse_saved_run("it names an agent that is not in its team");
  }
  if (at.run_begin > at.task_begin || at.task_begin > at.task_end || at.task_end > run.items.size() ||
      at.tail_begin > run.items.size() || at.allowance_start < 0 || at.allowance_start > at.turns ||
      !calls_agree(run)) {
    refuse_saved_run("its parts do not agree");
  }
  run.history = History(run.base);
  for (const Item& item : std::span(run.items).subspan(at.tail_begin)) run.history.push_back(item);
  if ((at.server && at.server->seen > run.history.size()) ||
      at.reported.items > run.history.size() + run.reply.size()) {
    refuse_saved_run("its parts do not agree");
  }
  for (Call& call : run.calls) std::ranges::for_each(call.nested, finish_loading);
}

PADDOCK_INLINE RunData load_journal(std::span<const std::string> entries) {
  RunData run;
  try {
    for (const std::string& entry : entries) apply_saved(run, open_saved(entry));
  } catch (const JsonError& error) {
    refuse_saved_run(concat({"an item is malformed (", error.what(), ")"}));
  }
  finish_loading(run);
  return run;
}

}  // namespace paddock::detail
