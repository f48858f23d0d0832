#pragma once

#include <string>
#include <vector>

#include <paddock/agent/model.hpp>

#include "support/loopback_server.hpp"

namespace support {

/// A reply as OpenAI's servers would send it in answer to a request.
struct RenderedReply {
  bool streamed = false;
  std::vector<std::string> pieces{};  ///< The body, or each event with its framing.
};

RenderedReply render_reply(paddock::ModelResponse reply, const ReceivedRequest& request);

bool is_gemini_request(const ReceivedRequest& request);
/// The body of the 400 with which Gemini would refuse the request, or an empty string.
std::string gemini_refusal(const ReceivedRequest& request);
RenderedReply render_gemini_reply(const paddock::ModelResponse& reply, const ReceivedRequest& request);

}  // namespace support
