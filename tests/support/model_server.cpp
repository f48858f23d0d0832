#include "support/model_server.hpp"

#include <paddock/core/text.hpp>

#include "support/anthropic_api.hpp"
#include "support/model_replies.hpp"

namespace support {
namespace {

using paddock::detail::concat;

constexpr std::string_view json_type = "Content-Type: application/json\r\n";
constexpr std::string_view stream_type = "Content-Type: text/event-stream\r\n";

RenderedReply render_in_format(const paddock::ModelResponse& reply, const ReceivedRequest& request) {
  if (anthropic::is_request(request)) return anthropic::render_reply(reply, request);
  return is_gemini_request(request) ? render_gemini_reply(reply, request) : render_reply(reply, request);
}

void begin_stream(Peer& peer, std::span<const std::string> events) {
  peer.begin_chunks(stream_type);
  for (const std::string& event : events) peer.send_chunk(event);
}

/// Sends a stream but for the events that end it, or half of a plain body.
void send_unfinished(Peer& peer, const RenderedReply& reply) {
  const std::span pieces = reply.pieces;
  if (reply.streamed)
    return begin_stream(peer, pieces.first(pieces.size() - (pieces.back().ends_with("]\n\n") ? 3 : 1)));
  const std::string& body = pieces.front();
  peer.send(concat({"HTTP/1.1 200 OK\r\nContent-Length: ", std::to_string(body.size()), "\r\n", json_type, "\r\n",
                    body.substr(0, body.size() / 2)}));
}

}  // namespace

ServerStep::ServerStep(paddock::script::Reply reply)
    : act([reply = std::move(reply)](Peer& peer, const ReceivedRequest& request) {
        if (reply.error) return fault::status(400, "script::fail is for ScriptedModel; use a fault").act(peer, request);
        if (std::string refusal = is_gemini_request(request) ? gemini_refusal(request) : ""; !refusal.empty()) {
          return fault::raw(400, std::move(refusal)).act(peer, request);
        }
        if (const std::string why = anthropic::is_request(request) ? anthropic::request_fault(request) : "";
            !why.empty()) {
          return fault::raw(400, anthropic::error_body("invalid_request_error", why)).act(peer, request);
        }
        const RenderedReply rendered = render_in_format(reply.response, request);
        if (reply.hangs) {
          send_unfinished(peer, rendered);
          peer.stall();
        } else if (rendered.streamed) {
          begin_stream(peer, rendered.pieces);
          peer.send_chunk("");
        } else {
          peer.respond(200, rendered.pieces.front(), json_type);
        }
        return !reply.hangs;
      }) {}

namespace fault {

ServerStep raw(int status, std::string body, std::string headers) {
  return ServerStep([status, body = std::move(body), headers = std::move(headers)](Peer& peer, const ReceivedRequest&) {
    peer.respond(status, body, headers);
    return true;
  });
}

ServerStep status(int status, const std::string& message, const std::string& headers) {
  const nlohmann::json error{{"message", message}, {"type", "scripted"}, {"param", nullptr}, {"code", nullptr}};
  return raw(status, nlohmann::json{{"error", error}}.dump(), concat({json_type, headers}));
}

ServerStep events(const std::vector<std::string>& data) {
  std::string body;
  for (const std::string& event : data) body += concat({"data: ", event, "\n\n"});
  return raw(200, body, std::string(stream_type));
}

ServerStep reset() {
  return ServerStep([](Peer& peer, const ReceivedRequest&) {
    peer.reset_on_close();
    return false;
  });
}

ServerStep cut(paddock::script::Reply reply) {
  return ServerStep([reply = std::move(reply)](Peer& peer, const ReceivedRequest& request) {
    send_unfinished(peer, render_in_format(reply.response, request));
    return false;
  });
}

ServerStep stall() {
  return ServerStep([](Peer& peer, const ReceivedRequest&) {
    peer.stall();
    return false;
  });
}

}  // namespace fault

ModelServer::ModelServer(std::vector<ServerStep> steps) : steps_(std::move(steps)) {}

ModelServer::ModelServer(std::function<ServerStep(const ReceivedRequest&)> responder)
    : responder_(std::move(responder)) {}

paddock::ModelOptions ModelServer::options() const {
  return {.base_url = url(),
          .api_key = "sk-scripted-key",
          .model = "scripted",
          .retry = {.first_backoff_time = paddock::Duration(1)},
          .http = {.proxy = ""}};
}

std::vector<ReceivedRequest> ModelServer::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

void ModelServer::serve(Peer& peer) {
  while (const auto request = peer.read_request()) {
    std::unique_lock lock(mutex_);
    const std::size_t index = requests_.size();
    requests_.push_back(*request);
    lock.unlock();
    const ServerStep step = responder_              ? responder_(*request)
                            : index < steps_.size() ? steps_[index]
                                                    : fault::status(400, "the script has run out");
    if (!step.act(peer, *request)) return;
  }
}

}  // namespace support
