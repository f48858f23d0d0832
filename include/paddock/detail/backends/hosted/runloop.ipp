#pragma once

#include <paddock/backends/runloop.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/hosted/api.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock {
namespace detail::hosted {

/// Uses REST, with server-sent events for output, and a WebSocket behind a tunnel for terminals.
class RunloopMachine final : public RestMachine<RunloopOptions> {
 public:
  using RestMachine::RestMachine;

  static Maker maker(RunloopOptions options) {
    options.api_key = required(options.api_key.reveal(), "api_key", "RUNLOOP_API_KEY");
    const std::string url = setting(options.api_url, "RUNLOOP_BASE_URL", "https://api.runloop.ai");
    const Api api("Runloop", url, options.hosted, options.api_key);
    if (options.tunnel_url.empty()) {
      const std::string host = Url::parse(url).host;
      options.tunnel_url = "https://*.tunnel." + host.substr(host.starts_with("api.") ? 4 : 0);
    }
    if (!ascii::contains(options.tunnel_url, "*")) throw UserError("tunnel_url needs a * for the port and the key");
    return [=](Order order) { return std::make_unique<RunloopMachine>(options, api, std::move(order)); };
  }

  void create(const std::stop_token& stop) override {
    const Json idle{{"idle_time_seconds", ceil_count<std::chrono::seconds>(options_.hosted.lifetime)},
                    {"on_idle", "shutdown"}};
    Json launch{{"lifecycle", {{"after_idle", idle}}}};
    set_if_given(launch, "resource_size_request", options_.size);
    if (options_.network.mode() != Network::Mode::full) launch["network_policy_id"] = network_policy(stop);
    Json body{{"name", order_.name()}, {"launch_parameters", launch}};
    set_if_given(body, "blueprint_name", options_.image);
    id_ = api_.id_in(api_.json({.path = "/v1/devboxes", .json = body, .stop = stop, .runs_to_end = true}), "id");
    await_running(stop);
  }

  bool resume(const std::string& id, const std::stop_token& stop) override {
    const Json found = api_.find("/v1/devboxes/" + id, stop);
    if (string_member(found, "name") != order_.name() || has_ended(found)) return false;
    id_ = id;
    if (string_member(found, "status").starts_with("suspend")) {
      if (has_ended(await(path(), "", {"suspended", "failure", "shutdown"}, stop))) return false;
      api_.change(path("/resume"), stop, [&] { return status() == "suspended"; });
    }
    await_running(stop);
    return true;
  }

  /// Runloop refuses while the devbox is still resuming.
  void pause() override {
    const Json devbox = await(path(), "", {"running", "suspending", "suspended", "failure", "shutdown"}, {});
    if (string_member(devbox, "status") != "running") return;
    api_.change(path("/suspend"), {}, [&] { return status() == "running"; });
  }

  void destroy() override {
    if (!id_.empty()) return shut_down(id_);
    // The statuses are in chronological order, so a devbox that advances during the search is still found.
    for (const std::string stage : {"scheduled", "queued", "provisioning", "initializing", "running"}) {
      const Json page = api_.get("/v1/devboxes?limit=5000&status=" + stage);
      for (const Json& devbox : member(page, "devboxes")) {
        if (string_member(devbox, "name") == order_.name()) return shut_down(api_.id_in(devbox, "id"));
      }
    }
  }

  bool alive(const std::stop_token& stop) override { return !has_ended(api_.find(path(), stop)); }

  void keep_alive(Duration /*time*/) override { api_.send_keep_alive({.path = path("/keep_alive")}); }

  std::string run(const std::string& command, std::string_view /*input*/, const std::stop_token& stop) override {
    constexpr std::string_view lines = "?last_n=1000";
    Json execution = api_.json({.path = path(concat({"/execute", lines})),
                                .json = {{"command", command}, {"command_id", uuid_v7()}},
                                .stop = stop});
    if (string_member(execution, "status") != "completed")
      execution = once_started([&] { return await(path_of(execution), lines, {"completed"}, stop); });
    return std::string(string_member(execution, "stdout"));
  }

  void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) override {
    const Json execution = api_.json({.path = path("/execute_async"), .json = {{"command", command}}, .stop = stop});
    follow_output(options_.hosted, sink, stop, [&](std::uint64_t known, const ByteSink& rest) {
      api_.read_events({.method = "GET",
                        .path = concat({path_of(execution), "/stream_stdout_updates?offset=", std::to_string(known)}),
                        .headers = {{"Accept", "text/event-stream"}},
                        .stop = stop},
                       "message", [&](std::string_view data) { rest(string_member(api_.parse(data), "output")); });
    });
  }

  void terminal(const std::string& command, Terminal /*size*/, const std::function<void(Keyboard)>& opened,
                const ByteSink& sink, const std::stop_token& stop) override {
    constexpr std::uint16_t terminal_port = 13;
    const Json tunnel = api_.json({.path = path("/create_pty_tunnel"), .repeatable = true, .stop = stop});
    const Secret token(std::string(string_member(tunnel, "auth_token")));
    const std::string bearer = "Bearer " + token.reveal();
    // Runloop's reference names the first header, and its clients send the second.
    const Api pty("Runloop", url_of(tunnel, terminal_port), options_.hosted, token,
                  {{"X-Runloop-Tunnel-Authorization", bearer}, {"Authorization", bearer}});
    const std::string session = "/pty/paddock-" + random_hex(16);
    const Finally clean_up([&] { pty.send_urgently({.path = session + "/control", .json = {{"action", "close"}}}); });
    const Json view = pty.get(session, stop);
    if (!string_member(view, "connect_url").starts_with('/')) throw pty.malformed("has no valid \"connect_url\"");
    run_terminal(pty, pty.socket(string_member(view, "connect_url"), stop), command, opened, sink, stop);
  }

  void upload(const std::string& path, std::string_view bytes) override {
    api_.send_file(this->path("/upload_file"), path, bytes);
  }

  std::string download(const std::string& path) override {
    return api_.send({.path = this->path("/download_file"),
                      .json = {{"path", path}},
                      .headers = {{"Accept", "application/octet-stream"}},
                      .repeatable = true});
  }

  /// One tunnel serves all ports, and outlasts a pause.
  PortAddress address(std::uint16_t port) override {
    Json tunnel = member(api_.get(path()), "tunnel");
    if (tunnel.is_null())
      tunnel = api_.json({.path = path("/enable_tunnel"), .json = {{"auth_mode", "authenticated"}}});
    return address_of(url_of(tunnel, port),
                      {{"X-Runloop-Tunnel-Authorization", concat({"Bearer ", string_member(tunnel, "auth_token")})}});
  }

 private:
  [[nodiscard]] std::string path(std::string_view rest = {}) const { return concat({"/v1/devboxes/", id_, rest}); }

  [[nodiscard]] std::string path_of(const Json& execution) const {
    return path("/executions/" + api_.id_in(execution, "execution_id"));
  }

  [[nodiscard]] std::string url_of(const Json& tunnel, std::uint16_t port) const {
    std::string url = options_.tunnel_url;
    return url.replace(url.find('*'), 1, concat({std::to_string(port), "-", api_.id_in(tunnel, "tunnel_key")}));
  }

  [[nodiscard]] std::string status() const { return std::string(string_member(api_.find(path()), "status")); }

  static bool has_ended(const Json& devbox) {
    const std::string_view status = string_member(devbox, "status");
    return devbox.is_null() || status == "shutdown" || status == "failure";
  }

  static std::string uuid_v7() {
    const auto now = std::chrono::duration_cast<Duration>(std::chrono::system_clock::now().time_since_epoch());
    std::array<char, 16> digits{};
    // A leading 1 fixes the number of digits.
    std::to_chars(digits.data(), digits.data() + digits.size(), (std::int64_t{1} << 48U) + now.count(), 16);
    const std::string_view time(digits.data() + 1, 12);
    return concat(
        {time.substr(0, 8), "-", time.substr(8), "-7", random_hex(3), "-8", random_hex(3), "-", random_hex(12)});
  }

  void shut_down(const std::string& id) const {
    api_.send_if_exists({.path = concat({"/v1/devboxes/", id, "/shutdown?force=true"}), .repeatable = true});
  }

  /// Runloop holds each request for up to half a minute, and then answers 408.
  [[nodiscard]] Json await(const std::string& subject, std::string_view query, const std::set<std::string>& statuses,
                           const std::stop_token& stop) const {
    Json view;
    poll(options_.hosted, "Runloop did not finish", stop, [&] {
      return retrying(options_.hosted, {ErrorKind::unknown_outcome}, stop, [&] {
        try {
          view = api_.json(
              {.path = concat({subject, "/wait_for_status", query}), .json = {{"statuses", statuses}}, .stop = stop});
        } catch (const HostedError& error) {
          if (error.status() != 408) throw;
        }
        return statuses.contains(std::string(string_member(view, "status")));
      });
    });
    return view;
  }

  void await_running(const std::stop_token& stop) const {
    const Json devbox = await(path(), "", {"running", "failure", "shutdown"}, stop);
    if (has_ended(devbox))
      throw api_.provider_error(ErrorKind::refused, "could not start the devbox",
                                string_member(devbox, "failure_reason"));
  }

  /// A policy belongs to the account, so all devboxes with the same allowlist share one, which is named after it.
  [[nodiscard]] std::string network_policy(const std::stop_token& stop) const {
    const auto names = allowed_names(options_.network);
    const std::set<std::string> hosts(names.begin(), names.end());
    const std::string name = "paddock-" + sha256(dump_json(hosts)).hex().substr(0, 16);
    const auto existing = [&] {
      const Json page = api_.get("/v1/network-policies?name=" + name, stop);
      for (const Json& policy : member(page, "network_policies")) {
        if (string_member(policy, "name") != name) continue;
        if (!allows_only(member(policy, "egress"), hosts))
          throw api_.provider_error(ErrorKind::refused, "has a network policy that was widened; delete it", name);
        return api_.id_in(policy, "id");
      }
      return std::string();
    };
    if (std::string id = existing(); !id.empty()) return id;
    try {
      const Json body{{"name", name}, {"allow_all", false}, {"allowed_hostnames", hosts}};
      return api_.id_in(api_.json({.path = "/v1/network-policies", .json = body, .stop = stop}), "id");
    } catch (const HostedError&) {
      if (std::string id = existing(); !id.empty()) return id;  // Another process has just created it.
      throw;
    }
  }

  static bool allows_only(const Json& egress, const std::set<std::string>& hosts) {
    const auto is_listed = [&](const Json& host) {
      return host.is_string() && hosts.contains(host.get<std::string>());
    };
    const Json& allowed = member(egress, "allowed_hostnames");
    return member(egress, "allow_all") == false && member(egress, "allowed_cidrs").empty() &&
           std::none_of(egress.begin(), egress.end(), [](const Json& flag) { return flag == true; }) &&
           std::all_of(allowed.begin(), allowed.end(), is_listed);
  }
};

}  // namespace detail::hosted

PADDOCK_INLINE Runloop::Runloop(const RunloopOptions& options)
    : Backend(name, options.hosted, options.network, detail::hosted::RunloopMachine::maker(options)) {}

}  // namespace paddock
