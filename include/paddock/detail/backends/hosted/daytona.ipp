#pragma once

#include <paddock/backends/daytona.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/hosted/api.hpp>
#include <paddock/detail/backends/hosted/frames.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock {
namespace detail::hosted {

/// Uses REST to manage the sandbox, and REST and WebSocket for the toolbox inside it. Daytona is told to delete a
/// sandbox that stops for lack of activity, except while paddock has paused it.
class DaytonaMachine final : public RestMachine<DaytonaOptions> {
 public:
  using RestMachine::RestMachine;

  static Maker maker(DaytonaOptions options) {
    options.api_key = required(options.api_key.reveal(), "api_key", "DAYTONA_API_KEY");
    options.region = setting(options.region, "DAYTONA_TARGET");
    if (options.image.empty() ? options.cpus || options.memory_bytes || options.disk_bytes : !options.snapshot.empty())
      throw UserError("Daytona takes either a snapshot, or an image and optionally a size");
    if (options.image.find_first_of(" \t\r\n") != std::string::npos) throw UserError("an image's name has no spaces");
    const Api api = api_at(setting(options.api_url, "DAYTONA_API_URL", "https://app.daytona.io/api"), options);
    return [=](Order order) { return std::make_unique<DaytonaMachine>(options, api, std::move(order)); };
  }

  void create(const std::stop_token& stop) override {
    Json body{{"name", order_.name()},
              {"public", false},
              {"networkBlockAll", options_.network.mode() == Network::Mode::none},
              {"autoStopInterval", ceil_count<std::chrono::minutes>(options_.hosted.lifetime)},
              {"autoDeleteInterval", 0}};
    const std::string domains = join_texts(allowed_names(options_.network), ",");
    set_if_given(body, "domainAllowList", domains);
    set_if_given(body, "snapshot", options_.snapshot);
    if (!options_.image.empty()) body["buildInfo"]["dockerfileContent"] = concat({"FROM ", options_.image, "\n"});
    set_if_given(body, "target", options_.region);
    set_if_given(body, "cpu", options_.cpus);
    if (options_.memory_bytes) body["memory"] = whole_gib(*options_.memory_bytes);
    if (options_.disk_bytes) body["disk"] = whole_gib(*options_.disk_bytes);
    Json sandbox;
    try {
      sandbox = api_.json({.path = "/sandbox", .json = body, .stop = stop, .runs_to_end = true});
    } catch (const HostedError& error) {
      // The refusal has no code of its own. Asking again without the list would open hosts that the user did not name.
      if (domains.empty() || error.kind() != ErrorKind::refused || error.status() != 400) throw;
      throw HostedError(
          ErrorKind::refused,
          concat({error.what(),
                  " (the request has an allowlist, which Daytona refuses on its tiers 1 and 2. "
                  "If that is the cause, move to tier 3, go without a network, or use another backend. On "
                  "those tiers, a full network reaches only the services that Daytona lists)"}),
          error.status());
    }
    id_ = api_.id_in(sandbox, "id");
    await_start(sandbox, stop);
  }

  bool resume(const std::string& id, const std::stop_token& stop) override {
    const Json sandbox = api_.find("/sandbox/" + id, stop);
    if (string_member(sandbox, "name") != order_.name() || string_member(sandbox, "state").starts_with("destroy"))
      return false;
    id_ = id;
    await_start(sandbox, stop);
    api_.send({.path = path("/autodelete/0"), .repeatable = true, .stop = stop});
    return true;
  }

  /// Only some classes of sandbox can pause with their memory, but all can stop.
  void pause() override {
    if (api_.send_if_exists({.path = path("/autodelete/-1"), .repeatable = true}).is_null()) return;
    api_.change(path("/stop"), {}, [&] { return alive({}); });
  }

  /// Daytona refuses while the sandbox is between states.
  void destroy() override {
    poll(options_.hosted, "Daytona did not delete the sandbox", {}, [&] {
      try {
        api_.remove(path());
        return true;
      } catch (const HostedError& error) {
        if (error.status() != 409 && error.status() != 400) throw;
        const Json sandbox = api_.find(path());
        return sandbox.is_null() || string_member(sandbox, "state").starts_with("destroy");
      }
    });
  }

  bool alive(const std::stop_token& stop) override {
    constexpr std::array<std::string_view, 6> ends{"destroy", "stop", "paus", "archiv", "error", "build_failed"};
    const Json sandbox = api_.find(path(), stop);
    const std::string_view state = string_member(sandbox, "state");
    return !sandbox.is_null() &&
           std::ranges::none_of(ends, [&](std::string_view end) { return state.starts_with(end); });
  }

  void keep_alive(Duration /*time*/) override { api_.send_keep_alive({.path = path("/last-activity")}); }

  std::string run(const std::string& command, std::string_view /*input*/, const std::stop_token& stop) override {
    const Json body{{"command", command},
                    {"timeout", ceil_count<std::chrono::seconds>(options_.hosted.http.idle_timeout)}};
    return std::string(
        string_member(toolbox_->json({.path = "/process/execute", .json = body, .stop = stop}), "result"));
  }

  void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) override {
    const std::string name = make_named("/process/session", "sessionId", Json::object(), stop);
    const std::string session = "/process/session/" + name;
    const Finally clean_up([&] { toolbox_->send_urgently({.method = "DELETE", .path = session}); });
    const Json started =
        toolbox_->json({.path = session + "/exec", .json = {{"command", command}, {"runAsync", true}}, .stop = stop});
    const std::string logs = concat({session, "/command/", api_.id_in(started, "cmdId"), "/logs?follow=true"});
    follow_output(options_.hosted, sink, stop, [&](std::uint64_t known, const ByteSink& rest) {
      const ByteSink all = skip_bytes(known, rest);
      toolbox_->receive_all(*toolbox_->socket(logs, stop), stop,
                            [&](const WebSocketMessage& message) { all(without_log_marks(message.data)); });
    });
  }

  void terminal(const std::string& command, Terminal size, const std::function<void(Keyboard)>& opened,
                const ByteSink& sink, const std::stop_token& stop) override {
    const Json body{{"cols", size.columns}, {"rows", size.rows}, {"lazyStart", true}};
    const std::string pty = "/process/pty/" + make_named("/process/pty", "id", body, stop);
    const Finally clean_up([&] { toolbox_->send_urgently({.method = "DELETE", .path = pty}); });
    run_terminal(*toolbox_, toolbox_->socket(pty + "/connect", stop), command, opened, sink, stop, "status",
                 "connected");
  }

  void upload(const std::string& path, std::string_view bytes) override {
    toolbox_->send({.path = "/files/upload-v2?path=" + path, .bytes = {bytes}, .repeatable = true});
  }

  std::string download(const std::string& path) override {
    return toolbox_->send({.method = "GET", .path = "/files/download?path=" + path});
  }

  PortAddress address(std::uint16_t port) override {
    const Json preview = api_.get(path(concat({"/ports/", std::to_string(port), "/preview-url"})));
    return address_of(string_member(preview, "url"),
                      {{"X-Daytona-Preview-Token", std::string(string_member(preview, "token"))}});
  }

 private:
  /// The toolbox chooses the format of logs by the version that is stated.
  static Api api_at(std::string_view url, const DaytonaOptions& options) {
    return {"Daytona",
            url,
            options.hosted,
            options.api_key,
            {{"Authorization", "Bearer " + options.api_key.reveal()}, {"X-Daytona-SDK-Version", "0.227.3"}}};
  }

  static std::uint64_t whole_gib(std::uint64_t bytes) {
    constexpr std::uint64_t gib = 1024 * limits::mib;
    return bytes / gib + (bytes % gib == 0 ? 0 : 1);
  }

  [[nodiscard]] std::string path(std::string_view rest = {}) const {
    return concat({"/sandbox/", id_.empty() ? order_.name() : id_, rest});
  }

  /// Makes a session or a terminal. Each attempt takes a new name, so that it never clashes with the one before.
  std::string make_named(const std::string& path, const char* key, Json body, const std::stop_token& stop) const {
    return retrying(options_.hosted, {ErrorKind::unknown_outcome}, stop, [&] {
      std::string name = "paddock-" + random_hex(16);
      body[key] = name;
      toolbox_->send({.path = path, .json = body, .stop = stop});
      return name;
    });
  }

  void await_start(Json sandbox, const std::stop_token& stop) {
    bool is_current = true;
    bool start_requested = false;
    poll(options_.hosted, "Daytona did not start the sandbox", stop, [&] {
      if (!std::exchange(is_current, false)) sandbox = api_.get(path(), stop);
      const std::string_view state = string_member(sandbox, "state");
      if (state == "error" || state == "build_failed" || state.starts_with("destroy"))
        throw api_.provider_error(ErrorKind::refused, "could not start the sandbox",
                                  string_member(sandbox, "errorReason"));
      if ((state == "stopped" || state == "paused" || state == "archived") && !std::exchange(start_requested, true))
        api_.change(path("/start"), stop, [&] { return !alive(stop); });
      return state == "started";
    });
    const std::string_view proxy = string_member(sandbox, "toolboxProxyUrl");
    toolbox_ = api_at(concat({proxy, proxy.ends_with('/') ? "" : "/", id_}), options_);
  }

  std::optional<Api> toolbox_;
};

}  // namespace detail::hosted

PADDOCK_INLINE Daytona::Daytona(const DaytonaOptions& options)
    : Backend(name, options.hosted, options.network, detail::hosted::DaytonaMachine::maker(options)) {}

}  // namespace paddock
