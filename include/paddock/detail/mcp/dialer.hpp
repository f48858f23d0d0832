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

/// Makes connections to one server, and finds out which transport and revision it has.
class Dialer {
 public:
  Dialer(McpStdio program, const McpOptions& options) : options_(options), program_(std::move(program)) {
    if (program_.command.empty() || program_.command[0].empty()) throw UserError("an MCP server's command is empty");
    program_.cwd = std::filesystem::absolute(program_.cwd.empty() ? "." : program_.cwd);
    for (const auto& [name, secret] : program_.secrets) {
      hide_token(*given_, secret.reveal());
      given_->hide_named(name, secret.reveal());
    }
    for (const auto& [name, value] : program_.env) given_->hide_variable(name, value);
    hide_credentials_in(program_.command, *given_);
  }

  Dialer(McpHttp address, const McpOptions& options) : options_(options) {
    for (const auto& [name, value] : link_.emplace(std::move(address), options).address().headers) {
      if (!names_credential(name)) continue;
      // What follows a scheme, such as "Bearer", is a secret by itself.
      const std::string_view text = ascii::trim(value.reveal());
      hide_token(*given_, secrets_.emplace_back(std::string(text.substr(text.rfind(' ') + 1))).reveal());
    }
    given_->hide_variable({}, link_->address().url);
  }

  [[nodiscard]] Authorizer* authorizer() { return link_ ? link_->authorizer() : nullptr; }

  /// `text` without the credentials that the server was given, even those too short for a run to mask.
  [[nodiscard]] std::string masked(std::string text) const {
    Masker masker;
    masker.add(given_);
    masker.add(live_masker());
    if (link_) hide_token(masker, link_->token().reveal());
    return masker(std::move(text));
  }

  /// Not for two threads at once.
  std::shared_ptr<Connection> connect(const std::stop_token& stop) {
    const Transport transport = !link_                                                ? Transport::stdio
                                : link_->address().transport == McpHttpTransport::sse ? Transport::legacy_sse
                                                                                      : Transport::streamable_http;
    const bool probes = !has_sessions(options_.revision) && transport != Transport::legacy_sse;
    auto connection = open(transport, stop);
    if (probes && !std::exchange(had_session_, false)) {
      if (connection->discover(stop)) return connection;
      if (!options_.revision.empty()) throw Fault(Kind::unsupported, {"does not speak ", options_.revision});
      if (connection->mailbox().closed()) connection = open(transport, stop);  // the question may have killed it
    }
    try {
      connection->initialize(stop);
    } catch (const Fault& fault) {
      // A stateless server may have been too slow to start for the first question, or be an upgrade of the last.
      if (probes && fault.kind == Kind::refused && fault.code != 0) {
        if (connection->mailbox().closed()) connection = open(transport, stop);
        if (connection->discover(stop)) return connection;
      }
      const bool no_post = fault.status == 400 || fault.status == 404 || fault.status == 405;
      if (!no_post || link_->address().transport != McpHttpTransport::automatic) throw;
      connection = open_older(fault, stop);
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
      if (transport == Transport::streamable_http) return std::make_unique<StreamableChannel>(*link_, limit, mailbox);
      return std::make_unique<LegacySseChannel>(*link_, options_, mailbox, stop);
    });
  }

  /// If the server has no such transport either, the newer one's refusal says more.
  std::shared_ptr<Connection> open_older(const Fault& newer, const std::stop_token& stop) try {
    return open(Transport::legacy_sse, stop);
  } catch (const Fault& fault) {
    throw Fault(fault.kind == Kind::refused ? newer : fault);
  }

  const McpOptions& options_;
  McpStdio program_;
  std::optional<Link> link_;
  std::vector<Secret> secrets_;  // so that whatever quotes the server masks them too
  std::shared_ptr<Masker> given_ = std::make_shared<Masker>();
  bool had_session_ = false;
};

}  // namespace paddock::detail::mcp
