#pragma once

#include <array>
#include <stop_token>
#include <string_view>
#include <utility>

#include <paddock/detail/mcp/decode.hpp>
#include <paddock/detail/mcp/urls.hpp>
#include <paddock/mcp/options.hpp>

namespace paddock::detail::mcp {

inline Json client_capabilities(const McpOptions& options) {
  Json capabilities = Json::object();
  if (options.on_form) capabilities["elicitation"]["form"] = Json::object();
  if (options.on_visit) capabilities["elicitation"]["url"] = Json::object();
  return capabilities;
}

inline Json elicitation_result(McpAction action) {
  constexpr std::array<std::string_view, 3> names{"accept", "decline", "cancel"};
  return {{"action", names.at(static_cast<std::size_t>(action))}};
}

/// Asks the user a server's question, and returns the result to send. Throws RequestError if it cannot be asked.
inline Json elicit(const Json& params, const McpOptions& options, const std::stop_token& stop) {
  const auto mode = string_member(params, "mode");
  if (mode == "url" && options.on_visit) {
    if (!plain_url(string_member(params, "url")))
      throw RequestError(Kind::malformed, {"asked the user to open an invalid URL"});
    return elicitation_result(options.on_visit({text_member(params, "message"), text_member(params, "url")}, stop));
  }
  if (!options.on_form || !(mode.empty() || mode == "form")) {
    throw RequestError(Kind::unsupported, {"asked the user something, which needs on_form or on_visit"});
  }
  const McpForm form{text_member(params, "message"), member(params, "requestedSchema")};
  const Json& fields = member(form.schema, "properties");
  if (!fields.is_object()) throw RequestError(Kind::malformed, {"sent a form without fields"});
  McpFormAnswer answer = options.on_form(form, stop);
  Json result = elicitation_result(answer.action);
  if (answer.action != McpAction::accept) return result;
  if (answer.values.is_null()) answer.values = Json::object();
  if (!answer.values.is_object()) throw UserError("the values of a form must be a JSON object");
  for (const auto& field : fields.items()) {
    if (const Json& preset = member(field.value(), "default"); !preset.is_null())
      answer.values.emplace(field.key(), preset);
  }
  result["content"] = std::move(answer.values);
  return result;
}

}  // namespace paddock::detail::mcp
