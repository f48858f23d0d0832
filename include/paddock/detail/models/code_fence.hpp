#pragma once

#include <string>
#include <string_view>

#include <paddock/agent/model.hpp>
#include <paddock/core/json.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// A model that was only told of the output schema often puts its JSON in a Markdown code block.
inline ModelResponse without_code_fence(ModelResponse response, const ModelRequest& request) {
  constexpr std::string_view fence = "```";
  if (request.output_schema.empty() || response.items.empty()) return response;
  const auto* message = response.items.back().as<Message>();
  if (message == nullptr) return response;
  std::string_view text = ascii::trim(message->text);
  if (!text.starts_with(fence) || !text.ends_with(fence)) return response;
  text.remove_suffix(fence.size());
  ascii::take_until(text, "\n");
  if (Json::accept(text)) {
    response.items.back() = Message{.role = Role::assistant, .text = std::string(ascii::trim(text))};
  }
  return response;
}

}  // namespace paddock::detail
