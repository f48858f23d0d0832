#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/mcp/connection.hpp>
#include <paddock/detail/mcp/legacy_sse.hpp>
#include <paddock/detail/mcp/stdio.hpp>
#include <paddock/detail/mcp/streamable.hpp>
#include <paddock/mcp/command_credentials.hpp>

namespace paddock::detail::mcp {

/// Opens connections to one server, and detects its transport and protocol revision.
class Connector {
 public:
  Connector(McpStdio program, const McpOptions& options) : options_(options), program_(std::move(program)) {
    if (program_.command.empty() || program_.command[0].empty()) throw UserError("an MCP server's command is empty");
    program_.cwd = std::filesystem::absolute(program_.cwd.empty() ? "." : program_.cwd);
    for (const auto& [name, secret] : program_.secrets) {
      hide_token(*masker_, secret.reveal());
      masker_->hide_named(name, secret.reveal());
    }
    for (const auto& [name, value] : program_.env) masker_->hide_variable(name, value);
    hide_credentials_in(program_.command, *masker_);
  }

  Connector(McpHttp address, const McpOptions& options) : options_(options) {
    for (const auto& [name, value] : http_.emplace(std::move(address), options).address().headers) {
      if (!names_credential(name)) continue;
      // The part after a scheme such as "Bearer" must be masked when it appears alone, too.
      const std::string_view text = ascii::trim(value.reveal());
      hide_token(*masker_, secrets_.emplace_back(std::string(text.substr(text.rfind(' ') + 1))).reveal());
    }
    masker_->hide_variable({}, http_->address().url);
  }

  [[nodiscard]] Authorizer* authorizer() { return http_ ? http_->authorizer() : nullptr; }

  /// Masks the credentials that the server was given, including those that are too short for a run to mask.
  [[nodiscard]] std::string masked(std::string text) const {
    Masker masker;
    masker.add(masker_);
    masker.add(live_masker());
    if (http_) hide_token(masker, http_->token().reveal());
    return masker(std::move(text));
  }

  /// This function is not thread-safe.
  std::shared_ptr<Connection> connect(const std::stop_token& stop) {
    const Transport transport = !http_                                                ? Transport::stdio
                                : http_->address().transport == McpHttpTransport::sse ? Transport::legacy_sse
                                                                                      : Transport::streamable_http;
    const bool probes = !has_sessions(options_.revision) && transport != Transport::legacy_sse;
    auto connection = open(transport, stop);
    if (probes && !std::exchange(had_session_, false)) {
      if (connection->discover(stop)) return connection;
      if (!options_.revision.empty()) throw RequestError(Kind::unsupported, {"does not speak ", options_.revision});
      // The probe may have crashed the server.
      if (connection->mailbox().closed()) connection = open(transport, stop);
    }
    try {
      connection->initialize(stop);
    } catch (const RequestError& failure) {
      // A stateless server may have started too slowly to answer the probe, or may have replaced an older server.
      if (probes && failure.kind == Kind::refused && failure.code != 0) {
        if (connection->mailbox().closed()) connection = open(transport, stop);
        if (connection->discover(stop)) return connection;
      }
      const bool no_post = failure.status == 400 || failure.status == 404 || failure.status == 405;
      if (!no_post || http_->address().transport != McpHttpTransport::automatic) throw;
      connection = open_legacy(failure, stop);
      connection->initialize(stop);
    }
    had_session_ = true;
    return connection;
  }

 private:
  static void hide_token(Masker& masker, std::string_view value) {
    constexpr std::size_t shortest = 6;
    if (value = ascii::trim(value); value.size() >= shortest) masker.hide(value);
  }

  std::shared_ptr<Connection> open(Transport transport, const std::stop_token& stop) {
    return std::make_shared<Connection>(options_, [&](Mailbox& mailbox) -> std::unique_ptr<Channel> {
      const std::size_t limit = options_.max_message_bytes;
      if (transport == Transport::stdio) return std::make_unique<StdioChannel>(program_, limit, mailbox);
      if (transport == Transport::streamable_http) return std::make_unique<StreamableChannel>(*http_, limit, mailbox);
      return std::make_unique<LegacySseChannel>(*http_, options_, mailbox, stop);
    });
  }

  /// Falls back to HTTP+SSE. If the server refuses that too, it throws `newer`, which is more informative.
  std::shared_ptr<Connection> open_legacy(const RequestError& newer, const std::stop_token& stop) try {
    return open(Transport::legacy_sse, stop);
  } catch (const RequestError& failure) {
    throw RequestError(failure.kind == Kind::refused ? newer : failure);
  }

  const McpOptions& options_;
  McpStdio program_;
  std::optional<HttpEndpoint> http_;
  std::vector<Secret> secrets_;  // While these live, every quotation of the server masks them.
  std::shared_ptr<Masker> masker_ = std::make_shared<Masker>();
  bool had_session_ = false;
};

}  // namespace paddock::detail::mcp
