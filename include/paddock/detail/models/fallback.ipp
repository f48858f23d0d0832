#pragma once

#include <paddock/models/fallback.hpp>

#include <algorithm>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/models/rebound_request.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/models/spent_usage.hpp>

namespace paddock {

PADDOCK_INLINE bool is_outage(const ModelError& error) {
  if (dynamic_cast<const ContextLengthError*>(&error) != nullptr) return false;
  if (const auto* refusal = dynamic_cast<const ModelServerError*>(&error)) {
    return detail::is_transient_status(refusal->status());
  }
  return dynamic_cast<const ModelConnectionError*>(&error) != nullptr ||
         dynamic_cast<const NoAnswerError*>(&error) != nullptr ||
         dynamic_cast<const MalformedReplyError*>(&error) != nullptr;
}

PADDOCK_INLINE Fallback Fallback::when(std::function<bool(const ModelError&)> condition) const {
  Fallback copy = *this;
  copy.condition_ = std::move(condition);
  return copy;
}

PADDOCK_INLINE ModelResponse Fallback::respond(const ModelRequest& request) const {
  ModelSettings unnamed;
  Usage spent;  // on the models that gave no answer
  const auto move_on = [&](std::size_t next, const ModelError& error) {
    unnamed = request.settings;
    unnamed.model.reset();
    unnamed.extra_headers.clear();  // they may hold the first provider's credentials
    unnamed.extra_body.clear();
    if (!request.on_event) return;
    request.on_event(Retrying{.attempt = static_cast<int>(next),
                              .reason = detail::concat({error.what(), "; asking the next model"})});
  };
  for (std::size_t i = 0;; ++i) {
    try {
      ModelRequest asked = detail::rebound(request, request.input, i == 0 ? request.settings : unnamed);
      asked.has_fallback = asked.has_fallback || i + 1 < models_.size();
      ModelResponse response = models_[i].respond(asked);
      if (response.model.empty()) response.model = models_[i].traits().name;
      response.usage += spent;
      if (response.stop_reason != StopReason::interrupted || i + 1 == models_.size()) return response;
      const NoAnswerError early(detail::why_unanswered(response));
      if (!request.conversation_id.empty() || detail::has_server_work(response) || !condition_(early)) return response;
      spent = response.usage;
      move_on(i + 1, early);
    } catch (ModelError& error) {
      // Unless it refused the request, the server may have added the input to the conversation already.
      const bool refused = dynamic_cast<const ModelServerError*>(&error) != nullptr &&
                           dynamic_cast<const detail::LateServerError*>(&error) == nullptr;
      const bool may_repeat = refused || request.conversation_id.empty();
      if (i + 1 == models_.size() || !may_repeat || !condition_(error)) detail::rethrow_with_usage(error, spent);
      if (const auto* failed = dynamic_cast<const detail::SpentUsage*>(&error)) spent += failed->usage;
      move_on(i + 1, error);
    }
  }
}

PADDOCK_INLINE ModelTraits Fallback::traits() const {
  // What one server has compacted, another cannot read.
  const auto compacts = [](const AnyModel& model) { return model.traits().server_compaction; };
  ModelTraits traits = models_.front().traits();
  traits.server_compaction = std::ranges::all_of(models_, compacts);
  const auto searches = [](const AnyModel& model) { return model.traits().server_tool_search; };
  traits.server_tool_search = std::ranges::all_of(models_, searches);
  return traits;
}

}  // namespace paddock
