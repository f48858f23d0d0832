#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/models/replay/cursor.hpp>
#include <paddock/detail/models/replay/normalizer.hpp>
#include <paddock/detail/models/replay/request_parts.hpp>
#include <paddock/detail/models/replay/substitutions.hpp>
#include <paddock/detail/models/replay/tolerance.hpp>
#include <paddock/models/replay_options.hpp>

namespace paddock::detail::replay {

/// One text of a part, such as a tool's description.
struct Field {
  std::string name{};
  NormalText normal{};
  /// The same with recorded values in place of the present ones, since a run may repeat a value where no rule would
  /// recognise it. Empty if that changes nothing.
  std::string as_recorded{};
};

/// A part in the form that is compared.
struct ComparablePart {
  Part::Kind kind = Part::Kind::item;
  std::string label{};  ///< Names the part in a message.
  std::vector<Field> fields{};
  Digest exact{};   ///< Of the fields as they are.
  Digest normal{};  ///< Of the normalized fields.
};

inline bool fields_match(const Field& recorded, const Field& actual) {
  return recorded.name == actual.name &&
         (texts_match(recorded.normal.text, actual.normal.text) ||
          (!actual.as_recorded.empty() && texts_match(recorded.normal.text, actual.as_recorded)));
}

/// Prepares parts for comparison, and compares them.
class Comparer {
 public:
  /// `recorded` tells which calls run git, whose results have commit hashes in them.
  Comparer(const ReplayOptions& options, std::span<const Part> recorded) : normalize_(options) {
    for (const Part& part : recorded) {
      if (mentions_git(string_member(part.content, "arguments"))) {
        git_calls_.emplace(string_member(part.content, "call_id"));
      }
    }
  }

  /// `to_recorded` gives the recorded value for each present one.
  [[nodiscard]] ComparablePart prepare(const Part& part, const Substitutions& to_recorded = {}) const {
    const auto [label, texts] =
        part.kind == Part::Kind::item ? describe(Item::from_json(part.content)) : describe(part);
    ComparablePart prepared{part.kind, label};
    Sha256 exact;
    Sha256 normal;
    for (const auto& [name, text, source] : texts) {
      Field field{name, normalize_(text, source)};
      if (const std::string other = to_recorded(text); other != text)
        field.as_recorded = normalize_(other, source).text;
      exact.update(concat({name, " ", std::to_string(text.size()), " ", text}));
      normal.update(concat({name, " ", std::to_string(field.normal.text.size()), " ", field.normal.text}));
      prepared.fields.push_back(std::move(field));
    }
    prepared.exact = exact.finish();
    prepared.normal = normal.finish();
    return prepared;
  }

  [[nodiscard]] bool matches(const ComparablePart& recorded, const ComparablePart& actual) {
    if (recorded.kind != actual.kind) return false;
    if (recorded.normal.view() == actual.normal.view()) return true;
    if (tolerated_.contains({recorded.exact, actual.exact})) return true;
    // A call's id comes last, and tells two parts apart sooner than their long texts do.
    if (!std::equal(recorded.fields.rbegin(), recorded.fields.rend(), actual.fields.rbegin(), actual.fields.rend(),
                    fields_match)) {
      return false;
    }
    tolerated_.emplace(recorded.exact, actual.exact);
    return true;
  }

 private:
  struct Text {
    std::string name{};
    std::string text{};
    TextSource source = TextSource::author;
  };

  struct Description {
    std::string label{};
    std::vector<Text> texts{};
  };

  static bool mentions_git(std::string_view text) {
    for (std::size_t at = 0; (at = text.find("git ", at)) != std::string_view::npos; ++at) {
      if (Cursor{text, at}.at_path_start()) return true;
    }
    return false;
  }

  static TextSource output_source(std::string_view text) {
    return mentions_git(text) ? TextSource::git : TextSource::program;
  }

  /// Adds each value in `json`, under its path.
  static void add_leaves(const Json& json, const std::string& path, std::vector<Text>& texts) {
    if (!json.is_structured() || (json.empty() && !path.empty())) {
      texts.push_back({path, json.is_string() ? json.get<std::string>() : dump_json(json)});
      return;
    }
    constexpr std::size_t most_path_bytes = 256;  // each value has a copy
    for (const auto& entry : json.items()) {
      add_leaves(entry.value(), concat({utf8_tail(path, most_path_bytes), path.empty() ? "" : ".", entry.key()}),
                 texts);
    }
  }

  static Description describe(const Part& part) {
    Description description{concat({"the ", part.kind_name()})};
    std::ranges::replace(description.label, '_', ' ');
    Json content = part.content;
    if (part.kind == Part::Kind::tool && content.contains("name")) {
      description.label += concat({" '", string_member(content, "name"), "'"});
      description.texts.push_back({"name", std::string(string_member(content, "name"))});
      content.erase("name");
    }
    add_leaves(content, "", description.texts);
    return description;
  }

  static std::string describe(std::span<const Attachment> attachments) {
    std::string text;
    for (const Attachment& each : attachments) text += concat({each.filename, " ", each.url, each.file_id, "\n"});
    return text;
  }

  /// Server ids, signatures and citations are not compared, since they come from the recording itself.
  [[nodiscard]] Description describe(const Item& item) const {
    if (const auto* message = item.as<Message>()) {
      // Compaction and memory show a model the output of tools in a user's message.
      const bool is_output = message->role == Role::assistant || message->text.starts_with("<task>\n") ||
                             message->text.starts_with("<record>\n") || message->text.starts_with("<memory_md>\n");
      return {concat({"a message from the ", role_name(message->role)}),
              {{"role", std::string(role_name(message->role))},
               {"text", message->text, is_output ? output_source(message->text) : TextSource::author},
               {"refusal", message->refusal},
               {"attachments", describe(message->attachments)}}};
    }
    if (const auto* call = item.as<ToolCall>()) {
      return {concat({"a call of '", call->name, "'"}),
              {{"tool", call->name}, {"arguments", call->arguments, output_source(call->arguments)}, {"id", call->id}}};
    }
    if (const auto* result = item.as<ToolResult>()) {
      return {concat({"the result of the call '", result->call_id, "'"}),
              {{"output", result->text, git_calls_.contains(result->call_id) ? TextSource::git : TextSource::program},
               {"attachments", describe(result->attachments)},
               {"approved", result->approved ? "true" : "false"},
               {"call_id", result->call_id}}};
    }
    if (const auto* reasoning = item.as<Reasoning>()) {
      return {"the model's reasoning", {{"reasoning", reasoning->text, output_source(reasoning->text)}}};
    }
    Description description{concat({"an item of type '", item.as<Opaque>()->type, "'"})};
    add_leaves(parse_json(item.json()), "", description.texts);
    return description;
  }

  Normalizer normalize_;
  std::set<std::string, std::less<>> git_calls_;
  std::set<std::pair<Digest, Digest>> tolerated_;  // so that each long text is compared once
};

}  // namespace paddock::detail::replay
