#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include <paddock/agent/tool.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/run/data.hpp>

namespace paddock::detail {

/// The call as its tool takes it: a text tool's text is unwrapped. Throws ArgumentsError if that cannot be done.
inline ToolCall call_for_tool(const RunData& run, const Call& call) {
  ToolCall made = run.call(call);
  if (const auto& key = call.progress.text_key) {
    const auto arguments = decode_arguments<Json>(made.arguments);
    if (!member(arguments, *key).is_string()) throw ArgumentsError(concat({"'", *key, "' must be a string"}));
    made.arguments = string_member(arguments, *key);
  }
  return made;
}

inline void edit_arguments(RunData& run, Call& call, const std::string& arguments) {
  if (run.call(call).form == CallForm::approval) throw UserError("the arguments of a hosted call cannot be edited");
  Item& item = run.reply[call.item];
  const bool custom = run.call(call).form == CallForm::custom;
  const auto& key = call.progress.text_key;
  if (!custom && !key && (!Json::accept(arguments) || !parse_json(arguments).is_object())) {
    throw UserError("the edited arguments are not a JSON object");
  }
  Json json = parse_json(item.json());
  json[custom ? "input" : "arguments"] = key ? dump_json({{*key, arguments}}) : arguments;
  item = Item::from_json(std::move(json)).with_extra(item.extra());
  call.progress.edited = true;
}

/// Whether a standing decision applies to `call`. A standing approval never covers an IP address, since listing an
/// address lifts the ban on private ones.
inline bool settles(const StandingDecision& decision, const RunData& run, const Call& call) {
  const auto is_address = [](const std::string& host) {
    return host.starts_with('[') || host.find_first_not_of("0123456789.:") == std::string::npos;
  };
  if (decision.approved && call.progress.hosts && std::ranges::any_of(*call.progress.hosts, is_address)) return false;
  return decision.covers(run.at.agent, run.call(call), call.progress);
}

/// The call is not repeated, since it may have had other effects.
inline void answer_about_hosts(RunData& run, Call& call, const StandingDecision& decision) {
  std::string hosts;
  for (const auto& host : *call.progress.hosts) hosts += concat({hosts.empty() ? "" : ", ", host});
  const ToolResult& result = *call.result->as<ToolResult>();
  const std::string verdict = decision.approved ? concat({"The user has now allowed ", hosts, ". Try again."})
                                                : concat({"The user did not allow ", hosts, "."});
  call.progress.edited = false;  // the result says so already
  finish_call(
      run, call,
      {.text = concat({result.text, "\n[", verdict, decision.message.empty() ? "" : " ", decision.message, "]"}),
       .attachments = result.attachments,
       .failed = call.progress.failed});
  if (!decision.approved) call.progress.hosts.reset();
}

/// Applies a decision to a call of `run`, and returns its entry for the audit record.
inline audit::Entry decide(RunData& run, Call& call, const StandingDecision& decision,
                           const std::optional<std::string>& arguments = std::nullopt) {
  ToolCall made = call_for_tool(run, call);
  auto hosts = call.progress.hosts;
  if (hosts && arguments) throw UserError("the approval is about hosts: its call has run, and cannot be edited");
  if (arguments) edit_arguments(run, call, *arguments);
  if (hosts) {
    answer_about_hosts(run, call, decision);
  } else if (!decision.approved) {
    // Without a prefix, a message such as "ok, but keep the cache" could be mistaken for the tool's output.
    const auto& words = decision.message;
    finish_call(run, call,
                {.text = concat({"The user rejected this call, so it was not run.",
                                 words.empty() ? "" : " The user said: ", words}),
                 .failed = true});
  }
  call.progress.stage = decision.approved && !hosts ? Stage::approved : Stage::rejected;
  return {unix_ms(), audit::Decision{std::move(made.id), run.at.agent, std::move(made.name), std::move(made.arguments),
                                     decision.approved, arguments, decision.by, decision.message, std::move(hosts)}};
}

}  // namespace paddock::detail
