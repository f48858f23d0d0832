#pragma once

#include <paddock/backends/modal.hpp>

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include <paddock/detail/backends/modal/client.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock {
namespace detail::modal {

/// Modal cannot pause a sandbox, so a paddock sandbox is a series of Modal sandboxes that share a label. If the newest
/// has ended, a second label names the image that holds its files. Without that label, the sandbox has expired.
class ModalMachine final : public hosted::Machine {
 public:
  static hosted::Maker maker(const ModalOptions& options) {
    return [account = std::make_shared<Account>(options)](hosted::Order order) {
      return std::make_unique<ModalMachine>(account, std::move(order));
    };
  }

  ModalMachine(std::shared_ptr<Account> account, hosted::Order order)
      : account_(std::move(account)), order_(std::move(order)) {}

  [[nodiscard]] std::string id() const override { return sandbox_.empty() ? "" : order_.name(); }

  void create(const std::stop_token& stop) override {
    make(account_->image(stop), "", stop);
    connect(stop);
  }

  bool resume(const std::string& id, const std::stop_token& stop) override {
    if (id != order_.name()) return false;
    const auto series = list(stop);
    if (series.empty()) return false;
    const SandboxInfo& newest = *std::ranges::max_element(series, {}, &SandboxInfo::created_at);
    const std::string image = saved_image(newest);
    if (image.empty()) {
      if (!runs(newest.id, stop)) return false;
      sandbox_ = newest.id;
      connect(stop);
      return true;
    }
    // A sandbox is not used while it names an image, so one that still runs has nothing newer.
    if (runs(newest.id, stop)) end(newest.id, stop);
    return restore(image, stop);
  }

  void pause() override {
    if (!router_) return;
    if (saved_.empty()) {
      const auto kept = seconds_in(options().retention_time);
      saved_ = router_->call(SnapshotFilesystem{.snapshot_id = random_uuid(), .ttl_seconds = kept}).image_id;
    }
    label(saved_, {});
    end(sandbox_, {});
  }

  void destroy() override {
    if (!sandbox_.empty()) if_exists([&] { end(sandbox_, {}); });
    if (!has_series_) return;
    std::set<std::string> images;
    for (const SandboxInfo& each : list({})) {
      if (sandbox_.empty()) if_exists([&] { control().call(SandboxTerminate{each.id}); });
      images.insert(saved_image(each));
    }
    images.erase("");
    for (const std::string& image : images) if_exists([&] { control().call(ImageDelete{image}); });
  }

  bool alive(const std::stop_token& stop) override { return runs(sandbox_, stop); }

  /// Any command counts as activity.
  void keep_alive(Duration /*time*/) override { start_urgently(":"); }

  void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) override {
    router_->read(router_->start(shell(command), stop), sink, stop);
  }

  std::string run(const std::string& command, std::string_view input, const std::stop_token& stop) override {
    const std::string exec = router_->start(shell(command), stop);
    if (!input.empty()) hosted::once_started([&] { router_->write(exec, input, stop); });
    std::string output;
    router_->read(exec, collecting(output), stop);
    return output;
  }

  [[nodiscard]] bool takes_input() const override { return true; }

  void terminal(const std::string& command, Terminal size, const std::function<void(hosted::Keyboard)>& opened,
                const ByteSink& sink, const std::stop_token& stop) override {
    // Modal has no call that closes a terminal, so another command hangs up.
    const std::string file = scratch() + '/' + remote::temporary_name();
    ExecStart request = shell(concat({"echo $$ >", file, "; exec ", command}));
    request.stderr_config = ExecStart::Output::piped;
    request.pty_info = Pty{.winsz_rows = size.rows, .winsz_cols = size.columns};
    try {
      const std::string exec = router_->start(request, stop);
      opened([router = router_, exec, typed = std::make_shared<std::uint64_t>()](std::string_view keys,
                                                                                 const std::stop_token& token) {
        router->call(ExecWrite{.exec_id = exec, .offset = *typed, .data = std::string(keys)}, token);
        *typed += keys.size();
      });
      router_->read(exec, sink, stop);
    } catch (...) {
      ignoring_errors(
          [&] { start_urgently(concat({"read -r id <", file, "; rm -f ", file, "; kill -s HUP -- -$id $id"})); });
      throw;
    }
    ignoring_errors([&] { router_->start(shell("rm -f " + file), stop); });
  }

  void upload(const std::string& path, std::string_view bytes) override {
    const std::string exec = start_transfer("cat >" + path);
    try {
      router_->write(exec, bytes);
    } catch (const HostedError& error) {
      // The command has closed its input, and its error output gives the cause.
      if (error.kind() == ErrorKind::refused) finish_transfer(exec, "write");
      throw;
    }
    finish_transfer(exec, "write");
  }

  std::string download(const std::string& path) override {
    // The marker saves a request for the exit code.
    const std::string end_marker = random_hex(32);
    const std::string exec = start_transfer(concat({"cat ", path, " && printf ", end_marker}));
    std::string bytes;
    router_->read(exec, [&](std::string_view piece) {
      bytes += piece;
      if (bytes.size() > 2 * limits::hosted_part_bytes)
        throw SandboxError("a part of a transfer has grown in the sandbox");
    });
    if (!bytes.ends_with(end_marker)) {
      finish_transfer(exec, "read");
      throw HostedError(ErrorKind::unknown_outcome, "a file from Modal was cut short");
    }
    bytes.resize(bytes.size() - end_marker.size());
    return bytes;
  }

  PortAddress address(std::uint16_t port) override {
    for (const Tunnel& tunnel : control().call(SandboxGetTunnels{sandbox_, long_poll_seconds}).tunnels) {
      if (tunnel.container_port != port) continue;
      return {.host = tunnel.host, .port = static_cast<std::uint16_t>(tunnel.port), .tls = account_->url().tls};
    }
    throw SandboxError(concat({"the sandbox on Modal was made without the port ", std::to_string(port)}));
  }

 private:
  static constexpr const char* series_label = "paddock";
  static constexpr const char* image_label = "paddock-image";

  [[nodiscard]] const ModalOptions& options() const { return account_->options(); }
  [[nodiscard]] Server& control() const { return account_->control(); }

  static ExecStart shell(const std::string& command) { return {.command_args = {"/bin/sh", "-c", command}}; }

  static std::uint32_t seconds_in(Duration time) {
    return static_cast<std::uint32_t>(std::chrono::ceil<std::chrono::seconds>(std::min(time, longest_wait)).count());
  }

  /// Calls `action`, and returns false if it fails because the resource does not exist.
  static bool if_exists(const auto& action) {
    try {
      action();
      return true;
    } catch (const HostedError& error) {
      if (error.status() != not_found) throw;
      return false;
    }
  }

  static std::string saved_image(const SandboxInfo& sandbox) {
    const auto saved = std::ranges::find(sandbox.tags_, image_label, &Label::tag_name);
    return saved == sandbox.tags_.end() ? "" : saved->tag_value;
  }

  [[nodiscard]] std::vector<Label> labels(const std::string& saved) const {
    std::vector<Label> all{{series_label, order_.tag}};
    if (!saved.empty()) all.push_back({image_label, saved});
    return all;
  }

  void label(const std::string& saved, const std::stop_token& stop) {
    control().call(SandboxTagsSet{options().environment, sandbox_, labels(saved)}, stop);
  }

  std::vector<SandboxInfo> list(const std::stop_token& stop) {
    has_series_ = true;
    const SandboxList request{
        .app_id = account_->app(stop), .environment_name = options().environment, .tags_ = labels("")};
    return control().call(request, stop).sandboxes;
  }

  bool runs(const std::string& sandbox, const std::stop_token& stop) {
    Outcome outcome;
    return if_exists([&] { outcome = control().call(SandboxWait{sandbox}, stop).result; }) &&
           outcome.status == Outcome::Status::pending;
  }

  /// Modal answers before the sandbox has ended, and keeps its name taken until then.
  void end(const std::string& sandbox, const std::stop_token& stop) {
    control().call(SandboxTerminate{sandbox}, stop);
    hosted::poll(options().hosted, "Modal did not end the sandbox", stop, [&] { return !runs(sandbox, stop); });
  }

  /// Returns false if the image is gone. If it throws, the sandbox is paused as before.
  bool restore(const std::string& image, const std::stop_token& stop) {
    try {
      if (!if_exists([&] { make(image, image, stop); })) return false;
      connect(stop);
      // From here on the image falls behind, and must not stand in for this sandbox.
      label("", stop);
      return true;
    } catch (...) {
      ignoring_errors([&] {
        if (!sandbox_.empty()) label(image, {});
        for (const SandboxInfo& each : list({})) {
          if (saved_image(each) == image) control().call(SandboxTerminate{each.id});
        }
      });
      sandbox_.clear();
      router_.reset();
      throw;
    }
  }

  [[nodiscard]] NetworkAccess network() const {
    using enum NetworkAccess::Type;
    const Network& wanted = options().network;
    if (wanted.mode() == Network::Mode::full) return {open};
    // A blocked sandbox has no network for tunnels either, so one with ports gets an empty list.
    if (wanted.mode() == Network::Mode::none && order_.ports.empty()) return {blocked};
    return {allowlist, hosted::allowed_names(wanted)};
  }

  void make(const std::string& image, const std::string& saved, const std::stop_token& stop) {
    const std::uint64_t memory_mib = (options().memory_bytes.value_or(0) + limits::mib - 1) / limits::mib;
    Definition definition{.entrypoint_args = {"sleep", "infinity"},
                          .image_id = image,
                          .resources = {static_cast<std::uint32_t>(memory_mib),
                                        static_cast<std::uint32_t>(std::ceil(1000 * options().cpus.value_or(0)))},
                          .timeout_secs = seconds_in(options().max_age),
                          .network_access = network(),
                          .name = order_.name(),
                          .idle_timeout_secs = seconds_in(std::min(options().hosted.lifetime, options().max_age))};
    if (!options().gpu.empty()) definition.resources.gpu_config = {1, options().gpu};
    if (!options().region.empty()) definition.scheduler_placement.regions = {options().region};
    for (const std::uint16_t port : order_.ports) definition.open_ports.ports.push_back({port});
    const SandboxCreate request{account_->app(stop), std::move(definition), labels(saved)};
    // Until the answer names the sandbox, only its label finds it.
    const bool had_series = std::exchange(has_series_, true);
    sandbox_ = control().call(request, stop, false).sandbox_id;
    has_series_ = had_series;
  }

  void connect(const std::stop_token& stop) {
    std::string task;
    hosted::poll(options().hosted, "Modal did not start the sandbox", stop, [&] {
      const auto answer = control().call(SandboxGetTaskId{sandbox_, long_poll_seconds}, stop);
      if (answer.task_result.status != Outcome::Status::pending) {
        throw HostedError(ErrorKind::refused, "Modal could not start the sandbox: " +
                                                  printable(abridge(answer.task_result.exception, 400)));
      }
      task = answer.task_id;
      return !task.empty();
    });
    router_ = std::make_shared<Router>(account_, task, control().call(GetRouterAccess{task}, stop));
  }

  void start_urgently(const std::string& command) {
    router_->start(shell(command), StopScope({}, limits::hosted_urgent_time).token());
  }

  std::string start_transfer(const std::string& command) {
    ExecStart request = shell("umask 077; " + command);
    request.stderr_config = ExecStart::Output::piped;
    return router_->start(request);
  }

  void finish_transfer(const std::string& exec, std::string_view verb) {
    if (router_->call(ExecWait{.exec_id = exec}).code == 0) return;
    std::string errors;
    const auto collect = [&](std::string_view piece) { errors = utf8_tail(concat({errors, piece}), 400); };
    router_->read(exec, collect, {}, ExecRead::Stream::err);
    throw HostedError(ErrorKind::refused,
                      concat({"cannot ", verb, " a file on Modal: ", printable(ascii::trim(errors))}));
  }

  const std::shared_ptr<Account> account_;
  const hosted::Order order_;
  std::string sandbox_;
  std::string saved_;        // The image that `pause` has made.
  bool has_series_ = false;  // Whether Modal may have sandboxes with the label besides `sandbox_`.
  std::shared_ptr<Router> router_;
};

}  // namespace detail::modal

PADDOCK_INLINE Modal::Modal(const ModalOptions& options)
    : Backend(name, options.hosted, options.network, detail::modal::ModalMachine::maker(options)) {}

}  // namespace paddock
