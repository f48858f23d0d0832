#pragma once

// A stand-in for Anthropic's Messages API, which ModelServer uses on /v1/messages.

#include <string>
#include <vector>

#include <paddock/agent/model.hpp>

#include "support/loopback_server.hpp"
#include "support/model_replies.hpp"

namespace support::anthropic {

bool is_request(const ReceivedRequest& request);

/// Why the live server would refuse the request, or an empty string.
std::string request_fault(const ReceivedRequest& request);

/// The body of an error of this type, such as `overloaded_error`.
std::string error_body(const std::string& type, const std::string& message);

/// The events, with their framing, in which the server would stream `message`.
std::vector<std::string> events_of(const nlohmann::json& message);

/// Reasoning gets a signature that `request_fault` checks.
RenderedReply render_reply(const paddock::ModelResponse& reply, const ReceivedRequest& request);

}  // namespace support::anthropic
