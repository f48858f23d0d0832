#pragma once

#include <paddock/models/openai.hpp>

#include <memory>
#include <string>
#include <utility>

#include <paddock/detail/models/chat_reply.hpp>
#include <paddock/detail/models/chat_request.hpp>
#include <paddock/detail/models/client.hpp>
#include <paddock/detail/models/responses_reply.hpp>
#include <paddock/detail/models/responses_request.hpp>
#include <paddock/detail/models/server_options.hpp>

namespace paddock {
namespace detail {

inline constexpr WireFormat responses_format{.name = "Responses",
                                             .add_quirks_of = openai_search::add_server_quirks,
                                             .add_model_quirks = openai_search::add_model_quirks,
                                             .path = [](const WireRequest&) { return std::string("/responses"); },
                                             .write = write_responses_request,
                                             .make_reader = make_reply_reader<ResponsesReader>};

inline constexpr WireFormat chat_format{.name = "Chat Completions",
                                        .quirks = {.no_custom_tools = true,
                                                   .no_hosted_tools = true,
                                                   .no_stored_state = true,
                                                   .no_compaction = true,
                                                   .text_only_results = true,
                                                   .parses_arguments = true,
                                                   .plain_call_ids = true},
                                        .add_model_quirks = with_chat_quirks_of_model,
                                        .path = [](const WireRequest&) { return std::string("/chat/completions"); },
                                        .write = write_chat_request,
                                        .make_reader = make_reply_reader<ChatReader>};

}  // namespace detail

PADDOCK_INLINE OpenAI::OpenAI(ModelOptions options)
    : client_(std::make_shared<detail::ModelClient>(detail::responses_format, std::move(options))) {}

PADDOCK_INLINE OpenAI OpenAI::from_env(ModelOptions options) {
  return OpenAI(detail::with_openai_variables(std::move(options)));
}

PADDOCK_INLINE OpenAI OpenAI::from_env() { return from_env({}); }

PADDOCK_INLINE ModelResponse OpenAI::respond(const ModelRequest& request) const { return client_->respond(request); }

PADDOCK_INLINE ModelTraits OpenAI::traits() const { return client_->traits(); }

PADDOCK_INLINE ChatCompletions::ChatCompletions(ModelOptions options)
    : client_(std::make_shared<detail::ModelClient>(detail::chat_format, std::move(options))) {}

PADDOCK_INLINE ChatCompletions ChatCompletions::from_env(ModelOptions options) {
  return ChatCompletions(detail::with_openai_variables(std::move(options)));
}

PADDOCK_INLINE ModelResponse ChatCompletions::respond(const ModelRequest& request) const {
  return client_->respond(request);
}

PADDOCK_INLINE ModelTraits ChatCompletions::traits() const { return client_->traits(); }

}  // namespace paddock
