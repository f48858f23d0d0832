#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/json.hpp>

// The data that MCP servers send. paddock does not verify any of it.

namespace paddock {

struct McpServerInfo {
  std::string name{};
  std::string version{};
  std::string revision{};  ///< The protocol revision that was agreed.
  std::string instructions{};
};

/// What a server claims about a tool. The defaults are those of the protocol.
struct McpToolHints {
  bool read_only = false;
  bool destructive = true;
  bool idempotent = false;
  bool open_world = true;
};

struct McpTool {
  std::string name{};
  std::string title{};
  std::string description{};
  Json input_schema{};
  Json output_schema{};  ///< Null if it has none.
  McpToolHints hints{};
};

struct McpResource {
  std::string uri{};  ///< For a template, an RFC 6570 pattern.
  std::string name{};
  std::string title{};
  std::string description{};
  std::string media_type{};
};

struct McpResourceContents {
  std::string uri{};
  std::string media_type{};
  std::string bytes{};
  bool binary = false;  ///< If false, `bytes` is text.
};

struct McpText {
  std::string text{};
};

/// An image or audio.
struct McpMedia {
  std::string media_type{};
  std::string bytes{};
};

/// One block of content. An McpResource is a link to a resource.
using McpContent = std::variant<McpText, McpMedia, McpResource, McpResourceContents>;

struct McpToolResult {
  std::vector<McpContent> content{};
  std::optional<Json> structured{};
  bool is_error = false;
};

struct McpPromptArgument {
  std::string name{};
  std::string description{};
  bool required = false;
};

struct McpPrompt {
  std::string name{};
  std::string title{};
  std::string description{};
  std::vector<McpPromptArgument> arguments{};
};

struct McpPromptMessage {
  Role role = Role::user;  ///< The user or the assistant.
  McpContent content{};
};

struct McpPromptResult {
  std::string description{};
  std::vector<McpPromptMessage> messages{};
};

struct McpProgress {
  double done = 0;
  std::optional<double> total{};
  std::string message{};
};

/// A server asks the user to fill in a form.
struct McpForm {
  std::string message{};
  Json schema{};  ///< The JSON Schema of a flat object.
};

/// A server asks the user to do something on a web page.
struct McpVisit {
  std::string message{};
  std::string url{};  ///< Always http or https.
};

enum class McpAction : std::uint8_t { accept, decline, cancel };

struct McpFormAnswer {
  McpAction action = McpAction::decline;
  Json values{};  ///< An object. A field that it leaves out gets the schema's default, if there is one.
};

}  // namespace paddock
