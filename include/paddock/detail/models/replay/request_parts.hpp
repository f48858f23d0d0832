#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/history.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/models/replay/cursor.hpp>
#include <paddock/detail/models/replay/json_layout.hpp>
#include <paddock/detail/models/replay/noise.hpp>
#include <paddock/detail/models/replay/outcome.hpp>
#include <paddock/detail/models/replay/scrubber.hpp>

// A request as a list of parts: its settings, its instructions, each tool, each item and so on.
namespace paddock::detail::replay {

/// One part, as a recording holds it.
struct Part {
  enum class Kind : std::uint8_t { settings, instructions, tool, output_schema, prompt, item, previous_response_id };
  static constexpr std::array<std::string_view, 7> kind_names{
      "settings", "instructions", "tool", "output_schema", "prompt", "item", "previous_response_id"};

  Kind kind = Kind::item;
  Json content{};

  [[nodiscard]] std::string_view kind_name() const { return kind_names.at(static_cast<std::size_t>(kind)); }
};

/// The settings that shape an answer. Headers, extra fields, metadata and the cache key are never recorded.
struct ComparedSettings {
  std::optional<std::string> model{};
  std::optional<double> temperature{};
  std::optional<double> top_p{};
  std::optional<std::int64_t> max_output_tokens{};
  std::optional<ReasoningEffort> reasoning_effort{};
  std::optional<ReasoningSummary> reasoning_summary{};
  std::optional<Verbosity> verbosity{};
  std::optional<ToolChoice> tool_choice{};
  std::optional<bool> parallel_tool_calls{};
  std::optional<std::int64_t> compact_threshold{};
  bool has_conversation_id = false;  ///< The id itself is new in each run.
};

inline Json settings_to_json(const ModelRequest& request) {
  const ModelSettings& given = request.settings;
  return to_sparse_json(ComparedSettings{given.model, given.temperature, given.top_p, given.max_output_tokens,
                                         given.reasoning_effort, given.reasoning_summary, given.verbosity,
                                         given.tool_choice, given.parallel_tool_calls, given.compact_threshold,
                                         !request.conversation_id.empty()});
}

/// Text that is not JSON stays a string.
inline Json parsed_if_json(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const JsonError&) {
    return text;
  }
}

/// Leaves out the query, and each part of the path that may be a key.
inline std::string url_without_keys(std::string_view url) {
  constexpr std::size_t shortest_key = 20;
  return rewrite(url.substr(0, url.find('?')), [](Cursor& c) -> Replacement {
    if (c.before().ends_with('/') || !c.take("/") || c.peek() == '/') return std::nullopt;  // the host follows "//"
    if (!c.take_run([](char letter) { return letter != '/'; }, shortest_key, c.text.size())) return std::nullopt;
    return concat({"/", mask_mark});
  });
}

/// A hosted tool's declaration may hold credentials at any depth, such as those of an MCP server.
inline Json without_credentials(Json json) {
  if (!json.is_structured()) return json;
  if (json.is_object()) {
    json.erase("authorization");
    json.erase("headers");
  }
  for (const auto& entry : json.items()) {
    Json& value = entry.value();
    if (names_credential(entry.key())) {
      value = mask_mark;
    } else if (value.is_string() && entry.key().ends_with("url")) {
      value = url_without_keys(value.get_ref<const std::string&>());
    } else {
      value = without_credentials(std::move(value));
    }
  }
  return json;
}

inline Json tool_to_json(const ToolDefinition& tool) {
  Json json{{"name", tool.name}, {"description", tool.description}};
  if (tool.deferred) json["deferred"] = true;
  if (const auto* function = std::get_if<FunctionInput>(&tool.input)) {
    json["parameters"] = parsed_if_json(function->schema);
    if (!function->strict) json["strict"] = false;
  } else if (const auto* text = std::get_if<TextInput>(&tool.input)) {
    json["text"] = {{"parameter", text->parameter}, {"grammar", text->lark_grammar}};
  } else {
    json["hosted"] = without_credentials(parsed_if_json(std::get<HostedInput>(tool.input).declaration));
  }
  return json;
}

/// Tells tools apart more cheaply than their JSON does.
inline std::string tool_identity(const ToolDefinition& tool) {
  constexpr std::string_view gap{"\0", 1};
  const std::string start = concat({tool.deferred ? "deferred" : "tool", gap, tool.name, gap, tool.description, gap});
  if (const auto* function = std::get_if<FunctionInput>(&tool.input)) {
    return concat({start, function->strict ? "s" : "f", function->schema});
  }
  if (const auto* text = std::get_if<TextInput>(&tool.input)) {
    return concat({start, "t", text->parameter, gap, text->lark_grammar});
  }
  return concat({start, "h", std::get<HostedInput>(tool.input).declaration});
}

/// What the model wrote is kept whole, since it is replayed. Of an attachment that it was sent, the digest is enough.
inline Part item_part(const Item& item, const Scrubber& scrubber) {
  const bool is_output = is_model_output(item);
  return {Part::Kind::item, changed_item(item, [&](std::string_view key, const std::string& text) {
            if (is_output) return scrubber.hide(text);
            if ((key == "image_url" || key == "file_data") && text.starts_with("data:")) {
              return concat({utf8_head(text, text.find_first_of(";,")), ";sha256,", sha256(text).hex()});
            }
            return without_noise(scrubber.hide(text));
          })};
}

/// Splits requests into scrubbed parts, and remembers a `T` for each, so that a turn works only on what is new.
template <class T>
class PartCache {
 public:
  /// `make` turns a new Part into a `T`.
  template <class Make>
  std::vector<T> split(const ModelRequest& request, const Scrubber& scrubber, const Make& make) {
    // A hook may make the whole history anew for each request.
    constexpr std::size_t most_kept = 100'000;
    if (items_.size() > most_kept + request.input.size()) items_.clear();

    std::vector<T> parts;
    const auto add = [&](Part::Kind kind, std::string identity, const auto& make_content) {
      auto found = others_.find({kind, identity});
      if (found == others_.end()) {
        Part part{kind, make_content()};
        for_each_string(part.content, [&](auto, std::string& text) { text = without_noise(scrubber.hide(text)); });
        found = others_.emplace(std::pair(kind, std::move(identity)), make(std::move(part))).first;
      }
      parts.push_back(found->second);
    };
    const auto add_json = [&](Part::Kind kind, const Json& json) { add(kind, dump_json(json), [&] { return json; }); };
    const auto add_text = [&](Part::Kind kind, std::string_view text) {
      if (text.empty()) return;
      add(kind, std::string(text),
          [&] { return kind == Part::Kind::output_schema ? parsed_if_json(text) : Json(text); });
    };

    add_json(Part::Kind::settings, settings_to_json(request));
    add_text(Part::Kind::instructions, request.instructions);
    for (const ToolDefinition* tool : request.tools) {
      add(Part::Kind::tool, tool_identity(*tool), [&] { return tool_to_json(*tool); });
    }
    add_text(Part::Kind::output_schema, request.output_schema);
    if (const Prompt* prompt = request.prompt) {
      add_json(Part::Kind::prompt,
               {{"id", prompt->id}, {"version", prompt->version.value_or("")}, {"variables", prompt->variables}});
    }
    add_text(Part::Kind::previous_response_id, request.previous_response_id);
    for (const Item& item : request.input) {
      auto found = items_.find(&item.body());
      if (found == items_.end()) {
        found = items_.emplace(&item.body(), std::pair(item, make(item_part(item, scrubber)))).first;
      }
      parts.push_back(found->second.second);
    }
    return parts;
  }

 private:
  std::map<std::pair<Part::Kind, std::string>, T> others_;
  // Copies of an item share their body, and the copy kept here keeps that address in use.
  std::unordered_map<const Item::Body*, std::pair<Item, T>> items_;
};

}  // namespace paddock::detail::replay
