#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <paddock/agent/tool.hpp>

namespace paddock {

/// Chooses the history that the next agent sees. If a filter drops a call or its result, the other is dropped too.
using HistoryFilter = std::function<std::vector<Item>(std::span<const Item>)>;

/// A HistoryFilter that keeps only messages.
[[nodiscard]] PADDOCK_INLINE std::vector<Item> messages_only(std::span<const Item> history);

/// A HistoryFilter that keeps the caller's messages, and turns the agents' work between them into plain transcripts.
[[nodiscard]] PADDOCK_INLINE std::vector<Item> fold_history(std::span<const Item> history);

template <class Input>
struct HandoffOptions {
  std::string description{};  ///< By default, it is made from the target's `description`.
  std::function<bool(RunContext&)> is_enabled{};
  /// Gets the model's arguments. `Verdict::reject` refuses the handoff, and the present agent goes on.
  std::function<Verdict(RunContext&, const Input&)> on_handoff{};
  HistoryFilter filter{};
};

/// A handoff as plain data. Its input is JSON text.
struct HandoffSpec {
  std::string agent{};
  std::string schema{paddock::schema<NoArgs>};
  HandoffOptions<std::string> options{};
};

namespace detail {

inline constexpr std::string_view handoff_prefix = "transfer_to_";

/// Writes the name of the tool that hands off to `agent`.
template <class Out>
constexpr void write_handoff_name(std::string_view agent, Out out) {
  for (const char c : handoff_prefix) *out++ = c;
  for (const char c : agent)
    *out++ = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : is_word_char(c) ? c : '_';
}

PADDOCK_INLINE std::string handoff_name(std::string_view agent);

template <Name Target>
inline constexpr auto handoff_tool_name = [] {
  Name<handoff_prefix.size() + Target.view().size() + 1> name;
  write_handoff_name(Target.view(), &name.text[0]);
  return name;
}();

}  // namespace detail

/// A checked handoff. Make one with `handoff`.
template <Name Target>
struct Handoff {
  HandoffSpec spec;
};

namespace detail {

template <Name Target, class Input>
struct HandoffMaker {
  [[nodiscard]] Handoff<Target> operator()(HandoffOptions<Input> options = {}) const {
    using Fault = typename decltype(tool_fault<handoff_tool_name<Target>, ToolShape<void, Input>>())::type;
    Handoff<Target> made;
    if constexpr (std::is_void_v<Fault>) {
      auto decide = [ask = std::move(options.on_handoff)](RunContext& run, const std::string& text) {
        if (!ask && std::is_same_v<Input, NoArgs>) return Verdict::allow();  // unexpected arguments are harmless
        const auto input = decode_arguments<Input>(text);
        return ask ? ask(run, input) : Verdict::allow();
      };
      made.spec = {std::string(Target.view()),
                   std::string(schema<Input>),
                   {std::move(options.description), std::move(options.is_enabled), decide, std::move(options.filter)}};
    } else {
      (void)Fault{};
    }
    return made;
  }
};

}  // namespace detail

/// Lets an agent pass the run to the agent of its team named `Target`. Use it bare, or call it with HandoffOptions:
///
///     pd::handoff<"billing">
///     pd::handoff<"billing", Ticket>({.on_handoff = check_ticket})
template <Name Target, class Input = NoArgs>
inline constexpr detail::HandoffMaker<Target, Input> handoff{};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/handoff.ipp>
#endif
