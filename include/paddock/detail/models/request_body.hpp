#pragma once

// The parts of writing a request that the wire formats share.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/quirks.hpp>
#include <paddock/detail/models/transcript.hpp>

namespace paddock::detail {

inline std::string schema_instruction(std::string_view schema) {
  return concat({"Give your final answer as JSON that fits this schema, with nothing around it:\n", schema});
}

/// A request, with the model that it goes to and the quirks of the server.
struct WireRequest {
  const ModelRequest& request;
  std::string_view model;
  Quirks quirks;

  /// Whether the reply is asked for as a stream, which it may be though nobody wants its deltas.
  [[nodiscard]] bool streams() const {
    constexpr std::int64_t tokens_in_ten_minutes = 21'333;  // at the slowest rate that Anthropic's SDK allows for
    const auto& limit = request.settings.max_output_tokens;
    const bool may_be_long = quirks.streams_long_replies && (!limit || *limit > tokens_in_ten_minutes);
    return request.stream || ((quirks.needs_stream || may_be_long) && !quirks.refuses_stream);
  }

  [[nodiscard]] ToolChoice::Mode choice() const {
    return request.settings.tool_choice ? request.settings.tool_choice->mode : ToolChoice::Mode::automatic;
  }

  /// Whether the output schema waits for a second request. A stored conversation would take the input twice.
  [[nodiscard]] bool defers_schema() const {
    // What a hosted tool finds comes in the same reply as the answer, and would be lost with the draft.
    const auto hosted = [](const ToolDefinition* tool) { return std::holds_alternative<HostedInput>(tool->input); };
    return quirks.schema_disables_tools && !request.output_schema.empty() && !request.tools.empty() &&
           choice() != ToolChoice::Mode::none && request.conversation_id.empty() &&
           std::ranges::none_of(request.tools, hosted);
  }

  [[nodiscard]] bool sends_schema() const { return !request.output_schema.empty() && !defers_schema(); }

  /// A server that ignores the schema, or only constrains tokens by it, does not show it to the model.
  [[nodiscard]] std::string instructions() const {
    if (request.output_schema.empty() ||
        !(quirks.ignores_schema || quirks.schema_disables_tools || quirks.no_json_schema)) {
      return std::string(request.instructions);
    }
    return concat(
        {request.instructions, request.instructions.empty() ? "" : "\n\n", schema_instruction(request.output_schema)});
  }

  /// A server that cannot be told which tool to call, or to call none, is offered only what it may call.
  [[nodiscard]] bool offers(const ToolDefinition& tool) const {
    if (choice() == ToolChoice::Mode::none) return !quirks.no_tool_choice;
    return choice() != ToolChoice::Mode::named || !quirks.no_named_tool_choice ||
           tool.name == request.settings.tool_choice->name;
  }
};

/// A request's JSON, in pieces, so that the history is sent without being copied.
class RequestBody {
 public:
  explicit RequestBody(const ModelSettings& settings) : settings_(&settings) {
    constexpr std::size_t usual_bytes = 1024;
    head_.reserve(usual_bytes);
    head_ += '{';
  }

  /// Adds a field whose value is JSON text, unless that is empty or the settings replace the field.
  void add_json(std::string_view key, std::string_view json) {
    if (!json.empty() && begin_field(key)) head_ += json;
  }
  void add_text(std::string_view key, std::string_view text) {
    if (!text.empty() && begin_field(key)) append_quoted(head_, text);
  }
  template <class T>
  void add(std::string_view key, const std::optional<T>& value) {
    if (value) add_json(key, dump_json(*value));
  }

  /// Ends the body with the settings' own fields, then the list `key`: the element `first`, if any, and `history`.
  void finish(std::string_view key, std::string_view first, std::string_view history) {
    for (const auto& [name, value] : settings_->extra_body) write_key(name).append(dump_json(value));
    if (!begin_field(key)) return;
    head_.append("[").append(first).append(first.empty() || history.empty() ? "" : ",");
    history_ = history;
    tail_ = "]}";
  }
  void finish(std::string_view key, std::string_view first, std::unique_ptr<Transcript> transcript) {
    transcript_ = std::move(transcript);
    finish(key, first, transcript_->text());
  }

  /// After `finish`, replaces the text that closes the list and the body, so that the list can have a last element.
  void close_with(std::string_view literal) {
    if (tail_ != "}") tail_ = literal;
  }

  /// After `finish`, the part of the history that follows the last insertion.
  [[nodiscard]] std::string_view history() const { return history_; }

  /// Sends `literal` before `rest`, which is the end of `history()`.
  void insert_before(std::string_view rest, std::string_view literal) {
    spliced_.insert(spliced_.end(), {history_.substr(0, history_.size() - rest.size()), literal});
    history_ = rest;
  }

  /// The transcript that `finish` was given, or null.
  [[nodiscard]] const Transcript* transcript() const { return transcript_.get(); }

  [[nodiscard]] std::vector<std::string_view> pieces() const {
    std::vector<std::string_view> all{head_, history_, tail_};
    all.insert(all.begin() + 1, spliced_.begin(), spliced_.end());
    return all;
  }

 private:
  std::string& write_key(std::string_view key) {
    append_quoted(head_.append(head_.size() > 1 ? "," : ""), key);
    return head_ += ':';
  }

  bool begin_field(std::string_view key) {
    if (!settings_->extra_body.empty() && settings_->extra_body.contains(std::string(key))) return false;
    write_key(key);
    return true;
  }

  const ModelSettings* settings_;
  std::string head_;
  std::unique_ptr<Transcript> transcript_;
  std::vector<std::string_view> spliced_;  // These come between `head_` and `history_`.
  std::string_view history_;
  std::string_view tail_ = "}";
};

inline std::string json_string(std::string_view text) {
  std::string json;
  append_quoted(json, text);
  return json;
}

/// `list` between brackets, or nothing if it is empty.
inline std::string enclosed(std::string_view open, std::string_view list, std::string_view close) {
  return list.empty() ? std::string() : concat({open, list, close});
}

inline std::string_view wire_name(ReasoningEffort effort) {
  return std::array{"none", "minimal", "low", "medium", "high", "xhigh", "max"}.at(static_cast<std::size_t>(effort));
}

inline std::string_view wire_name(ReasoningSummary summary) {
  return std::array{"auto", "concise", "detailed"}.at(static_cast<std::size_t>(summary));
}

inline std::string_view wire_name(Verbosity verbosity) {
  return std::array{"low", "medium", "high"}.at(static_cast<std::size_t>(verbosity));
}

inline void append_name_and_description(std::string& out, const ToolDefinition& tool) {
  append_quoted(out.append(R"("name":)"), tool.name);
  append_quoted(out.append(R"(,"description":)"), tool.description);
}

/// The parameters of a tool of free text, where it has to be a function of one string.
inline std::string parameters_of(const TextInput& input) {
  const std::string name = json_string(input.parameter);
  return concat({R"({"type":"object","properties":{)", name, R"(:{"type":"string"}},"required":[)", name,
                 R"(],"additionalProperties":false})"});
}

/// The members that declare a function.
inline void append_function_members(std::string& out, const ToolDefinition& tool, const Quirks& quirks = {}) {
  append_name_and_description(out, tool);
  out += R"(,"parameters":)";
  const auto* function = std::get_if<FunctionInput>(&tool.input);
  if (function == nullptr) {
    out += parameters_of(std::get<TextInput>(tool.input));
  } else if (function->schema.empty()) {
    out += R"({"type":"object","properties":{},"required":[],"additionalProperties":false})";
  } else {
    out += function->schema;
  }
  if (quirks.no_strict) return;
  out += function == nullptr || function->strict ? R"(,"strict":true)" : R"(,"strict":false)";
}

inline std::string output_schema_members(const WireRequest& wire) {
  return concat({R"("name":"final_output",)", wire.quirks.no_strict ? "" : R"("strict":true,)", R"("schema":)",
                 wire.request.output_schema});
}

inline constexpr std::string_view json_object_format = R"({"type":"json_object"})";

inline void add_response_format(RequestBody& body, const WireRequest& wire) {
  if (wire.quirks.no_json_schema) return body.add_json("response_format", json_object_format);
  body.add_json("response_format",
                concat({R"({"type":"json_schema","json_schema":{)", output_schema_members(wire), "}}"}));
}

/// How a format declares a tool, and how it names the one that must be called.
struct ToolSyntax {
  void (*declare)(std::string& out, const ToolDefinition& tool, const Quirks& quirks);
  Json (*choose)(const ToolDefinition& tool, const Quirks& quirks);
  /// Declares the deferred tools and the server's search. Without it, they are declared like the others.
  void (*declare_deferred)(std::string& list, const WireRequest& wire) = nullptr;
};

inline void add_tool_choice(RequestBody& body, const WireRequest& wire, const ToolSyntax& syntax) {
  const auto& choice = wire.request.settings.tool_choice;
  if (!choice || wire.quirks.no_tool_choice) return;
  if (choice->mode == ToolChoice::Mode::named && !wire.quirks.no_named_tool_choice) {
    const ToolDefinition& tool = *find_tool_definition(wire.request, choice->name);
    body.add_json("tool_choice", dump_json(syntax.choose(tool, wire.quirks)));
  } else {
    constexpr std::array<std::string_view, 4> names{"auto", "none", "required", "required"};
    body.add_text("tool_choice", names.at(static_cast<std::size_t>(choice->mode)));
  }
}

inline void check_named_tool_is_offered(const WireRequest& wire) {
  const auto& choice = wire.request.settings.tool_choice;
  if (wire.choice() == ToolChoice::Mode::named && find_tool_definition(wire.request, choice->name) == nullptr) {
    throw UserError(concat({"tool_choice names '", choice->name, "', which is not on offer"}));
  }
}

inline void add_tools(RequestBody& body, const WireRequest& wire, const ToolSyntax& syntax) {
  const ModelRequest& request = wire.request;
  if (request.tools.empty()) return;  // Servers refuse the other fields without tools.
  check_named_tool_is_offered(wire);
  const bool defers = syntax.declare_deferred != nullptr && wire.quirks.searches_tools() &&
                      std::ranges::any_of(request.tools, &ToolDefinition::deferred);
  std::string list;
  for (const ToolDefinition* tool : request.tools) {
    if (defers && tool->deferred) continue;
    if (wire.quirks.no_hosted_tools && std::holds_alternative<HostedInput>(tool->input)) {
      throw UserError(concat({"the hosted tool '", tool->name, "' needs a Responses server that runs such tools"}));
    }
    if (wire.offers(*tool)) syntax.declare(next_element(list), *tool, wire.quirks);
  }
  if (defers) syntax.declare_deferred(list, wire);
  if (list.empty()) return;
  body.add_json("tools", enclosed("[", list, "]"));
  body.add("parallel_tool_calls", request.settings.parallel_tool_calls);
  add_tool_choice(body, wire, syntax);
}

inline void refuse_stored_state(const ModelRequest& request) {
  const auto refuse = [](std::string_view what) {
    throw UserError(concat({what, " needs a Responses server that stores state, and this one stores none"}));
  };
  if (!request.previous_response_id.empty()) refuse("previous_response_id");
  if (!request.conversation_id.empty()) refuse("conversation_id");
  if (request.prompt != nullptr) refuse("a stored prompt");
}

/// A body with the fields that both of OpenAI's formats have.
inline RequestBody begin_request(const WireRequest& wire, const ToolSyntax& syntax) {
  const ModelRequest& request = wire.request;
  if (wire.quirks.no_stored_state) refuse_stored_state(request);
  const ModelSettings& settings = request.settings;
  RequestBody body(settings);
  body.add_text("model", wire.model);
  if (wire.streams()) body.add_json("stream", "true");
  body.add("temperature", settings.temperature);
  body.add("top_p", settings.top_p);
  if (settings.prompt_cache_key && !wire.quirks.no_cache_key)
    body.add_text("prompt_cache_key", *settings.prompt_cache_key);
  if (!settings.metadata.empty()) body.add_json("metadata", dump_json(settings.metadata));
  add_tools(body, wire, syntax);
  return body;
}

}  // namespace paddock::detail
