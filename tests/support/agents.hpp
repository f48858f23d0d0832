#pragma once

#include <span>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/models/scripted.hpp>
#include <paddock/run/runner.hpp>

#include "support/support.hpp"

namespace script = paddock::script;

namespace support {

struct Pair {
  int a = 0;
  int b = 0;
};

inline auto add_tool(pd::ToolOptions<Pair> options = {}) {
  return pd::tool<"add">("Adds.", [](const Pair& pair) { return pair.a + pair.b; }, std::move(options));
}

inline script::Reply call_add() { return script::call("add", R"({"a":1,"b":2})"); }

/// Items in a form that is quick to compare: "user hi", "call add", "result 3".
inline std::vector<std::string> outline(std::span<const pd::Item> items) {
  std::vector<std::string> lines;
  for (const pd::Item& item : items) {
    lines.push_back(std::visit(
        pd::detail::Overloaded{[](const pd::Message& message) {
                                 return std::string(pd::detail::role_name(message.role)) + " " + message.text;
                               },
                               [](const pd::ToolCall& call) { return "call " + call.name; },
                               [](const pd::ToolResult& result) { return "result " + result.text; },
                               [](const pd::Reasoning&) { return std::string("reasoning"); },
                               [](const pd::Opaque& opaque) { return opaque.type; }},
        item.body()));
  }
  return lines;
}

using Lines = std::vector<std::string>;

/// The run that the `E` thrown by `action` carries.
template <class E, class Action>
pd::RunState state_of(const Action& action) {
  try {
    action();
  } catch (const E& error) {
    REQUIRE(error.state() != nullptr);
    return *error.state();
  }
  FAIL("nothing was thrown");
  return {};
}

}  // namespace support
