#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <type_traits>
#include <utility>

#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/mcp/connector.hpp>
#include <paddock/detail/mcp/lists.hpp>

namespace paddock::detail::mcp {

using ConnectionPtr = std::shared_ptr<Connection>;

/// The state that outlives each connection to a server. It reconnects, decides which requests may be repeated, and
/// caches the lists. `ask` and `call` throw RequestError, which `with_public_errors` converts to McpError.
class Client {
 public:
  template <class Address>
  Client(std::string name, Address address, McpOptions options)
      : name_(std::move(name)), options_(std::move(options)), connector_(std::move(address), options_) {
    if (name_.empty()) throw UserError("an MCP server needs a name");
    if (options_.max_message_bytes == 0 || options_.max_message_bytes > limits::mcp_max_message_bytes) {
      throw UserError("an MCP server's max_message_bytes must be from 1 byte to 1 GiB");
    }
    const std::string& revision = options_.revision;
    if (!revision.empty() && revision != stateless_revision && !has_sessions(revision)) {
      throw UserError("'" + revision + "' is not a revision of MCP from 2024-11-05 to 2026-07-28");
    }
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::string masked(std::string text) const { return connector_.masked(std::move(text)); }

  template <class Work>
  std::invoke_result_t<Work> with_public_errors(const Work& work) const {
    try {
      return work();
    } catch (const RequestError& failure) {
      throw McpError(failure.kind, masked(concat({"the MCP server '", name_, "' ", failure.what()})), failure.code);
    }
  }

  /// Runs `work`, which must be safe to repeat, on a connection. Throws McpError.
  template <class Work>
  std::invoke_result_t<Work, const ConnectionPtr&> query(const std::stop_token& stop, const Work& work) {
    return with_public_errors([&] { return with_connection(true, stop, work); });
  }

  /// Returns the entries of a list, each converted by `read`. Throws McpError.
  template <class T>
  std::vector<T> list(const ListKind& kind, T (*read)(const Json&), const std::stop_token& stop) {
    return query(stop, [&](const ConnectionPtr& used) { return read_each(*list_on(used, kind, false, stop), read); });
  }

  ToolList tools(const std::stop_token& stop) {
    return query(stop, [&](const ConnectionPtr& connection) {
      return read_tools(*list_on(connection, tool_list, false, stop), connection->mirrors_arguments());
    });
  }

  /// Sends a request, and repeats it with the user's answers for as long as the server asks for input.
  Json ask(RequestSpec spec, const std::stop_token& stop) {
    for (std::size_t asked = 0;;) {
      Json result =
          with_connection(spec.repeatable, stop, [&](const ConnectionPtr& used) { return used->request(spec, stop); });
      const auto type = string_member(result, "resultType");
      if (type.empty() || type == "complete") return result;
      if (type != "input_required")
        throw RequestError(Kind::unsupported, {"sent a result of the type '", quote(type), "'"});

      const Json& requests = member(result, "inputRequests");
      asked += std::max<std::size_t>(requests.size(), 1);
      if (asked > limits::mcp_questions) {
        throw RequestError(Kind::malformed,
                           {"asked for input more than ", std::to_string(limits::mcp_questions), " times"});
      }
      spec.params.erase("inputResponses");
      spec.params.erase("requestState");
      if (const Json& state = member(result, "requestState"); state.is_string()) spec.params["requestState"] = state;
      if (requests.empty()) sleep_for(Duration(250), stop);  // The server is only postponing the work.
      for (const auto& request : requests.items()) {
        if (const auto method = string_member(request.value(), "method"); method != "elicitation/create") {
          throw RequestError(Kind::unsupported, {"asked for '", quote(method), "', which this client does not offer"});
        }
        spec.params["inputResponses"][request.key()] = elicit(member(request.value(), "params"), options_, stop);
      }
    }
  }

  McpToolResult call(const std::string& tool, const Json& arguments, const McpCallOptions& options) {
    RequestSpec spec{.method = "tools/call",
                     .params = {{"name", tool}, {"arguments", arguments.is_null() ? Json::object() : arguments}},
                     .repeatable = options.idempotent,
                     .timeout = options.timeout,
                     .on_progress = options.on_progress};
    for (bool first = true;; first = false) {
      spec.headers = argument_headers(tool, arguments, options.stop);
      try {
        return read_tool_result(ask(spec, options.stop));
      } catch (const RequestError& failure) {
        if (first && try_to_recover(failure, options.stop)) continue;
        if (failure.unsent || options.idempotent || (failure.kind == Kind::refused && failure.status < 500)) throw;
        throw RequestError(failure.kind, {failure.what(), ". The call may have had an effect, so it was not repeated"},
                           failure.code);
      }
    }
  }

  void watch(const std::string& uri, bool wanted, const std::stop_token& stop) {
    query(stop, [&](const ConnectionPtr& connection) {
      with_lock(stop, [&](const std::stop_token& ended) {
        if (connection != current_) throw unsent(RequestError(Kind::lost, {"has reconnected"}));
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

  void close() {
    closing().request_stop();
    const auto held = long_mutex_.lock();
    if (current_) current_->mailbox().close(closed());
    current_.reset();
    const std::scoped_lock lock(closing_mutex_);
    closing_ = {};
  }

 private:
  struct CachedList {
    std::shared_ptr<const Json> entries;
    std::weak_ptr<Connection> from;
    std::uint64_t generation = 0;
    Clock::time_point expiry;
  };

  static RequestError closed() {
    RequestError failure(Kind::lost, {"was closed before it answered"});
    failure.closed_by_user = true;
    return failure;
  }

  std::stop_source closing() {
    const std::scoped_lock lock(closing_mutex_);
    return closing_;
  }

  /// Runs `work` while holding `long_mutex_`, with a token that `close` also triggers.
  template <class Work>
  std::invoke_result_t<Work, const std::stop_token&> with_lock(const std::stop_token& stop, const Work& work) {
    StopScope scope(stop);
    const std::stop_callback on_close(closing().get_token(), [&] { scope.request_stop(); });
    try {
      const auto held = long_mutex_.lock(scope.token());
      return work(scope.token());
    } catch (const CancelledError&) {
      if (stop.stop_requested() || !scope.token().stop_requested()) throw;
      throw closed();
    }
  }

  ConnectionPtr connection(const std::stop_token& stop) {
    return with_lock(stop, [&](const std::stop_token& ended) {
      if (current_ && current_->usable(ended)) {
        if (current_->must_resubscribe()) current_->watch(watched_, nullptr, ended);
        return current_;
      }
      current_.reset();
      throw_if_stopped(ended);
      ConnectionPtr fresh = connector_.connect(ended);
      fresh->mailbox().watch(watched_, true);
      fresh->watch(watched_, nullptr, ended);
      return current_ = fresh;
    });
  }

  /// Runs `work` on a connection. It retries after authorizing. It also retries once on a new connection, but only if
  /// the work is `repeatable` or the server cannot have acted on it.
  template <class Work>
  std::invoke_result_t<Work, const ConnectionPtr&> with_connection(bool repeatable, const std::stop_token& stop,
                                                                   const Work& work) {
    Authorizer::Attempts tried;
    for (bool repeated = false;;) {
      ConnectionPtr used;
      try {
        used = connection(stop);
        return work(used);
      } catch (RequestError& failure) {
        Authorizer* const authorizer = connector_.authorizer();
        if (failure.kind == Kind::unauthorized && authorizer != nullptr && authorizer->renew(failure, tried, stop)) {
          const std::scoped_lock lock(lists_mutex_);
          lists_.clear();  // The new token may give access to different entries.
          continue;
        }
        const bool gone =
            used && (failure.kind == Kind::lost || (failure.kind == Kind::refused && used->mailbox().closed()));
        if (gone && !failure.closed_by_user && (failure.unsent || repeatable) && !std::exchange(repeated, true))
          continue;
        if (!used) failure.unsent = true;
        if (failure.unsent && failure.kind == Kind::lost) failure.kind = Kind::unreachable;
        throw;
      }
    }
  }

  /// With `any_age`, the cached list is used until the server reports a change or the connection is replaced.
  std::shared_ptr<const Json> list_on(const ConnectionPtr& connection, const ListKind& kind, bool any_age,
                                      const std::stop_token& stop) {
    const auto generation = connection->mailbox().generation(kind.topic);
    {
      const std::scoped_lock lock(lists_mutex_);
      const CachedList& cached = lists_[kind.method];
      if (cached.from.lock() == connection && cached.generation == generation &&
          (any_age || Clock::now() < cached.expiry)) {
        return cached.entries;
      }
    }
    FetchedList fetched;
    try {
      fetched = fetch_list(*connection, kind, options_, stop);
    } catch (const RequestError& failure) {
      // An undeclared list is requested too, because some servers offer more than they declare.
      const bool declared = !connection->capability(kind.topic).is_null();
      if (failure.kind != Kind::refused || (declared && failure.code != json_rpc::method_not_found) ||
          failure.code == 0)
        throw;
      fetched.expiry = after(options_.list_cache_time);
    }
    auto entries = std::make_shared<const Json>(std::move(fetched.entries));
    const std::scoped_lock lock(lists_mutex_);
    lists_[kind.method] = {entries, connection, generation, fetched.expiry};
    return entries;
  }

  HttpHeaders argument_headers(const std::string& tool, const Json& arguments, const std::stop_token& stop) {
    return with_connection(true, stop, [&](const ConnectionPtr& connection) -> HttpHeaders {
      if (!connection->mirrors_arguments()) return {};
      const auto entries = list_on(connection, tool_list, true, stop);
      for (const Json& entry : *entries) {
        if (string_member(entry, "name") == tool)
          return MirroredArguments(member(entry, "inputSchema")).headers_for(arguments);
      }
      return {};
    });
  }

  /// Returns whether to repeat a call. Two errors mean that the call was not run: one asks for the tool's new schema,
  /// and the other for the user to open a web page.
  bool try_to_recover(const RequestError& failure, const std::stop_token& stop) {
    if (failure.code == error_code::header_mismatch && failure.status == 400) {
      const std::scoped_lock lock(lists_mutex_);
      lists_.erase(tool_list.method);
      return true;
    }
    if (failure.code != error_code::visit_required || !options_.on_visit) return false;
    const Json data = parse_json(failure.data);
    const Json& visits = member(data, "elicitations");
    return visits.is_array() && !visits.empty() && visits.size() <= limits::mcp_questions &&
           std::all_of(visits.begin(), visits.end(),
                       [&](const Json& visit) { return elicit(visit, options_, stop)["action"] == "accept"; });
  }

  const std::string name_;
  const McpOptions options_;
  Connector connector_;

  StoppableMutex long_mutex_;  // Held while connecting. It guards the next two members.
  ConnectionPtr current_;
  std::set<std::string> watched_;

  std::mutex closing_mutex_;
  std::stop_source closing_;

  std::mutex lists_mutex_;
  std::map<std::string_view, CachedList> lists_;
};

}  // namespace paddock::detail::mcp
