#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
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

namespace paddock::detail::mcp {

/// The revision in which each request stands alone, and those that begin with `initialize`, newest first.
inline constexpr std::string_view stateless_revision = "2026-07-28";
inline constexpr std::array<std::string_view, 4> session_revisions{"2025-11-25", "2025-06-18", "2025-03-26",
                                                                   "2024-11-05"};

inline bool has_sessions(std::string_view revision) { return std::ranges::count(session_revisions, revision) != 0; }

struct Question {
  std::string method{};
  Json params = Json::object();
  HttpHeaders headers{};
  bool repeatable = true;
  std::optional<Duration> timeout{};
  std::function<void(const McpProgress&)> on_progress{};
};

/// One process or session of a server, from the handshake on. Once that is made, any thread may use it.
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
    } catch (const Fault& fault) {
      if (fault.kind == Kind::unreachable || fault.kind == Kind::unauthorized) throw;
      if (fault.kind == Kind::timeout && !on_stdio) throw;
      if (fault.code == error_code::unsupported_revision)
        revisions = strings_of(member(parse_json(fault.data), "supported"));
    }
    stateless_ = !result.is_null() && std::ranges::count(revisions, stateless_revision) != 0;
    if (stateless_) {
      note(stateless_revision, member(member(result, "_meta"), "io.modelcontextprotocol/serverInfo"), result);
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
    note(revision, member(result, "serverInfo"), result);
    channel_->settle(revision);
    channel_->post({{"jsonrpc", "2.0"}, {"method", "notifications/initialized"}}, options_.connect_timeout, stop);
  }

  /// Gives the result. Throws Fault, CancelledError, or what a callback throws.
  Json request(const Question& question, const std::stop_token& stop) {
    throw_if_stopped(stop);
    Mailbox::Ticket ticket(mailbox_, question.method == listen_method);
    Json response;
    try {
      const std::jthread sending = channel_->start(envelop(question, ticket.id()));
      response = await(ticket, question, stop);
    } catch (const Fault& fault) {
      if (fault.status == 0 && !fault.unsent && fault.kind != Kind::lost) abandon(question, ticket.id());
      throw;
    } catch (...) {
      abandon(question, ticket.id());
      throw;
    }
    if (const Json& error = member(response, "error"); !error.is_null()) throw refusal(error);
    if (!member(response, "result").is_object()) throw Fault(Kind::malformed, {"sent a response without a result"});
    return std::move(response["result"]);
  }

  /// A program that was given up on may hang for good, so it must then show that it lives. Not for two threads at once.
  bool usable(const std::stop_token& stop) {
    throw_if_stopped(stop);
    if (!mailbox_.closed() && mailbox_.idle() && suspect_.exchange(false)) {
      try {
        request({.method = stateless_ ? "server/discover" : "ping", .timeout = probe_time()}, stop);
      } catch (const CancelledError&) {
        suspect_ = true;
        throw;
      } catch (const Fault& fault) {
        if (fault.kind != Kind::refused) mailbox_.close(Fault(Kind::lost, {"hung"}));
      }
    }
    return !mailbox_.closed();
  }

  /// Asks for news of the lists, and of `uris` in place of those before. A resource that the server refuses costs no
  /// other, and is an error only if it is the `needed` one. Not for two threads at once.
  void watch(std::set<std::string> uris, const std::string* needed, const std::stop_token& stop) {
    if (!flag_member(capability("resources"), "subscribe")) {
      if (needed != nullptr) throw Fault(Kind::unsupported, {"has no subscriptions to resources"});
      uris.clear();
    }
    const Refusals refusals = stateless_ ? watch_by_filter(uris, stop) : watch_in_session(uris, stop);
    if (needed != nullptr && refusals.contains(*needed)) throw Fault(refusals.at(*needed));
  }

  /// Whether the server has since refused a subscription that it had taken, so that `watch` is due again.
  [[nodiscard]] bool lapsed() const { return !subscribed_.empty() && listener_ && listener_->refused; }

 private:
  static constexpr std::string_view listen_method = "subscriptions/listen";

  using Refusals = std::map<std::string, Fault>;  // by URI

  struct Listener {
    std::optional<Fault> refusal;  // set before `refused`
    std::atomic<bool> refused = false;
    std::jthread thread;
  };

  static Json client_info() { return {{"name", "paddock"}, {"version", version}}; }

  static Fault unknown_revision(std::string_view revisions) {
    return {Kind::unsupported, {"speaks no revision from 2024-11-05 to 2026-07-28, but '", quote(revisions), "'"}};
  }

  /// How long a program has for what takes no work.
  [[nodiscard]] Duration probe_time() const { return options_.connect_timeout / 10; }

  void note(std::string_view revision, const Json& server, const Json& result) {
    info_ = {text_member(server, "name"), text_member(server, "version"), std::string(revision),
             text_member(result, "instructions")};
    capabilities_ = member(result, "capabilities");
  }

  [[nodiscard]] Outgoing envelop(const Question& question, RequestId id) const {
    Json message{{"jsonrpc", "2.0"}, {"id", id}, {"method", question.method}, {"params", question.params}};
    Json& params = message["params"];
    if (question.method == "tools/call") params["_meta"]["progressToken"] = id;
    HttpHeaders headers;
    if (stateless_) {
      params["_meta"]["io.modelcontextprotocol/protocolVersion"] = stateless_revision;
      params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = client_capabilities(options_);
      params["_meta"]["io.modelcontextprotocol/clientInfo"] = client_info();
      headers = question.headers;
      headers.emplace_back("MCP-Protocol-Version", stateless_revision);
      headers.emplace_back("Mcp-Method", question.method);
      for (const char* key : {"name", "uri"}) {
        if (params.contains(key)) headers.emplace_back("Mcp-Name", header_value(string_member(params, key)));
      }
    }
    return {
        id, dump_json(message), std::move(headers), stateless_, question.method == "initialize", question.repeatable};
  }

  Json await(Mailbox::Ticket& ticket, const Question& question, const std::stop_token& stop) {
    const Duration time_limit = question.timeout.value_or(options_.timeout);
    const Duration longest = std::max(time_limit, options_.max_time);
    const auto in = [&](Duration time) { return mailbox_.now() + std::min(time, longest_wait); };
    for (auto end = in(longest);;) {
      auto letter = ticket.take(std::min(in(time_limit), end), stop);
      if (!letter) {
        const Duration passed = mailbox_.now() >= end ? longest : time_limit;
        throw Fault(Kind::timeout, {"did not answer ", question.method, " within ", std::to_string(passed.count()),
                                    " ms", channel_->remark()});
      }
      if (auto* response = std::get_if<Mailbox::Response>(&*letter)) return std::move(response->message);
      if (const auto* fault = std::get_if<Fault>(&*letter)) throw Fault(*fault);
      if (const auto* progress = std::get_if<McpProgress>(&*letter)) {
        if (question.method != "tools/call") end = std::min(end, in(time_limit));  // none was asked for
        if (question.on_progress) question.on_progress(*progress);
      } else {
        const auto& elicitation = std::get<Mailbox::Elicitation>(*letter);
        std::optional<Mailbox::Pause> pause;
        if (!elicitation.addressed) pause.emplace(mailbox_);  // any request may be the one that waits for the answer
        const auto asked = mailbox_.now();
        answer(elicitation.message, stop);
        end += mailbox_.now() - asked;  // the user's time is not the server's
      }
    }
  }

  void answer(const Json& message, const std::stop_token& stop) {
    const Json& id = member(message, "id");
    Json reply;
    try {
      reply = result_reply(id, elicit(member(message, "params"), options_, stop));
    } catch (const Fault&) {
      reply = error_reply(id, error_code::invalid_params, "The client cannot put this question");
    } catch (...) {
      channel_->try_post(result_reply(id, elicitation_result(McpAction::cancel)));
      throw;
    }
    try {
      channel_->post(reply, options_.timeout, stop);
    } catch (const Fault& fault) {
      // Whatever became of this message, the request that it belongs to was sent.
      throw Fault(Kind::lost, {"did not get the user's answer: it ", fault.what()});
    }
  }

  void abandon(const Question& question, RequestId id) {
    if (mailbox_.closed() || question.method == "initialize" || question.method == "server/discover") return;
    const bool on_stdio = channel_->transport() == Transport::stdio;
    if (on_stdio && question.method != listen_method) suspect_ = true;
    if (stateless_ && !on_stdio) return;  // hanging up has said it
    channel_->try_post({{"jsonrpc", "2.0"}, {"method", "notifications/cancelled"}, {"params", {{"requestId", id}}}});
  }

  /// Gives the server's refusal, if any.
  std::optional<Fault> ask_about(const char* method, const std::string& uri, const std::stop_token& stop) try {
    request({.method = method, .params = {{"uri", uri}}}, stop);
    return std::nullopt;
  } catch (const Fault& fault) {
    if (fault.kind != Kind::refused || mailbox_.closed()) throw;
    return fault;
  }

  Refusals watch_in_session(const std::set<std::string>& uris, const std::stop_token& stop) {
    if (!listener_ && channel_->transport() == Transport::streamable_http) listen(nullptr, stop);
    for (const std::string& uri : std::set(subscribed_)) {
      if (uris.contains(uri)) continue;
      ask_about("resources/unsubscribe", uri, stop);  // if it refuses, the mailbox drops what it sends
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
      mailbox_.take_honoured();  // that of an earlier filter
      auto refusal = listen(std::move(filter), stop);
      if (refusal) return refusal;
      subscribed_ = wanted;
      if (const auto honoured = mailbox_.take_honoured()) {
        std::set<std::string> ignored = wanted;
        for (const std::string& uri : *honoured) ignored.erase(uri);
        for (const std::string& uri : ignored) {
          refusals.emplace(uri, Fault(Kind::refused, {"did not agree to report on '", quote(uri), "'"}));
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

  /// Keeps a stream of notifications open: a subscription to `filter`, or with null the session's own. The one before
  /// ends only then, so that nothing falls between them, and stays if this one is refused.
  std::optional<Fault> listen(Json filter, const std::stop_token& stop) {
    if (filter.is_object() && filter.empty()) {
      listener_.reset();
      return std::nullopt;
    }
    // Some servers say nothing at all until they have news.
    const Duration opening_time = std::max<Duration>(courtesy_time, stateless_ ? probe_time() : Duration(0));
    const auto since = mailbox_.edition({});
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
  } catch (const Fault& fault) {
    if (fault.code != error_code::no_such_method && fault.code != error_code::invalid_params) return true;
    listener.refusal = fault;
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

  std::atomic<bool> suspect_ = false;
  std::set<std::string> subscribed_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace paddock::detail::mcp
