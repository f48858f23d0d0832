#pragma once

#include <paddock/backends/e2b.hpp>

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
#include <paddock/detail/platform/this_process.hpp>

namespace paddock {
namespace detail::hosted {

/// Uses REST to manage the sandbox, and the Connect protocol with JSON for the daemon inside it.
class E2BMachine final : public RestMachine<E2BOptions> {
 public:
  using RestMachine::RestMachine;

  static Maker maker(E2BOptions options) {
    options.api_key = required(options.api_key.reveal(), "api_key", "E2B_API_KEY");
    const bool accepted = options.accept_public_dns || ascii::variable("PADDOCK_E2B_DNS") == "public";
    if (options.network.mode() == Network::Mode::allowlist && !accepted) {
      throw UserError(
          "with an allowlist, E2B also lets commands reach the public name server 8.8.8.8, through which they can send "
          "data to any host. Accept that with PADDOCK_E2B_DNS=public or the backend's option .accept_public_dns = "
          "true, or go without a network, or use another backend");
    }
    options.domain = setting(options.domain, "E2B_DOMAIN", "e2b.app");
    options.sandbox_url = setting(options.sandbox_url, "E2B_SANDBOX_URL");
    const Api api("E2B", setting(options.api_url, "E2B_API_URL", "https://api." + options.domain), options.hosted,
                  options.api_key, {{"X-API-Key", options.api_key.reveal()}});
    return [=](Order order) { return std::make_unique<E2BMachine>(options, api, std::move(order)); };
  }

  void create(const std::stop_token& stop) override {
    Json body = lifetime();
    body.update({{"templateID", options_.image},
                 {"secure", true},
                 {"metadata", {{"paddock", order_.tag}}},
                 {"allow_internet_access", options_.network.mode() != Network::Mode::none},
                 {"network", {{"allowPublicTraffic", false}}}});
    if (options_.network.mode() == Network::Mode::allowlist) {
      body["network"]["allowOut"] = allowed_names(options_.network);
      body["network"]["denyOut"] = Json::array({"0.0.0.0/0"});
    }
    connect(api_.json({.path = "/sandboxes", .json = body, .stop = stop, .runs_to_end = true}));
  }

  bool resume(const std::string& id, const std::stop_token& stop) override {
    const Json found = api_.find("/sandboxes/" + id, stop);
    if (string_member(member(found, "metadata"), "paddock") != order_.tag) return false;
    id_ = id;
    const Json sandbox =
        api_.send_if_exists({.path = path("/connect"), .json = lifetime(), .repeatable = true, .stop = stop});
    if (!sandbox.is_null()) connect(sandbox);
    return !sandbox.is_null();
  }

  void pause() override {
    try {
      api_.send_if_exists({.path = path("/pause"), .json = Json::object(), .repeatable = true});
    } catch (const HostedError& error) {
      if (error.status() != 409) throw;  // It is already paused.
    }
  }

  void destroy() override {
    if (!id_.empty()) return api_.remove(path());
    for (const Json& sandbox : api_.get("/v2/sandboxes?metadata=paddock%3D" + order_.tag)) {
      if (string_member(member(sandbox, "metadata"), "paddock") == order_.tag)
        api_.remove("/sandboxes/" + api_.id_in(sandbox, "sandboxID"));
    }
  }

  bool alive(const std::stop_token& stop) override {
    return string_member(api_.find(path(), stop), "state") == "running";
  }

  void keep_alive(Duration /*time*/) override { api_.send_keep_alive({.path = path("/timeout"), .json = lifetime()}); }

  void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) override {
    start({{"process", process(command)}, {"stdin", false}}, "stdout", sink, stop);
  }

  void terminal(const std::string& command, Terminal size, const std::function<void(Keyboard)>& opened,
                const ByteSink& sink, const std::stop_token& stop) override {
    const Json selector{{"tag", random_hex(16)}};
    const Finally clean_up([&] {
      daemon_->send_urgently(
          {.path = "/process.Process/SendSignal", .json = {{"process", selector}, {"signal", "SIGNAL_SIGKILL"}}});
    });
    opened([daemon = *daemon_, selector](std::string_view keys, const std::stop_token& typing) {
      daemon.send({.path = "/process.Process/SendInput",
                   .json = {{"process", selector}, {"input", {{"pty", to_base64(keys)}}}},
                   .stop = typing});
    });
    const Json pty{{"size", {{"cols", size.columns}, {"rows", size.rows}}}};
    start({{"process", process("exec " + command)}, {"pty", pty}, {"tag", selector["tag"]}}, "pty", sink, stop);
  }

  void upload(const std::string& path, std::string_view bytes) override {
    daemon_->send_file("/files?path=" + path, {}, bytes);  // Older templates accept only forms.
  }

  std::string download(const std::string& path) override {
    return daemon_->send({.method = "GET", .path = "/files?path=" + path});
  }

  PortAddress address(std::uint16_t port) override {
    return address_of(url_of(port), {{"E2b-Sandbox-Id", id_},
                                     {"E2b-Sandbox-Port", std::to_string(port)},
                                     {"e2b-traffic-access-token", traffic_token_.reveal()}});
  }

 private:
  static constexpr std::uint16_t daemon_port = 49983;

  [[nodiscard]] std::string path(std::string_view rest = {}) const { return concat({"/sandboxes/", id_, rest}); }
  [[nodiscard]] Json lifetime() const {
    return {{"timeout", ceil_count<std::chrono::seconds>(options_.hosted.lifetime)}};
  }
  static Json process(const std::string& command) {
    return {{"cmd", "/bin/sh"}, {"args", Json::array({"-c", command})}};
  }

  [[nodiscard]] std::string url_of(std::uint16_t port) const {
    if (!options_.sandbox_url.empty()) return options_.sandbox_url;
    return concat({"https://", std::to_string(port), "-", id_, ".", options_.domain});
  }

  void connect(const Json& sandbox) {
    id_ = api_.id_in(sandbox, "sandboxID");
    if (const auto domain = string_member(sandbox, "domain"); !domain.empty()) options_.domain = domain;
    traffic_token_ = std::string(string_member(sandbox, "trafficAccessToken"));
    const Secret token(std::string(string_member(sandbox, "envdAccessToken")));
    daemon_.emplace("E2B", url_of(daemon_port), options_.hosted, token,
                    HttpHeaders{{"X-Access-Token", token.reveal()},
                                {"E2b-Sandbox-Id", id_},
                                {"E2b-Sandbox-Port", std::to_string(daemon_port)},
                                {"Connect-Protocol-Version", "1"}});
  }

  /// E2B does not store output, so a broken stream cannot be resumed.
  void start(const Json& request, std::string_view channel, const ByteSink& sink, const std::stop_token& stop) const {
    const std::string text = dump_json(request);
    const std::string head = EnvelopeReader::header_for(text);
    const auto take = [&](std::string_view bytes) {
      const Json message = api_.parse(bytes);
      if (const Json& error = member(message, "error"); !error.is_null())
        throw daemon_->stream_error(string_member(error, "message"));
      const auto output = api_.decode_base64(string_member(member(member(message, "event"), "data"), channel));
      if (!output.empty()) sink(output);
    };
    EnvelopeReader envelopes(limits::hosted_part_bytes);
    daemon_->send({.path = "/process.Process/Start",
                   .bytes = {head, text},
                   .headers = {{"Content-Type", "application/connect+json"}, {"Keepalive-Ping-Interval", "20"}},
                   .stream = [&](std::string_view bytes) { envelopes.feed(bytes, take); },
                   .stop = stop});
  }

  Secret traffic_token_;
  std::optional<Api> daemon_;
};

}  // namespace detail::hosted

PADDOCK_INLINE E2B::E2B(const E2BOptions& options)
    : Backend(name, options.hosted, options.network, detail::hosted::E2BMachine::maker(options)) {}

}  // namespace paddock
