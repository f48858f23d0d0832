#pragma once

#include <paddock/backends/vercel.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/hosted/api.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/io/line_splitter.hpp>
#include <paddock/detail/io/tar.hpp>

namespace paddock {
namespace detail::hosted {

/// Uses REST, with lines of JSON for output, and a WebSocket for terminals. A sandbox has a name, and Vercel calls each
/// of its runs a session.
class VercelMachine final : public RestMachine<VercelOptions> {
 public:
  using RestMachine::RestMachine;

  static Maker maker(VercelOptions options) {
    const Secret token = setting(options.token.reveal(), "VERCEL_TOKEN", ascii::variable("VERCEL_OIDC_TOKEN"));
    options.token = required(token.reveal(), "token", "VERCEL_TOKEN");
    options.team = required(options.team, "team", "VERCEL_TEAM_ID");
    options.project = required(options.project, "project", "VERCEL_PROJECT_ID");
    const Api api("Vercel", setting(options.api_url, "VERCEL_API_URL", "https://api.vercel.com"), options.hosted,
                  options.token);
    return [=](Order order) { return std::make_unique<VercelMachine>(options, api, std::move(order)); };
  }

  void create(const std::stop_token& stop) override {
    const auto mode = options_.network.mode();
    Json body{{"projectId", options_.project},
              {"name", order_.name()},
              {"ports", order_.ports},
              {"timeout", options_.hosted.lifetime.count()},
              {"persistent", true},
              {"networkPolicy", {{"mode", mode == Network::Mode::full ? "allow-all" : "deny-all"}}}};
    if (mode == Network::Mode::allowlist) body["networkPolicy"] = {{"allow", allowed_names(options_.network)}};
    set_if_given(body, "image", options_.image);
    set_if_given(body, "region", options_.region);
    if (options_.cpus) body["resources"]["vcpus"] = *options_.cpus;
    const Json made = api_.json({.path = "/v3/sandboxes" + team(), .json = body, .stop = stop, .runs_to_end = true});
    id_ = order_.name();
    await_session(made, stop);
  }

  bool resume(const std::string& id, const std::stop_token& stop) override {
    if (id != order_.name()) return false;
    Json found;
    poll(options_.hosted, "Vercel did not resume the sandbox", stop, [&] {
      try {
        found = api_.find(sandbox("resume=true"), stop);
      } catch (const HostedError& error) {
        if (error.status() != 422) throw;
        return false;  // It is still stopping.
      }
      return status_of(found) != "stopping" && status_of(found) != "snapshotting";
    });
    if (found.is_null()) return false;
    id_ = id;
    await_session(found, stop);
    // A sandbox that never stopped may have little time left. The account's plan may not allow an extension.
    if (member(found, "resumed") != true) ignoring_errors([&] { keep_alive(options_.hosted.lifetime); });
    return true;
  }

  void pause() override { api_.send_if_exists({.path = session("/stop"), .repeatable = true}); }
  void destroy() override { api_.remove(sandbox("deleteOrphanSnapshots=true")); }

  bool alive(const std::stop_token& stop) override { return status_of(api_.find(session(""), stop)) == "running"; }

  void keep_alive(Duration time) override {
    api_.send_keep_alive({.path = session("/extend-timeout"), .json = {{"duration", time.count()}}});
  }

  std::string run(const std::string& command, std::string_view /*input*/, const std::stop_token& stop) override {
    Json body = shell_running(command);
    body.update({{"wait", true}, {"logs", true}});
    std::string output;
    read_logs({.path = session("/cmd"), .json = body, .stop = stop}, collecting(output));
    return output;
  }

  void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) override {
    const Json started = api_.json({.path = session("/cmd"), .json = shell_running(command), .stop = stop});
    const std::string logs = session(concat({"/cmd/", api_.id_in(member(started, "command"), "id"), "/logs"}));
    follow_output(options_.hosted, sink, stop, [&](std::uint64_t known, const ByteSink& rest) {
      read_logs({.method = "GET", .path = logs, .stop = stop}, skip_bytes(known, rest));
    });
  }

  void terminal(const std::string& command, Terminal size, const std::function<void(Keyboard)>& opened,
                const ByteSink& sink, const std::stop_token& stop) override {
    const Json access =
        api_.json({.path = session("/interactive"), .json = Json::object(), .repeatable = true, .stop = stop});
    const Secret token(std::string(string_member(access, "token")));
    std::string url(string_member(access, "url"));
    if (url.starts_with("ws")) url.replace(0, 2, "http");
    const Api pty("Vercel", url, options_.hosted, token, {});
    const auto socket = pty.socket("?token=" + percent_encode(token.reveal()), stop);
    const Json start{{"type", "start"},      {"command", "/bin/sh"}, {"args", Json::array({"-c", "exec " + command})},
                     {"env", Json::array()}, {"cwd", "/"},           {"cols", size.columns},
                     {"rows", size.rows}};
    ignoring_errors([&] { socket->send_text(dump_json(start), stop); });  // The next receive reports a failure.
    run_terminal(pty, socket, {}, opened, sink, stop);
  }

  void upload(const std::string& path, std::string_view bytes) override {
    std::string archive;
    TarWriter tar([&](std::string_view piece) { archive += piece; }, TarCompression::gzip);
    tar.begin({.name = path.substr(1), .size = bytes.size()});
    tar.write(bytes);
    tar.finish();
    api_.send({.path = session("/fs/write"),
               .bytes = {archive},
               .headers = {{"Content-Type", "application/gzip"}, {"x-cwd", "/"}},
               .repeatable = true});
  }

  std::string download(const std::string& path) override {
    return api_.send({.path = session("/fs/read"), .json = {{"path", path}}, .repeatable = true});
  }

  PortAddress address(std::uint16_t port) override {
    for (const Json& route : routes_) {
      if (member(route, "port") == port) return address_of(string_member(route, "url"));
    }
    throw SandboxError(concat({"the sandbox on Vercel was made without the port ", std::to_string(port)}));
  }

 private:
  [[nodiscard]] std::string team() const { return "?teamId=" + percent_encode(options_.team); }

  [[nodiscard]] std::string sandbox(std::string_view query) const {
    return concat(
        {"/v2/sandboxes/", order_.name(), team(), "&projectId=", percent_encode(options_.project), "&", query});
  }

  [[nodiscard]] std::string session(std::string_view rest) const {
    return concat({"/v2/sandboxes/sessions/", session_, rest, team()});
  }

  static std::string_view status_of(const Json& view) { return string_member(member(view, "session"), "status"); }

  static Json shell_running(const std::string& command) {
    return {{"command", "/bin/sh"}, {"args", Json::array({"-c", command})}, {"env", Json::object()}, {"sudo", false}};
  }

  void await_session(Json view, const std::stop_token& stop) {
    session_ = api_.id_in(member(view, "session"), "id");
    poll(options_.hosted, "Vercel did not start the sandbox", stop, [&] {
      if (status_of(view) == "pending") view = api_.get(session(""), stop);
      return status_of(view) != "pending";
    });
    if (status_of(view) != "running")
      throw api_.provider_error(ErrorKind::refused, "could not start the sandbox", status_of(view));
    routes_ = member(view, "routes");
  }

  void read_logs(Call call, const ByteSink& sink) const {
    const auto take = [&](std::string_view line) {
      if (line.size() > limits::hosted_part_bytes) throw api_.malformed("has a line that is too long");
      if (ascii::trim(line).empty()) return;
      const Json log = api_.parse(line);
      if (string_member(log, "stream") == "stdout") sink(string_member(log, "data"));
      if (string_member(log, "stream") == "error")
        throw api_.stream_error(string_member(member(log, "data"), "message"));
    };
    LineSplitter lines(limits::hosted_part_bytes);
    call.stream = [&](std::string_view bytes) { lines.feed(bytes, take); };
    api_.send(call);
  }

  std::string session_;
  Json routes_;
};

}  // namespace detail::hosted

PADDOCK_INLINE Vercel::Vercel(const VercelOptions& options)
    : Backend(name, options.hosted, options.network, detail::hosted::VercelMachine::maker(options)) {}

}  // namespace paddock
