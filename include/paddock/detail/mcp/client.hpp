#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <type_traits>
#include <utility>

#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/mcp/dialer.hpp>
#include <paddock/detail/mcp/lists.hpp>

namespace paddock::detail::mcp {

/// What outlasts a server's connections: when to make a new one, what may be asked again, and the lists.
/// Its members throw Fault, which `reporting` turns into what users catch.
class Client {
 public:
  template <class Address>
  Client(std::string name, Address address, McpOptions options)
      : name_(std::move(name)), options_(std::move(options)), dialer_(std::move(address), options_) {
    if (name_.empty()) throw UserError("an MCP server needs a name");
    if (options_.max_message_bytes == 0 || options_.max_message_bytes > limits::mcp_max_message_bytes) {
      throw UserError("an MCP server's max_message_bytes must be from 1 byte to 1 GiB");
    }
    const std::string& revision = options_.revision;
    if (!revision.empty() && revision != stateless_revision && !has_sessions(revision)) {
      throw UserError("'" + revision + "' is no revision of MCP from 2024-11-05 to 2026-07-28");
    }
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string masked(std::string text) const { return dialer_.masked(std::move(text)); }

  template <class Work>
  std::invoke_result_t<Work> reporting(const Work& work) const {
    try {
      return work();
    } catch (const Fault& fault) {
      throw McpError(fault.kind, masked(concat({"the MCP server '", name_, "' ", fault.what()})), fault.code);
    }
  }

  McpServerInfo info(const std::stop_token& stop) {
    return connected(true, stop, [](const Shared& connection) { return connection->info(); });
  }

  /// With `any_age`, only a change or a new connection makes it ask again.
  std::shared_ptr<const Json> list(const ListKind& kind, const std::stop_token& stop, bool any_age = false) {
    return connected(true, stop, [&](const Shared& connection) { return list_on(connection, kind, any_age, stop); });
  }

  ToolList tools(const std::stop_token& stop) {
    return connected(true, stop, [&](const Shared& connection) {
      return read_tools(*list_on(connection, tool_list, false, stop), connection->mirrors_arguments());
    });
  }

  /// A request, with as many rounds as the server needs to get its input.
  Json ask(Question question, const std::stop_token& stop) {
    for (std::size_t asked = 0;;) {
      Json result = ask_once(question, stop);
      const auto type = string_member(result, "resultType");
      if (type.empty() || type == "complete") return result;
      if (type != "input_required") throw Fault(Kind::unsupported, {"sent a result of the type '", quote(type), "'"});

      const Json& requests = member(result, "inputRequests");
      asked += std::max<std::size_t>(requests.size(), 1);
      if (asked > limits::mcp_questions) {
        throw Fault(Kind::malformed, {"asked for input more than ", std::to_string(limits::mcp_questions), " times"});
      }
      question.params.erase("inputResponses");
      question.params.erase("requestState");
      if (const Json& state = member(result, "requestState"); state.is_string())
        question.params["requestState"] = state;
      if (requests.empty()) sleep_for(Duration(250), stop);  // the server is only putting the work off
      for (const auto& request : requests.items()) {
        if (const auto method = string_member(request.value(), "method"); method != "elicitation/create") {
          throw Fault(Kind::unsupported, {"asked for '", quote(method), "', which this client does not offer"});
        }
        question.params["inputResponses"][request.key()] = elicit(member(request.value(), "params"), options_, stop);
      }
    }
  }

  McpToolResult call(const std::string& tool, const Json& arguments, const McpCallOptions& options) {
    Question question{.method = "tools/call",
                      .params = {{"name", tool}, {"arguments", arguments.is_null() ? Json::object() : arguments}},
                      .repeatable = options.idempotent,
                      .timeout = options.timeout,
                      .on_progress = options.on_progress};
    for (bool first = true;; first = false) {
      question.headers = mirrored(tool, arguments, options.stop);
      try {
        return read_tool_result(ask(question, options.stop));
      } catch (const Fault& fault) {
        if (first && can_be_remedied(fault, options.stop)) continue;
        if (fault.unsent || options.idempotent || (fault.kind == Kind::refused && fault.status < 500)) throw;
        Fault told(fault.kind, {fault.what(), ". The call may have had an effect, so it was not repeated"});
        told.code = fault.code;
        throw Fault(told);
      }
    }
  }

  void watch(const std::string& uri, bool wanted, const std::stop_token& stop) {
    connected(true, stop, [&](const Shared& connection) {
      exclusively(stop, [&](const std::stop_token& ended) {
        if (connection != current_) throw unsent(Fault(Kind::lost, {"has reconnected"}));
        std::set<std::string> uris = watched_;
        wanted ? void(uris.insert(uri)) : void(uris.erase(uri));
        connection->mailbox().watch(uris, false);
        try {
          connection->watch(uris, wanted ? &uri : nullptr, ended);
        } catch (...) {
          connection->mailbox().watch(watched_, false);
          throw;
        }
        watched_ = std::move(uris);
      });
    });
  }

  std::optional<std::string> next_update(Duration wait, const std::stop_token& stop) {
    const auto deadline = after(wait);
    return connected(true, stop,
                     [&](const Shared& connection) { return connection->mailbox().take_update(deadline, stop); });
  }

  void close() {
    closing().request_stop();
    const Turnstile::Pass pass(turnstile_, {});
    if (current_) current_->mailbox().close(closed());
    current_.reset();
    const std::scoped_lock lock(closing_mutex_);
    closing_ = {};
  }

 private:
  using Shared = std::shared_ptr<Connection>;

  struct CachedList {
    std::shared_ptr<const Json> entries;
    std::weak_ptr<Connection> from;
    std::uint64_t edition = 0;
    Clock::time_point expiry;
  };

  static Fault closed() {
    Fault fault(Kind::lost, {"was closed before it answered"});
    fault.wanted = true;
    return fault;
  }

  std::stop_source closing() {
    const std::scoped_lock lock(closing_mutex_);
    return closing_;
  }

  /// Does `work` behind the turnstile, with a token that `close` stops too.
  template <class Work>
  std::invoke_result_t<Work, const std::stop_token&> exclusively(const std::stop_token& stop, const Work& work) {
    StopScope scope(stop);
    const std::stop_callback on_close(closing().get_token(), [&] { scope.request_stop(); });
    try {
      const Turnstile::Pass pass(turnstile_, scope.token());
      return work(scope.token());
    } catch (const CancelledError&) {
      if (stop.stop_requested() || !scope.token().stop_requested()) throw;
      throw closed();
    }
  }

  Shared connection(const std::stop_token& stop) {
    return exclusively(stop, [&](const std::stop_token& ended) {
      if (current_ && current_->usable(ended)) {
        if (current_->lapsed()) current_->watch(watched_, nullptr, ended);
        return current_;
      }
      current_.reset();
      throw_if_stopped(ended);
      Shared fresh = dialer_.connect(ended);
      fresh->mailbox().watch(watched_, true);
      fresh->watch(watched_, nullptr, ended);
      return current_ = fresh;
    });
  }

  /// Does `work` on a connection. It does so again after authorizing, and once on a new connection, but only if the
  /// server cannot have acted on it or it is `repeatable`.
  template <class Work>
  std::invoke_result_t<Work, const Shared&> connected(bool repeatable, const std::stop_token& stop, const Work& work) {
    Authorizer::Tried tried;
    for (bool repeated = false;;) {
      Shared used;
      try {
        used = connection(stop);
        return work(used);
      } catch (Fault& fault) {
        Authorizer* const authorizer = dialer_.authorizer();
        if (fault.kind == Kind::unauthorized && authorizer != nullptr && authorizer->renew(fault, tried, stop)) {
          const std::scoped_lock lock(lists_mutex_);
          lists_.clear();  // another token may see other things
          continue;
        }
        const bool gone =
            used && (fault.kind == Kind::lost || (fault.kind == Kind::refused && used->mailbox().closed()));
        if (gone && !fault.wanted && (fault.unsent || repeatable) && !std::exchange(repeated, true)) continue;
        if (!used) fault.unsent = true;
        if (fault.unsent && fault.kind == Kind::lost) fault.kind = Kind::unreachable;
        throw;
      }
    }
  }

  Json ask_once(const Question& question, const std::stop_token& stop) {
    return connected(question.repeatable, stop,
                     [&](const Shared& connection) { return connection->request(question, stop); });
  }

  std::shared_ptr<const Json> list_on(const Shared& connection, const ListKind& kind, bool any_age,
                                      const std::stop_token& stop) {
    const auto edition = connection->mailbox().edition(kind.topic);
    {
      const std::scoped_lock lock(lists_mutex_);
      const CachedList& cached = lists_[kind.method];
      if (cached.from.lock() == connection && cached.edition == edition && (any_age || Clock::now() < cached.expiry)) {
        return cached.entries;
      }
    }
    FetchedList fetched;
    try {
      fetched = fetch_list(*connection, kind, options_, stop);
    } catch (const Fault& fault) {
      // Asked in any case, since some servers have more than they declare.
      const bool declared = !connection->capability(kind.topic).is_null();
      if (fault.kind != Kind::refused || (declared && fault.code != error_code::no_such_method) || fault.code == 0)
        throw;
      fetched.expiry = after(options_.list_cache_time);
    }
    auto entries = std::make_shared<const Json>(std::move(fetched.entries));
    const std::scoped_lock lock(lists_mutex_);
    lists_[kind.method] = {entries, connection, edition, fetched.expiry};
    return entries;
  }

  HttpHeaders mirrored(const std::string& tool, const Json& arguments, const std::stop_token& stop) {
    return connected(true, stop, [&](const Shared& connection) -> HttpHeaders {
      if (!connection->mirrors_arguments()) return {};
      const auto entries = list_on(connection, tool_list, true, stop);
      for (const Json& entry : *entries) {
        if (string_member(entry, "name") == tool)
          return MirroredArguments(member(entry, "inputSchema")).headers_for(arguments);
      }
      return {};
    });
  }

  /// Two errors say that the call was not made, and what it lacks: the tool's new schema, or the user's visit.
  bool can_be_remedied(const Fault& fault, const std::stop_token& stop) {
    if (fault.code == error_code::header_mismatch && fault.status == 400) {
      const std::scoped_lock lock(lists_mutex_);
      lists_.erase(tool_list.method);
      return true;
    }
    if (fault.code != error_code::visit_required || !options_.on_visit) return false;
    const Json data = parse_json(fault.data);
    const Json& visits = member(data, "elicitations");
    return visits.is_array() && !visits.empty() && visits.size() <= limits::mcp_questions &&
           std::all_of(visits.begin(), visits.end(),
                       [&](const Json& visit) { return elicit(visit, options_, stop)["action"] == "accept"; });
  }

  const std::string name_;
  const McpOptions options_;
  Dialer dialer_;

  Turnstile turnstile_;  // for connecting, and these two
  Shared current_;
  std::set<std::string> watched_;

  std::mutex closing_mutex_;
  std::stop_source closing_;

  std::mutex lists_mutex_;
  std::map<std::string_view, CachedList> lists_;
};

}  // namespace paddock::detail::mcp
