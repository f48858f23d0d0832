#pragma once

#include <openssl/pem.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/durable/restate.hpp>

#include "local_engine.hpp"

namespace fleet {

inline std::shared_ptr<pd::durable::Engine> connect_to_restate(const Connection& connection) {
  pd::durable::RestateOptions options{.admin = connection.admin,
                                      .inactivity_timeout = pd::Duration(connection.inactivity_ms)};
  if (!connection.server.empty()) options.ingress = connection.server;
  if (!connection.identity_key.empty()) options.identity_keys = {connection.identity_key};
  if (connection.port != 0) options.port = connection.port;
  return std::make_shared<pd::durable::Restate>(std::move(options));
}

/// `restate-server`, from the PATH or from its npm package under PADDOCK_NODE_MODULES. It signs its requests.
class LocalRestate final : public LocalEngine {
 public:
  explicit LocalRestate(std::int64_t inactivity_ms) : inactivity_ms_(inactivity_ms) {
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                                                  EVP_PKEY_free);
    const std::unique_ptr<BIO, decltype(&BIO_free)> file(BIO_new_file(key_file().c_str(), "w"), BIO_free);
    if (!key || !file || PEM_write_bio_PrivateKey(file.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1 ||
        BIO_flush(file.get()) != 1) {
      throw std::runtime_error("cannot make a key for Restate");
    }
    start();
  }

  [[nodiscard]] Connection connection() const override {
    return {"restate", local_url(ingress_), inactivity_ms_, local_url(admin_), public_key_, workers_};
  }

  void kill() override { server_.reset(); }

  void start() override {
    const fs::path data = folder_.path() / "data";
    const bool is_new = fs::create_directory(data);
    const Variables variables{{"RESTATE_DISABLE_TELEMETRY", "true"},
                              {"DO_NOT_TRACK", "1"},
                              {"RESTATE_ROCKSDB_TOTAL_MEMORY_SIZE", "256MiB"},
                              {"RESTATE_REQUEST_IDENTITY_PRIVATE_KEY_PEM_FILE", key_file()},
                              {"RESTATE_BIND_PORT", std::to_string(node_)},
                              {"RESTATE_ADMIN__BIND_PORT", std::to_string(admin_)},
                              {"RESTATE_INGRESS__BIND_PORT", std::to_string(ingress_)}};
    server_.emplace(std::vector<std::string>{program(), "--no-logo", "--base-dir", data, "--node-name", "local",
                                             "--listen-mode", "tcp", "--bind-ip", "127.0.0.1", "--advertised-host",
                                             "127.0.0.1", "--default-num-partitions", "1"},
                    variables, folder_.path() / "log");
    const auto ready = [&] {
      const std::string log = server_->output();
      const std::size_t key = log.find("publickeyv1_");
      if (key == std::string::npos) return false;
      public_key_ = log.substr(key, log.find_first_of("\"\n \x1b", key) - key);
      return request("GET", local_url(admin_) + "/health").ok() &&
             request("GET", local_url(ingress_) + "/restate/health").ok();
    };
    server_->await_start(ready, is_new ? data : fs::path());
  }

  std::string record_of(const std::string& run) override {
    std::string record = query("select * from sys_invocation where target_service_key = '" + run + "'").dump();
    for (const pd::Json& entry : journal_of(run, "name, entry_type, encode(raw, 'hex') as raw")) {
      const std::string raw = pd::detail::from_hex(entry.value("raw", "")).value_or("");
      record.append("\n").append(entry.dump()).append(raw);
    }
    return record;
  }

  void cancel(const std::string& run) override { act(run, "cancel"); }
  void terminate(const std::string& run) override { act(run, "kill"); }

  std::uint64_t held_bytes(const std::string& run) override {
    return journal_of(run, "sum(raw_length) as bytes").at(0).at("bytes");
  }

  std::uint64_t replayed_bytes(const pd::durable::Engine& adapter) override {
    return dynamic_cast<const pd::durable::Restate&>(adapter).replayed_bytes();
  }

 private:
  static std::string program() {
    const char* modules = std::getenv("PADDOCK_NODE_MODULES");
    if (modules == nullptr) return "restate-server";
    const fs::path packaged = fs::path(modules) / "@restatedev/restate-server-linux-x64/bin/restate-server";
    return fs::exists(packaged) ? packaged.string() : "restate-server";
  }

  [[nodiscard]] fs::path key_file() const { return folder_.path() / "identity.pem"; }

  [[nodiscard]] pd::Json query(const std::string& sql) const {
    const auto response = request("POST", local_url(admin_) + "/query", pd::Json{{"query", sql}}.dump());
    if (!response.ok()) throw std::runtime_error("Restate refused a query: " + response.body);
    return pd::Json::parse(response.body).at("rows");
  }

  [[nodiscard]] pd::Json journal_of(const std::string& run, const std::string& columns) const {
    return query("select " + columns + " from sys_journal where id in " +
                 "(select id from sys_invocation_status where target_service_key = '" + run + "')");
  }

  void act(const std::string& run, const std::string& action) const {
    const std::string id = query("select id from sys_invocation where target_handler_name = 'run' and " +
                                 ("target_service_key = '" + run + "'"))
                               .at(0)
                               .at("id");
    const auto response = request("PATCH", local_url(admin_) + "/invocations/" + id + "/" + action);
    if (!response.ok()) throw std::runtime_error("Restate refused to " + action + ": " + response.body);
  }

  Scratch folder_;
  std::int64_t inactivity_ms_;
  std::uint16_t node_ = free_port();
  std::uint16_t admin_ = free_port();
  std::uint16_t ingress_ = free_port();
  std::uint16_t workers_ = free_port();
  std::string public_key_;
  std::optional<Service> server_;
};

}  // namespace fleet
