#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/durable/temporal.hpp>

#include "local_engine.hpp"

namespace fleet {

/// TLS, the key and the namespace come from Temporal's usual variables, unless the server is a LocalTemporal.
inline std::shared_ptr<pd::durable::Engine> connect_to_temporal(const Connection& connection) {
  const bool local = connection.server.starts_with("http://127.0.0.1:");
  auto options = local ? pd::durable::TemporalOptions{} : pd::durable::TemporalOptions::from_env();
  if (!connection.server.empty()) options.address = connection.server;
  options.heartbeat_timeout = pd::Duration(connection.inactivity_ms);
  options.handover_time = std::min(options.handover_time, options.heartbeat_timeout);
  return std::make_shared<pd::durable::Temporal>(std::move(options));
}

/// `temporal server start-dev`, with a database that outlives the process.
class LocalTemporal final : public LocalEngine {
 public:
  /// What docs/temporal.md advises for short steps.
  static std::vector<std::string> tuned() {
    return {"system.enableActivityEagerExecution=true", "history.transferProcessorMaxPollRPS=1000"};
  }

  /// Each of `settings` is `KEY=VALUE`, of the server's dynamic configuration.
  explicit LocalTemporal(std::int64_t inactivity_ms, std::vector<std::string> settings = tuned())
      : inactivity_ms_(inactivity_ms), settings_(std::move(settings)) {
    settings_.emplace_back("frontend.enableServerVersionCheck=false");
    start();
  }

  [[nodiscard]] Connection connection() const override { return {"temporal", "http://" + address(), inactivity_ms_}; }
  [[nodiscard]] std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

  void kill() override { server_.reset(); }

  void start() override {
    const fs::path data = folder_.path() / "data";
    const bool is_new = fs::create_directory(data);
    std::vector<std::string> command{"temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1"};
    command.push_back("--port=" + std::to_string(port_));
    command.push_back("--http-port=" + std::to_string(http_port_));
    command.push_back("--db-filename=" + (data / "db.sqlite").string());
    command.emplace_back("--sqlite-pragma=journal_mode=WAL");  // one sync for each commit, rather than four
    for (const auto& setting : settings_) command.push_back("--dynamic-config-value=" + setting);
    server_.emplace(command, Variables{{"TEMPORAL_VERSION_CHECK_DISABLED", "1"}}, folder_.path() / "log");
    server_->await_start([&] { return request("GET", api()).ok(); }, is_new ? data : fs::path());
  }

  std::string record_of(const std::string& run) override {
    std::string record;
    for (const auto& execution : executions_of(run)) {
      record.insert(0, cli({"workflow", "show", "--detailed", "--workflow-id", run, "--run-id", execution}));
    }
    return record;
  }

  void cancel(const std::string& run) override { cli({"workflow", "cancel", "--workflow-id", run}); }
  void terminate(const std::string& run) override { cli({"workflow", "terminate", "--workflow-id", run}); }

  std::uint64_t held_bytes(const std::string& run) override {
    std::uint64_t bytes = 0;
    for (const auto& execution : executions_of(run)) {
      const pd::Json info = ask(run, "?execution.runId=" + execution).at("workflowExecutionInfo");
      bytes += std::stoull(info.at("historySizeBytes").get<std::string>());
    }
    return bytes;
  }

  std::uint64_t replayed_bytes(const pd::durable::Engine& adapter) override {
    return dynamic_cast<const pd::durable::Temporal&>(adapter).replayed_bytes();
  }

  /// What the `temporal` program prints, whether it succeeds or not.
  std::string cli(std::vector<std::string> arguments) const {  // NOLINT(*-use-nodiscard)
    const Scratch home;
    arguments.insert(arguments.begin(), "temporal");
    arguments.insert(arguments.end(), {"--address", address(), "--disable-config-env", "--disable-config-file"});
    Service program(arguments, {{"HOME", home.path()}}, home.path() / "output");
    program.wait();
    return program.output();
  }

  /// A page of the server's HTTP API about the workflow `run`.
  [[nodiscard]] pd::Json ask(const std::string& run, const std::string& rest = "") const {
    const auto response = request("GET", api() + "/workflows/" + run + rest);
    if (!response.ok()) throw std::runtime_error("Temporal refused a query: " + response.body);
    return pd::Json::parse(response.body);
  }

  /// The ids of the workflow's executions, from the newest back through each continue-as-new.
  [[nodiscard]] std::vector<std::string> executions_of(const std::string& run) const {
    std::vector<std::string> ids;
    std::string id = ask(run).at("workflowExecutionInfo").at("execution").at("runId");
    while (!id.empty()) {
      ids.push_back(id);
      const pd::Json first =
          ask(run, "/history?maximumPageSize=1&execution.runId=" + id).at("history").at("events").at(0);
      id = first.at("workflowExecutionStartedEventAttributes").value("continuedExecutionRunId", "");
    }
    return ids;
  }

 private:
  [[nodiscard]] std::string api() const { return local_url(http_port_) + "/api/v1/namespaces/default"; }

  Scratch folder_;
  std::int64_t inactivity_ms_;
  std::vector<std::string> settings_;
  std::uint16_t port_ = free_port();
  std::uint16_t http_port_ = free_port();
  std::optional<Service> server_;
};

}  // namespace fleet
