#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/paddock.hpp>

#include "support/support.hpp"

namespace bench {

namespace script = pd::script;

inline std::vector<std::string> results_of(const pd::RunState& state) {
  std::vector<std::string> results;
  for (const pd::Item& item : state.items()) {
    if (const auto* result = item.as<pd::ToolResult>()) results.push_back(result->text);
  }
  return results;
}

/// A sandbox in which a test makes tool calls one at a time, each through a whole run.
struct Bench {
  explicit Bench(std::vector<pd::CapabilitySpec> capabilities, const pd::ManifestSpec& manifest = {},
                 const pd::AnySandboxClient& backend = pd::UnixLocal{})
      : sandbox(pd::open_sandbox(backend, manifest)) {
    agent.name = "tester";
    agent.sandboxed = true;
    agent.capabilities = std::move(capabilities);
    options.sandbox.session = sandbox;
  }

  pd::RunResult<> run(const pd::AnyModel& model, const std::string& task = "Go.") const {  // NOLINT(*-nodiscard)
    return pd::Runner<pd::UnixLocal>(model).run(agent, task, options);
  }

  pd::RunResult<> play(const script::Reply& call) const {  // NOLINT(*-nodiscard)
    return run(pd::ScriptedModel{call, script::say("Done.")});
  }

  std::string call(const std::string& tool, const pd::Json& arguments) const {  // NOLINT(*-nodiscard)
    return results_of(play(script::call(tool, arguments.dump()))).at(0);
  }

  pd::Session sandbox;
  pd::AgentSpec agent;
  pd::RunOptions options;
};

}  // namespace bench
