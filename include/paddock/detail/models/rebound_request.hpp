#pragma once

#include <paddock/agent/model.hpp>

namespace paddock::detail {

/// A copy of `request` that refers to another input and other settings.
inline ModelRequest rebound(const ModelRequest& request, const History& input, const ModelSettings& settings) {
  // The binding stops compiling if a request gains a field, which would otherwise be lost here.
  const auto& [old_input, old_settings, instructions, tools, schema, prompt, previous, conversation, stream, on_event,
               stop, repairs, has_fallback] = request;
  return {input,        settings, instructions, tools, schema,  prompt,      previous,
          conversation, stream,   on_event,     stop,  repairs, has_fallback};
}

}  // namespace paddock::detail
