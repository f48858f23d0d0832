#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <paddock/agent/json_tool.hpp>
#include <paddock/detail/mcp/client.hpp>
#include <paddock/detail/mcp/render.hpp>
#include <paddock/mcp/policy.hpp>

namespace paddock::detail::mcp {

/// Sorts the lists of names, which may be as long as the server's list of tools.
inline McpPolicy with_sorted_names(McpPolicy policy) {
  if (policy.allow) std::ranges::sort(*policy.allow);
  std::ranges::sort(policy.block);
  return policy;
}

/// `policy` must come from `with_sorted_names`.
inline bool allows(const McpPolicy& policy, const std::string& tool) {
  return (!policy.allow || std::ranges::binary_search(*policy.allow, tool)) &&
         !std::ranges::binary_search(policy.block, tool);
}

inline ToolOptions<Json> options_for(const McpPolicy& policy, const McpTool& tool) {
  ToolOptions<Json> options{.max_output_tokens = limits::mcp_output_tokens};
  const auto apply = [&](const McpToolOptions& given) {
    if (given.needs_approval) options.needs_approval = *given.needs_approval;
    if (given.timeout) options.timeout = given.timeout;
    if (given.concurrent) options.concurrent = *given.concurrent;
    if (given.idempotent) options.effect = *given.idempotent ? Effect::idempotent : Effect::unknown;
    if (given.errors_end_run) options.errors_end_run = *given.errors_end_run;
    if (given.defer_loading) options.defer_loading = given.defer_loading;
    if (given.max_output_tokens) options.max_output_tokens = given.max_output_tokens;
    options.guardrails.insert(options.guardrails.end(), given.guardrails.begin(), given.guardrails.end());
  };
  apply(policy.all_tools);
  if (policy.ask_about && policy.ask_about(tool)) options.needs_approval = true;
  if (const auto own = policy.per_tool.find(tool.name); own != policy.per_tool.end()) apply(own->second);
  return options;
}

inline std::string describe(const McpProgress& progress) {
  if (!progress.message.empty()) return progress.message;
  std::ostringstream text;
  text << progress.done;
  if (progress.total) text << '/' << *progress.total;
  return text.str();
}

/// Provides a server's tools to an agent, under a policy. Many runs may use it at once.
class ToolProvider {
 public:
  ToolProvider(std::shared_ptr<Client> client, McpPolicy policy)
      : client_(std::move(client)), policy_(std::move(policy)) {}

  std::vector<ToolSpec> list(RunContext& run) {
    const auto tools = current(run);
    if (!tools) return {};
    std::vector<ToolSpec> specs;
    for (const McpTool& tool : tools->usable) {
      if (allows(policy_, tool.name)) specs.push_back(make_spec({tools, &tool}));
    }
    return specs;
  }

 private:
  /// While a server is failing, the agent keeps its last tools, and turns do not each wait for the server.
  std::shared_ptr<const ToolList> current(RunContext& run) {
    std::unique_lock lock(mutex_);
    if (Clock::now() < retry_at_ && (last_ || failed_run_ == run.run_id())) return last_;
    lock.unlock();
    try {
      auto tools = std::make_shared<const ToolList>(client_->tools(run.stop()));
      for (const std::string& warning : new_warnings(*tools)) run.warn(warning);
      lock.lock();
      return last_ = std::move(tools);
    } catch (const McpError& error) {
      return fall_back(run, error);
    } catch (const UserError& error) {  // The server's program did not start.
      return fall_back(run, error);
    }
  }

  /// Warns and returns the last known tools. Rethrows the current exception if the run cannot do without the server.
  std::shared_ptr<const ToolList> fall_back(RunContext& run, const Error& error) {
    constexpr std::chrono::seconds retry_delay(30);
    std::unique_lock lock(mutex_);
    if (!last_ && !policy_.optional) throw;
    retry_at_ = after(retry_delay);
    failed_run_ = run.run_id();
    auto known = last_;
    lock.unlock();
    run.warn(error.what());
    return known;
  }

  /// Returns the warnings that the previous list did not cause. An unknown name in a policy is often a typo, which may
  /// leave a tool unrestricted.
  std::vector<std::string> new_warnings(const ToolList& tools) {
    std::set<std::string> warnings;
    const std::string server = "the MCP server '" + client_->name() + "'";
    std::set<std::string> unknown(policy_.block.begin(), policy_.block.end());
    if (policy_.allow) unknown.insert(policy_.allow->begin(), policy_.allow->end());
    for (const auto& [name, options] : policy_.per_tool) unknown.insert(name);
    for (const McpTool& tool : tools.usable) unknown.erase(tool.name);
    for (const auto& [name, why] : tools.unusable) {
      unknown.erase(name);
      if (allows(policy_, name))
        warnings.insert(concat({"the tool '", quote(name), "' of ", server, " is left out: ", why}));
    }
    for (const std::string& name : unknown)
      warnings.insert(concat({server, " has no tool '", name, "', which its policy names"}));

    std::vector<std::string> fresh;
    const std::scoped_lock lock(mutex_);
    std::ranges::set_difference(warnings, warned_, std::back_inserter(fresh));
    warned_ = std::move(warnings);
    return fresh;
  }

  [[nodiscard]] ToolSpec make_spec(const std::shared_ptr<const McpTool>& tool) const {
    ToolOptions<Json> options = options_for(policy_, *tool);
    if (policy_.filter)
      options.is_enabled = [filter = policy_.filter, tool](RunContext& run) { return filter(run, *tool); };

    // Model APIs require these two members, although MCP does not.
    Json schema = tool->input_schema;
    schema["type"] = "object";
    if (!member(schema, "properties").is_object()) schema["properties"] = Json::object();

    auto invoke = [client = client_, tool, timeout = options.timeout, idempotent = options.effect == Effect::idempotent,
                   throws = options.errors_end_run](const Json& arguments, ToolContext& call) {
      if (!arguments.is_object()) throw ArgumentsError("they must be a JSON object");
      const McpCallOptions how{[&](const McpProgress& progress) { call.progress(client->masked(describe(progress))); },
                               timeout, idempotent, call.stop()};
      ToolOutput output = render(client->with_public_errors([&] { return client->call(tool->name, arguments, how); }));
      output.text = client->masked(std::move(output.text));
      if (output.failed && throws) throw McpError(Kind::refused, quote(output.text));
      return output;
    };
    return json_tool({tool->name, client_->masked(tool->description.empty() ? tool->title : tool->description),
                      std::move(schema), false},
                     std::move(invoke), std::move(options));
  }

  const std::shared_ptr<Client> client_;
  const McpPolicy policy_;

  std::mutex mutex_;
  std::shared_ptr<const ToolList> last_;
  Clock::time_point retry_at_;
  std::string failed_run_;
  std::set<std::string> warned_;
};

}  // namespace paddock::detail::mcp
