#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/engine/saved_position.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/schema/codec.hpp>

// Journals and saved states share one format. A journal entry holds the changes since the previous entry, and a saved
// state holds the changes since an empty run.

namespace paddock::detail {

/// How much of a run is already saved.
struct SavedMarks {
  struct OpenCall {
    CallProgress progress{};
    std::vector<SavedMarks> nested;
  };

  std::string id{};
  std::size_t items = 0;
  std::size_t audit = 0;
  std::size_t bearings = 0;
  std::int64_t rewrites = 0;
  std::vector<Item> reply{};  ///< Clearing it has the open turn saved whole.
  std::vector<OpenCall> calls{};
  std::size_t repairs = 0;

  [[nodiscard]] static SavedMarks of(const RunData& run) {
    SavedMarks marks{run.at.id, run.items.size(), run.audit.size(), run.bearings.size(), run.at.rewrites, run.reply};
    if (run.at.repairs) marks.repairs = run.at.repairs->size();
    for (const Call& call : run.calls) {
      OpenCall& mark = marks.calls.emplace_back(OpenCall{call.progress, {}});
      std::ranges::transform(call.nested, std::back_inserter(mark.nested), of);
    }
    return marks;
  }
};

/// The information that can be read from a journal's last entry alone.
struct LastEntry {
  RunData run;  ///< Only its position and, unless it is running, its open turn.
  SavedMarks marks;
};

inline constexpr std::string_view saved_run_format = "paddock.run";
inline constexpr int saved_run_version = 2;

// Items are stored as JSON text, so that they add nothing to the nesting depth.
using SavedItems = std::vector<std::string>;

struct SavedRun;
struct SavedStep;

struct SavedCall {
  std::size_t item = 0;
  CallProgress progress{};
  std::optional<std::string> result{};
  std::vector<SavedRun> nested;
};

struct SavedRun {
  Position at{};
  std::size_t items_before = 0;
  SavedItems items{};
  std::size_t audit_before = 0;
  std::vector<audit::Entry> audit{};
  std::optional<SavedItems> base{};
  SavedItems staged{};
  std::optional<SavedItems> reply{};  ///< Without it, the turn is the same, and `calls` are those that changed.
  std::vector<SavedCall> calls{};
  SavedItems outbox{};
  std::optional<std::size_t> bearings_before{};  ///< Version 1 has neither this nor the next.
  std::optional<std::vector<WorkspaceOverview>> bearings{};
  std::optional<std::size_t> repairs_before{};  ///< How many repairs come before those in `at`.
  /// Only in the entry that a fork or a rewind writes. They take the place of all earlier entries.
  std::optional<std::vector<SavedStep>> steps;
};

/// The state after one step of a run.
struct SavedStep {
  SavedRun changes;                   ///< Since the step before it.
  std::optional<std::size_t> call{};  ///< The index of the step's call among those of the open turn.
};

[[noreturn]] inline void refuse_saved_run(std::string_view why) {
  throw UnreadableRunError(concat({"the saved run cannot be read: ", why}));
}

inline SavedItems save_items(std::span<const Item> items) {
  SavedItems saved;
  std::ranges::transform(items, std::back_inserter(saved), &Item::stored);
  return saved;
}

inline Item load_item(const std::string& text) {
  try {
    return Item::from_json(parse_json(text));
  } catch (const JsonError& error) {
    refuse_saved_run(concat({"an item is malformed (", error.what(), ")"}));
  }
}

inline std::vector<Item> load_items(const SavedItems& saved) {
  std::vector<Item> items;
  std::ranges::transform(saved, std::back_inserter(items), load_item);
  return items;
}

inline SavedRun to_saved(const RunData& run, const SavedMarks& since) {
  SavedRun saved{.at = run.at,
                 .items_before = since.items,
                 .items = save_items(std::span(run.items).subspan(since.items)),
                 .audit_before = since.audit,
                 .audit = {run.audit.begin() + static_cast<std::ptrdiff_t>(since.audit), run.audit.end()},
                 .staged = save_items(run.staged),
                 .outbox = save_items(run.outbox),
                 .steps = {}};
  if (since.bearings > 0) saved.bearings_before = since.bearings;
  if (run.bearings.size() > since.bearings) {
    saved.bearings.emplace(run.bearings.begin() + static_cast<std::ptrdiff_t>(since.bearings), run.bearings.end());
  }
  if (auto& repairs = saved.at.repairs; repairs && since.repairs > 0) {
    saved.repairs_before = std::min(since.repairs, repairs->size());
    repairs->erase(repairs->begin(), repairs->begin() + static_cast<std::ptrdiff_t>(*saved.repairs_before));
  }
  if (run.at.rewrites != since.rewrites) saved.base = save_items(run.base);
  const bool same_turn = !since.reply.empty() && std::ranges::equal(run.reply, since.reply, &Item::is);
  if (!same_turn) saved.reply = save_items(run.reply);
  for (std::size_t i = 0; i < run.calls.size(); ++i) {
    const Call& call = run.calls[i];
    if (same_turn && call.nested.empty() && call.progress == since.calls[i].progress) continue;
    SavedCall& entry = saved.calls.emplace_back(SavedCall{.item = call.item, .progress = call.progress, .nested = {}});
    if (call.result) entry.result = call.result->stored();
    for (const RunData& nested : call.nested) {
      const bool known = same_turn && !since.calls[i].nested.empty() && since.calls[i].nested[0].id == nested.at.id;
      entry.nested.push_back(known ? to_saved(nested, since.calls[i].nested[0]) : to_saved(nested, {}));
    }
  }
  return saved;
}

[[noreturn]] inline void refuse_gap_in_journal() { refuse_saved_run("an earlier entry of its journal is missing"); }

/// An entry repeats the previous one if the store wrote that entry but reported a failure.
template <class T>
void extend_saved_list(std::vector<T>& list, std::size_t kept, std::vector<T> more) {
  if (kept > list.size()) refuse_gap_in_journal();
  list.erase(list.begin() + static_cast<std::ptrdiff_t>(kept), list.end());
  std::ranges::move(more, std::back_inserter(list));
}

inline void apply_saved(RunData& run, SavedRun saved) {
  if (saved.steps) {
    run = {};
    for (SavedStep& step : *saved.steps) apply_saved(run, std::move(step.changes));
  }
  if (run.at.id != saved.at.id) run = {};
  if (saved.repairs_before) {
    std::vector<Repair> repairs = std::move(run.at.repairs).value_or(std::vector<Repair>());
    extend_saved_list(repairs, *saved.repairs_before, std::move(saved.at.repairs).value_or(std::vector<Repair>()));
    saved.at.repairs = std::move(repairs);
  }
  run.at = std::move(saved.at);
  extend_saved_list(run.items, saved.items_before, load_items(saved.items));
  extend_saved_list(run.audit, saved.audit_before, std::move(saved.audit));
  extend_saved_list(run.bearings, saved.bearings_before.value_or(0),
                    std::move(saved.bearings).value_or(std::vector<WorkspaceOverview>()));
  if (saved.base) run.base = load_items(*saved.base);
  run.staged = load_items(saved.staged);
  run.outbox = load_items(saved.outbox);
  if (saved.reply) {
    run.reply = load_items(*saved.reply);
    run.calls.clear();
  }
  for (SavedCall& entry : saved.calls) {
    const auto call = saved.reply ? run.calls.insert(run.calls.end(), Call{.item = entry.item, .nested = {}})
                                  : std::ranges::find(run.calls, entry.item, &Call::item);
    if (call == run.calls.end()) refuse_gap_in_journal();
    call->progress = std::move(entry.progress);
    if (entry.result) call->result = load_item(*entry.result);
    call->nested.resize(entry.nested.size());
    for (std::size_t i = 0; i < entry.nested.size(); ++i) apply_saved(call->nested[i], std::move(entry.nested[i]));
  }
}

/// The digest covers the run in one canonical form, so reformatting the text does no harm.
inline SavedRun open_saved(std::string_view text) {
  try {
    Json envelope = parse_json(text);
    if (string_member(envelope, "format") != saved_run_format) refuse_saved_run("it is not a paddock run");
    const Json& found = member(envelope, "version");
    if (found != 1 && found != saved_run_version) {
      refuse_saved_run(concat({"its version is ", utf8_head(dump_json(found), limits::tool_name_length),
                               ", and this paddock reads versions 1 to ", std::to_string(saved_run_version),
                               ". It may come from a newer release"}));
    }
    const Json& run = member(envelope, "run");
    if (sha256(dump_json(run)).hex() != string_member(envelope, "sha256")) {
      refuse_saved_run("it has been altered, since its digest does not match");
    }
    if (member(run, "at").is_object()) saved_position::restore_empty(envelope["run"]["at"]);
    SavedRun saved;
    decode(run, {}, saved);
    return saved;
  } catch (const JsonError& error) {
    refuse_saved_run(concat({"it is cut short or malformed (", error.what(), ")"}));
  }
}

inline std::string seal_saved(const SavedRun& saved) {
  Json run = parse_json(paddock::encode(saved));
  if (saved.at.status == RunStatus::running) {
    saved_position::drop_empty(run["at"]);
    saved_position::drop_nulls(run);
  }
  const std::string body = dump_json(run);
  return concat({R"({"format":")", saved_run_format, R"(","version":)", std::to_string(saved_run_version),
                 R"(,"sha256":")", sha256(body).hex(), R"(","run":)", body, "}"});
}

inline std::string save_changes(const RunData& run, const SavedMarks& since) {
  return seal_saved(to_saved(run, since));
}

inline bool calls_agree(const RunData& run) {
  auto call = run.calls.begin();
  for (std::size_t i = 0; i < run.reply.size(); ++i) {
    if (run.reply[i].as<ToolCall>() == nullptr) continue;
    if (call == run.calls.end() || call->item != i || call->nested.size() > 1) return false;
    const bool answered =
        call->progress.stage == Stage::done || call->progress.stage == Stage::rejected || call->progress.hosts;
    if (answered && (!call->result || call->result->as<ToolResult>() == nullptr)) return false;
    ++call;
  }
  return call == run.calls.end();
}

inline void finish_loading(RunData& run) {
  const Position& at = run.at;
  const auto in_team = [&](const std::string& agent) { return std::ranges::count(at.team, agent) == 1; };
  if (!is_tool_name(at.id)) refuse_saved_run("its id is not one that paddock makes");
  if (at.cache_key && !is_tool_name(*at.cache_key)) refuse_saved_run("its cache key is not one that paddock makes");
  if (at.parent && !is_tool_name(at.parent->run_id)) refuse_saved_run("its parent's id is not one that paddock makes");
  if (at.rewinds && (*at.rewinds < 1 || *at.rewinds >= at.revision)) refuse_saved_run("its parts do not agree");
  if (!in_team(at.agent) || (at.handoff && !in_team(*at.handoff))) {
    refuse_saved_run("it names an agent that is not in its team");
  }
  if (at.run_begin > at.task_begin || at.task_begin > at.task_end || at.task_end > run.items.size() ||
      at.tail_begin > run.items.size() || at.allowance_start < 0 || at.allowance_start > at.turns || at.revision < 0 ||
      (!run.outbox.empty() && !at.conversation) || !calls_agree(run)) {
    refuse_saved_run("its parts do not agree");
  }
  if (at.repairs && at.repairs->size() > limits::repairs) {
    refuse_saved_run(concat({"it has more than ", std::to_string(limits::repairs), " repairs"}));
  }
  run.history = History(run.base);
  for (const Item& item : std::span(run.items).subspan(at.tail_begin)) run.history.push_back(item);
  if ((at.server && at.server->seen > run.history.size()) ||
      at.reported.items > run.history.size() + run.reply.size()) {
    refuse_saved_run("its parts do not agree");
  }
}

/// These two steps load a journal whose entries record their own order. The run is usable only after the second.
inline void apply_changes(RunData& run, std::string_view entry) { apply_saved(run, open_saved(entry)); }

inline void finish_changes(RunData& run) { for_each_run(run, finish_loading); }

inline void check_follows(std::int64_t previous, std::int64_t revision) {
  if (revision != previous && (revision < 1 || revision - 1 != previous)) refuse_gap_in_journal();
}

/// Saved text is untrusted, so a run's parts are checked against one another. Throws UnreadableRunError. `visit`, which
/// may be null, sees each entry.
inline RunData load_journal(std::span<const std::string> entries,
                            const std::function<void(const SavedRun&)>& visit = nullptr) {
  RunData run;
  for (const std::string& entry : entries) {
    SavedRun saved = open_saved(entry);
    if (&entry != entries.data()) check_follows(run.at.revision, saved.at.revision);
    if (visit) visit(saved);
    apply_saved(run, std::move(saved));
  }
  finish_changes(run);
  return run;
}

inline LastEntry load_last_entry(std::string_view entry) {
  SavedRun saved = open_saved(entry);
  LastEntry last{
      .run = {},
      .marks = {saved.at.id, saved.items_before + saved.items.size(), saved.audit_before + saved.audit.size(),
                saved.bearings_before.value_or(0) + (saved.bearings ? saved.bearings->size() : 0), saved.at.rewrites}};
  last.marks.repairs = saved.repairs_before.value_or(0) + (saved.at.repairs ? saved.at.repairs->size() : 0);
  SavedRun part{.at = std::move(saved.at), .steps = {}};
  if (part.at.status != RunStatus::running) {
    part.reply = std::move(saved.reply);
    part.calls = std::move(saved.calls);
  }
  apply_saved(last.run, std::move(part));
  for_each_run(last.run, [](const RunData& run) {
    if (!calls_agree(run)) refuse_saved_run("its parts do not agree");
  });
  return last;
}

}  // namespace paddock::detail
