#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/models/recovery/search.hpp>
#include <paddock/detail/models/spent_usage.hpp>

namespace paddock::detail::recovery {

/// A change that a server accepted, and what to tell the user of it.
struct Finding {
  Change change;
  std::string description;
};

struct Recovered {
  Accepted accepted{};
  std::vector<Finding> findings{};
};

/// Describes each of `changes`. Where there are many of one kind, the first speaks for all.
inline std::vector<Finding> findings_of(const Changes& changes, const std::vector<Part>& parts,
                                        std::string_view error) {
  constexpr std::size_t most_warnings_of_a_kind = 3;
  std::map<Change, std::string_view> labels;
  for (const Part& part : parts) {
    for (const Change& step : part.steps) labels.emplace(step, part.label);
  }
  std::map<Kind, std::size_t> counts;
  for (const Change& change : changes) ++counts[change.kind];
  std::vector<Finding> findings;
  for (const Change& change : changes) {
    std::string text = describe(change, labels[change]);
    if (const std::size_t count = counts[change.kind];
        change.kind != Kind::setting && count > most_warnings_of_a_kind) {
      const bool is_first = findings.empty() || findings.back().change.kind != change.kind;
      text = is_first ? concat({text, ", and so for ", std::to_string(count - 1), " more"}) : std::string();
    }
    findings.push_back({change, text.empty() ? text : concat({text, ", because ", error})});
  }
  return findings;
}

/// Whether a content filter has blocked the request. The code `invalid_prompt` is left out, since gateways give it to
/// any invalid request.
inline bool is_policy_block(const ServerFault& fault) {
  return holds_any(ascii::lower(fault.code), "policy|content_filter|moderation|data_inspection") ||
         fault.mentions({"usage polic", "content polic", "content management polic", "content filter", "safety system",
                         "was flagged", "requires moderation"});
}

/// Whether a tool's result has come since the model's last reply.
inline bool has_new_result(const History& input) {
  const auto items = input.items();
  const auto last_reply = std::find_if(items.rbegin(), items.rend(), is_model_output);
  return std::any_of(items.rbegin(), last_reply, [](const Item& item) { return item.as<ToolResult>() != nullptr; });
}

/// Gets a reply to a request that was refused with the changes `known`. Throws the refusal's error if nothing helps.
inline Recovered recover(Sender& sender, const ModelRequest& request, const Changes& known, Refusal refusal) {
  // Without retries, a 500 that would last cannot be told from one that would pass.
  const bool may_pass = refusal.fault.is_transient() && sender.endpoint().options.retry.max_retries <= 0;
  if (may_pass && !names_a_field(refusal.fault)) std::rethrow_exception(refusal.thrown);
  // A tool's output that a filter blocks can be left out. What the caller asks for is not reworked until it passes.
  if (is_policy_block(refusal.fault) && !has_new_result(request.input)) std::rethrow_exception(refusal.thrown);

  Trials trials(sender, request, known, std::move(refusal));
  Search search(trials, PartLister::list(sender, request, known), known,
                request.settings.max_output_tokens.has_value());
  try {
    if (!search.run()) trials.give_up();
  } catch (Error& error) {
    rethrow_with_usage(error, trials.spent());
  }
  Changes added = trials.accepted_changes();
  std::erase_if(added, [&](const Change& change) { return known.contains(change); });
  return {trials.take_answer(), findings_of(added, search.parts(), trials.original().error.what())};
}

inline Recovered send_and_recover(Sender& sender, const ModelRequest& request, const Changes& known) {
  Outcome outcome = sender.send(request, known);
  if (auto* accepted = std::get_if<Accepted>(&outcome)) return {std::move(*accepted)};
  return recover(sender, request, known, std::get<Refusal>(std::move(outcome)));
}

}  // namespace paddock::detail::recovery
