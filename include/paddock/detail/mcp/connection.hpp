#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/mcp/channel.hpp>
#include <paddock/detail/mcp/elicit.hpp>
#include <paddock/detail/mcp/headers.hpp>

namespace paddock::detail::mcp {

/// The revision that has no sessions, and then those that start a session with `initialize`, newest first.
inline constexpr std::string_view stateless_revision = "2026-07-28";
inline constexpr std::array<std::string_view, 4> session_revisions{"2025-11-25", "2025-06-18", "2025-03-26",
                                                                   "2024-11-05"};

inline bool has_sessions(std::string_view revision) { return std::ranges::count(session_revisions, revision) != 0; }

struct RequestSpec {
  std::string method{};
  Json params = Json::object();
  HttpHeaders headers{};
  bool repeatable = true;
  std::optional<Duration> timeout{};
  std::function<void(const McpProgress&)> on_progress{};
};

/// One server process or HTTP session. After the handshake, any thread may use it.
class Connection {
 public:
  Connection(const McpOptions& options, const std::function<std::unique_ptr<Channel>(Mailbox&)>& open)
      : options_(options), channel_(open(mailbox_)) {}

  [[nodiscard]] Mailbox& mailbox() { return mailbox_; }
  [[nodiscard]] const McpServerInfo& info() const { return info_; }
  [[nodiscard]] const Json& capability(std::string_view name) const { return member(capabilities_, name); }
  [[nodiscard]] bool mirrors_arguments() const { return stateless_ && channel_->transport() != Transport::stdio; }

  /// Tries the stateless revision. Returns false if the server seems to be an older one.
  bool discover(const std::stop_token& stop) {
    const bool on_stdio = channel_->transport() == Transport::stdio;
    const Duration wait = on_stdio && options_.revision.empty() ? probe_time() : options_.connect_timeout;
    stateless_ = true;
    Json result;
    std::vector<std::string> revisions;
    try {
      result = request({.method = "server/discover", .timeout = wait}, stop);
      revisions = strings_of(member(result, "supportedVersions"));
    } catch (const RequestError& failure) {
      if (failure.kind == Kind::unreachable || failure.kind == Kind::unauthorized) throw;
      if (failure.kind == Kind::timeout && !on_stdio) throw;
      if (failure.code == error_code::unsupported_revision)
        revisions = strings_of(member(parse_json(failure.data), "supported"));
    }
    stateless_ = !result.is_null() && std::ranges::count(revisions, stateless_revision) != 0;
    if (stateless_) {
      store_server_info(stateless_revision, member(member(result, "_meta"), "io.modelcontextprotocol/serverInfo"),
                        result);
    } else if (!revisions.empty() && std::ranges::none_of(revisions, has_sessions)) {
      throw unknown_revision(dump_json(revisions));
    }
    return stateless_;
  }

  void initialize(const std::stop_token& stop) {
    const Json result =
        request({.method = "initialize",
                 .params = {{"protocolVersion", options_.revision.empty() ? session_revisions[0] : options_.revision},
                            {"capabilities", client_capabilities(options_)},
                            {"clientInfo", client_info()}},
                 .timeout = options_.connect_timeout},
                stop);
    const auto revision = string_member(result, "protocolVersion");
    if (!has_sessions(revision)) throw unknown_revision(revision);
    store_server_info(revision, member(result, "serverInfo"), result);
    channel_->set_revision(revision);
    channel_->post({{"jsonrpc", "2.0"}, {"method", "notifications/initialized"}}, options_.connect_timeout, stop);
  }

  /// Sends a request and returns its result. Throws RequestError, CancelledError, or whatever a callback throws.
  Json request(const RequestSpec& spec, const std::stop_token& stop) {
    throw_if_stopped(stop);
    Mailbox::PendingRequest pending(mailbox_, spec.method == listen_method);
    Json response;
    try {
      const std::jthread sending = channel_->start(build_request(spec, pending.id()));
      response = await(pending, spec, stop);
    } catch (const RequestError& failure) {
      if (failure.status == 0 && !failure.unsent && failure.kind != Kind::lost) cancel_request(spec, pending.id());
      throw;
    } catch (...) {
      cancel_request(spec, pending.id());
      throw;
    }
    if (const Json& error = member(response, "error"); !error.is_null()) throw rpc_error(error);
    if (!member(response, "result").is_object())
      throw RequestError(Kind::malformed, {"sent a response without a result"});
    return std::move(response["result"]);
  }

  /// Returns whether the connection can take requests. After a cancelled request a server process may hang forever, so
  /// it must first answer a probe. This function is not thread-safe.
  bool usable(const std::stop_token& stop) {
    throw_if_stopped(stop);
    if (!mailbox_.closed() && mailbox_.idle() && needs_probe_.exchange(false)) {
      try {
        request({.method = stateless_ ? "server/discover" : "ping", .timeout = probe_time()}, stop);
      } catch (const CancelledError&) {
        needs_probe_ = true;
        throw;
      } catch (const RequestError& failure) {
        if (failure.kind != Kind::refused) mailbox_.close(RequestError(Kind::lost, {"hung"}));
      }
    }
    return !mailbox_.closed();
  }

  /// Subscribes to changes of the lists and of `uris`, replacing the earlier subscriptions. A refused resource does not
  /// affect the others, and is an error only if it is `needed`. This function is not thread-safe.
  void watch(std::set<std::string> uris, const std::string* needed, const std::stop_token& stop) {
    if (!flag_member(capability("resources"), "subscribe")) {
      if (needed != nullptr) throw RequestError(Kind::unsupported, {"has no subscriptions to resources"});
      uris.clear();
    }
    const Refusals refusals = stateless_ ? watch_by_filter(uris, stop) : watch_in_session(uris, stop);
    if (needed != nullptr && refusals.contains(*needed)) throw RequestError(refusals.at(*needed));
  }

  /// Returns whether the server has refused a subscription that it accepted earlier, so that `watch` must be called
  /// again.
  [[nodiscard]] bool must_resubscribe() const { return !subscribed_.empty() && listener_ && listener_->refused; }

 private:
  static constexpr std::string_view listen_method = "subscriptions/listen";

  using Refusals = std::map<std::string, RequestError>;  // The key is a URI.

  struct Listener {
    std::optional<RequestError> refusal;  // It is written before `refused` is set.
    std::atomic<bool> refused = false;
    std::jthread thread;
  };

  static Json client_info() { return {{"name", "paddock"}, {"version", version}}; }

  static RequestError unknown_revision(std::string_view revisions) {
    return {Kind::unsupported, {"speaks no revision from 2024-11-05 to 2026-07-28, but '", quote(revisions), "'"}};
  }

  /// The time limit for a request that the server can answer at once.
  [[nodiscard]] Duration probe_time() const { return options_.connect_timeout / 10; }

  void store_server_info(std::string_view revision, const Json& server, const Json& result) {
    info_ = {text_member(server, "name"), text_member(server, "version"), std::string(revision),
             text_member(result, "instructions")};
    capabilities_ = member(result, "capabilities");
  }

  [[nodiscard]] OutgoingRequest build_request(const RequestSpec& spec, RequestId id) const {
    Json message = json_rpc::request(id, spec.method, spec.params);
    Json& params = message["params"];
    if (spec.method == "tools/call") params["_meta"]["progressToken"] = id;
    HttpHeaders headers;
    if (stateless_) {
      params["_meta"]["io.modelcontextprotocol/protocolVersion"] = stateless_revision;
      params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = client_capabilities(options_);
      params["_meta"]["io.modelcontextprotocol/clientInfo"] = client_info();
      headers = spec.headers;
      headers.emplace_back("MCP-Protocol-Version", stateless_revision);
      headers.emplace_back("Mcp-Method", spec.method);
      for (const char* key : {"name", "uri"}) {
        if (params.contains(key)) headers.emplace_back("Mcp-Name", header_value(string_member(params, key)));
      }
    }
    return {id, dump_json(message), std::move(headers), stateless_, spec.method == "initialize", spec.repeatable};
  }

  Json await(Mailbox::PendingRequest& pending, const RequestSpec& spec, const std::stop_token& stop) {
    const Duration time_limit = spec.timeout.value_or(options_.timeout);
    const Duration longest = std::max(time_limit, options_.max_time);
    const auto in = [&](Duration time) { return mailbox_.now() + std::min(time, longest_wait); };
    for (auto end = in(longest);;) {
      auto incoming = pending.take(std::min(in(time_limit), end), stop);
      if (!incoming) {
        const Duration passed = mailbox_.now() >= end ? longest : time_limit;
        throw RequestError(Kind::timeout, {"did not answer ", spec.method, " within ", std::to_string(passed.count()),
                                           " ms", channel_->diagnostics()});
      }
      if (auto* response = std::get_if<Mailbox::Response>(&*incoming)) return std::move(response->message);
      if (const auto* failure = std::get_if<RequestError>(&*incoming)) throw RequestError(*failure);
      if (const auto* progress = std::get_if<McpProgress>(&*incoming)) {
        // No progress was requested, so it does not extend the time limit.
        if (spec.method != "tools/call") end = std::min(end, in(time_limit));
        if (spec.on_progress) spec.on_progress(*progress);
      } else {
        const auto& elicitation = std::get<Mailbox::Elicitation>(*incoming);
        std::optional<Mailbox::Pause> pause;
        // The question may belong to any request, so all of their clocks stop.
        if (!elicitation.addressed) pause.emplace(mailbox_);
        const auto asked = mailbox_.now();
        answer(elicitation.message, stop);
        end += mailbox_.now() - asked;  // The time that the user took does not count against the server.
      }
    }
  }

  void answer(const Json& message, const std::stop_token& stop) {
    const Json& id = member(message, "id");
    Json reply;
    try {
      reply = json_rpc::result_reply(id, elicit(member(message, "params"), options_, stop));
    } catch (const RequestError&) {
      reply = json_rpc::error_reply(id, json_rpc::invalid_params, "The client cannot put this question");
    } catch (...) {
      channel_->try_post(json_rpc::result_reply(id, elicitation_result(McpAction::cancel)));
      throw;
    }
    try {
      channel_->post(reply, options_.timeout, stop);
    } catch (const RequestError& failure) {
      // The original request was sent, so this error must not be marked as unsent.
      throw RequestError(Kind::lost, {"did not get the user's answer: it ", failure.what()});
    }
  }

  void cancel_request(const RequestSpec& spec, RequestId id) {
    if (mailbox_.closed() || spec.method == "initialize" || spec.method == "server/discover") return;
    const bool on_stdio = channel_->transport() == Transport::stdio;
    if (on_stdio && spec.method != listen_method) needs_probe_ = true;
    if (stateless_ && !on_stdio) return;  // Closing the HTTP connection has cancelled it.
    channel_->try_post({{"jsonrpc", "2.0"}, {"method", "notifications/cancelled"}, {"params", {{"requestId", id}}}});
  }

  /// Sends a request about one resource, and returns the server's error if it refuses.
  std::optional<RequestError> ask_about(const char* method, const std::string& uri, const std::stop_token& stop) try {
    request({.method = method, .params = {{"uri", uri}}}, stop);
    return std::nullopt;
  } catch (const RequestError& failure) {
    if (failure.kind != Kind::refused || mailbox_.closed()) throw;
    return failure;
  }

  Refusals watch_in_session(const std::set<std::string>& uris, const std::stop_token& stop) {
    if (!listener_ && channel_->transport() == Transport::streamable_http) listen(nullptr, stop);
    for (const std::string& uri : std::set(subscribed_)) {
      if (uris.contains(uri)) continue;
      ask_about("resources/unsubscribe", uri, stop);  // If the server refuses, the mailbox ignores its updates.
      subscribed_.erase(uri);
    }
    Refusals refusals;
    for (const std::string& uri : uris) {
      if (subscribed_.contains(uri)) continue;
      if (auto refusal = ask_about("resources/subscribe", uri, stop)) {
        refusals.emplace(uri, std::move(*refusal));
      } else {
        subscribed_.insert(uri);
      }
    }
    return refusals;
  }

  Refusals watch_by_filter(const std::set<std::string>& uris, const std::stop_token& stop) {
    Refusals refusals;
    const auto subscribe = [&](const std::set<std::string>& wanted) {
      Json filter = Json::object();
      for (const std::string_view topic : topics) {
        if (flag_member(capability(topic), "listChanged")) filter[concat({topic, "ListChanged"})] = true;
      }
      if (!wanted.empty()) filter["resourceSubscriptions"] = wanted;
      mailbox_.take_acknowledged();  // Discard the acknowledgement of an earlier filter.
      auto refusal = listen(std::move(filter), stop);
      if (refusal) return refusal;
      subscribed_ = wanted;
      if (const auto acknowledged = mailbox_.take_acknowledged()) {
        std::set<std::string> ignored = wanted;
        for (const std::string& uri : *acknowledged) ignored.erase(uri);
        for (const std::string& uri : ignored) {
          refusals.emplace(uri, RequestError(Kind::refused, {"did not agree to report on '", quote(uri), "'"}));
        }
      }
      return refusal;
    };
    if (!subscribe(uris) || uris.empty()) return refusals;

    // The refusal does not say which resource it is for, so they are added one by one.
    subscribed_.clear();
    for (const std::string& uri : uris) {
      std::set<std::string> more = subscribed_;
      more.insert(uri);
      if (auto refusal = subscribe(more)) refusals.emplace(uri, std::move(*refusal));
    }
    if (subscribed_.empty()) subscribe({});
    mailbox_.mark_updated(subscribed_);
    return refusals;
  }

  /// Keeps a notification stream open: a subscription to `filter`, or the session's stream if `filter` is null. The
  /// previous stream is closed only after this one opens, so no notification is missed. It stays open if the server
  /// refuses this one.
  std::optional<RequestError> listen(Json filter, const std::stop_token& stop) {
    if (filter.is_object() && filter.empty()) {
      listener_.reset();
      return std::nullopt;
    }
    // Some servers send nothing until they have a notification.
    const Duration opening_time = std::max<Duration>(best_effort_timeout, stateless_ ? probe_time() : Duration(0));
    const auto since = mailbox_.generation({});
    auto fresh = std::make_unique<Listener>();
    fresh->thread = std::jthread([this, self = fresh.get(), filter = std::move(filter)](const std::stop_token& ended) {
      constexpr RetryLimits retries{.first_pause = Duration(250), .longest_pause = Duration(30'000)};
      for (Backoff backoff(retries);;) {
        const auto lasting = after(retries.longest_pause);
        const bool again = listen_once(*self, filter, ended);
        if (ended.stop_requested()) return;
        mailbox_.set_listening(false);
        if (Clock::now() > lasting) backoff = Backoff(retries);
        if (!again || mailbox_.closed() || !sleep_for(backoff.next_pause().value_or(retries.longest_pause), ended))
          return;
      }
    });
    mailbox_.await_listening(since, opening_time, stop);
    if (fresh->refused) return fresh->refusal;
    listener_ = std::move(fresh);
    return std::nullopt;
  }

  /// Returns whether to try again.
  bool listen_once(Listener& listener, const Json& filter, const std::stop_token& stop) try {
    if (filter.is_null()) return channel_->listen(stop);
    request({.method = std::string(listen_method), .params = {{"notifications", filter}}, .timeout = longest_wait},
            stop);
    return true;
  } catch (const RequestError& failure) {
    if (failure.code != json_rpc::method_not_found && failure.code != json_rpc::invalid_params) return true;
    listener.refusal = failure;
    listener.refused = true;
    return false;
  } catch (const std::exception&) {
    return false;
  }

  const McpOptions& options_;
  Mailbox mailbox_;
  std::unique_ptr<Channel> channel_;

  bool stateless_ = false;
  McpServerInfo info_;
  Json capabilities_;

  std::atomic<bool> needs_probe_ = false;
  std::set<std::string> subscribed_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace paddock::detail::mcp
