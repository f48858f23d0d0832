#pragma once

#include <paddock/backends/cloudflare.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/hosted/api.hpp>

namespace paddock {
namespace detail::hosted {

/// Uses the bridge's REST API, with server-sent events for output and a WebSocket for terminals. The bridge creates a
/// container for any id when it is first used, and an empty one if that has gone to sleep. So only a missing workspace
/// shows that a sandbox is gone.
class CloudflareMachine final : public Machine {
 public:
  static Maker maker(const CloudflareOptions& options) {
    const bool accepted = options.network ? options.network->mode() == Network::Mode::full
                                          : ascii::variable("PADDOCK_CLOUDFLARE_NETWORK") == "full";
    if (!accepted) {
      throw UserError(
          "Cloudflare's bridge cannot keep commands off the network. Accept that with PADDOCK_CLOUDFLARE_NETWORK=full, "
          "or the backend's option .network = Network::full()");
    }
    const Api api("Cloudflare", required(options.api_url, "api_url", "CLOUDFLARE_SANDBOX_WORKER_URL"), options.hosted,
                  required(options.api_key.reveal(), "api_key", "CLOUDFLARE_SANDBOX_API_KEY"));
    return [api](const Order& order) { return std::make_unique<CloudflareMachine>(api, order); };
  }

  /// The bridge moves files only beneath /workspace, so the workspace is a subfolder, apart from temporary files.
  static HostedOptions with_root(HostedOptions options) {
    if (options.root.empty()) options.root = "/workspace/project";
    return options;
  }

  /// The bridge keeps no label, so the id is the tag, in the letters that it allows.
  CloudflareMachine(Api api, const Order& order) : api_(std::move(api)), name_("paddock" + order.tag) {
    for (char& c : name_) c = c >= '0' && c <= '9' ? static_cast<char>('q' + (c - '0')) : c;
  }

  [[nodiscard]] std::string id() const override { return used_ ? name_ : ""; }

  void create(const std::stop_token& stop) override {
    api_.send({.method = "GET", .path = path("/running"), .stop = stop, .runs_to_end = true});
    used_ = true;
  }

  bool resume(const std::string& id, const std::stop_token& /*stop*/) override { return used_ = id == name_; }
  void pause() override {}
  void destroy() override { api_.remove(path("")); }
  bool alive(const std::stop_token& /*stop*/) override { return true; }
  [[nodiscard]] bool hides_expiry() const override { return true; }
  void keep_alive(Duration /*time*/) override { api_.send_keep_alive({.method = "GET", .path = path("/running")}); }

  void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) override {
    api_.read_events({.path = path("/exec"), .json = {{"argv", Json::array({"/bin/sh", "-c", command})}}, .stop = stop},
                     "stdout", [&](std::string_view data) { sink(api_.decode_base64(data)); });
  }

  /// A session has one terminal.
  void terminal(const std::string& command, Terminal /*size*/, const std::function<void(Keyboard)>& opened,
                const ByteSink& sink, const std::stop_token& stop) override {
    const std::string session = api_.id_in(
        api_.json({.path = path("/session"), .json = Json::object(), .repeatable = true, .stop = stop}), "id");
    const Finally clean_up([&] { api_.send_urgently({.method = "DELETE", .path = path("/session/" + session)}); });
    run_terminal(api_, api_.socket(path("/pty?session=" + session), stop), command, opened, sink, stop, "type",
                 "ready");
  }

  [[nodiscard]] std::string scratch() const override { return "/workspace"; }

  void upload(const std::string& file, std::string_view bytes) override {
    api_.send({.method = "PUT", .path = path("/file" + file), .bytes = {bytes}});
  }

  std::string download(const std::string& file) override {
    return api_.send({.method = "GET", .path = path("/file" + file)});
  }

  PortAddress address(std::uint16_t port) override {
    const Json tunnel = api_.json({.path = path("/tunnel/" + std::to_string(port)), .repeatable = true});
    return address_of(string_member(tunnel, "url"));
  }

 private:
  [[nodiscard]] std::string path(std::string_view rest) const { return concat({"/v1/sandbox/", name_, rest}); }

  const Api api_;
  std::string name_;
  bool used_ = false;
};

}  // namespace detail::hosted

PADDOCK_INLINE Cloudflare::Cloudflare(const CloudflareOptions& options)
    : Backend(name, detail::hosted::CloudflareMachine::with_root(options.hosted), Network::full(),
              detail::hosted::CloudflareMachine::maker(options)) {}

}  // namespace paddock
