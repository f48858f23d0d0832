#pragma once

#include <paddock/core/item.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>

namespace paddock {
namespace detail {

inline constexpr std::array<std::string_view, 4> role_names{"user", "assistant", "system", "developer"};
inline constexpr std::string_view item_extra_key = "paddock_extra";
inline constexpr std::string_view item_citations_key = "paddock_citations";

PADDOCK_INLINE std::string_view role_name(Role role) { return role_names.at(static_cast<std::size_t>(role)); }

inline Json content_part(const Attachment& attachment) {
  const bool image = attachment.kind == Attachment::Kind::image;
  Json part = image ? Json{{"type", "input_image"}, {"detail", "auto"}} : Json{{"type", "input_file"}};
  const char* file_key = attachment.url.starts_with("data:") ? "file_data" : "file_url";
  if (!attachment.url.empty()) part[image ? "image_url" : file_key] = attachment.url;
  if (!attachment.file_id.empty()) part["file_id"] = attachment.file_id;
  if (!attachment.filename.empty()) part["filename"] = attachment.filename;
  return part;
}

inline void append_content(std::string& out, std::string_view text, const std::vector<Attachment>& attachments) {
  if (attachments.empty()) return append_quoted(out, text);
  Json parts = Json::array();
  if (!text.empty()) parts.push_back({{"type", "input_text"}, {"text", text}});
  for (const auto& attachment : attachments) parts.push_back(content_part(attachment));
  out += dump_json(parts);
}

inline void write_item(std::string& out, const Message& message) {
  out.append(R"({"type":"message","role":")").append(role_name(message.role)).append(R"(","content":)");
  if (message.refusal.empty()) {
    append_content(out, message.text, message.attachments);
  } else {
    // A refusal part is accepted only in a message with a server's id, so the words go back as text.
    append_quoted(out, message.refusal);
  }
  if (message.commentary) out += R"(,"phase":"commentary")";
}

inline void write_item(std::string& out, const ToolCall& call) {
  if (call.form == CallForm::approval) {
    const auto dot = call.name.find('.');
    append_quoted(out.append(R"({"type":"mcp_approval_request","id":)"), call.id);
    append_quoted(out.append(R"(,"server_label":)"), call.name.substr(0, dot));
    append_quoted(out.append(R"(,"name":)"), call.name.substr(dot + 1));
    return append_quoted(out.append(R"(,"arguments":)"), call.arguments);
  }
  const bool custom = call.form == CallForm::custom;
  out += custom ? R"({"type":"custom_tool_call","call_id":)" : R"({"type":"function_call","call_id":)";
  append_quoted(out, call.id);
  append_quoted(out.append(R"(,"name":)"), call.name);
  append_quoted(out.append(custom ? R"(,"input":)" : R"(,"arguments":)"), call.arguments);
}

inline void write_item(std::string& out, const ToolResult& result) {
  if (result.form == CallForm::approval) {
    append_quoted(out.append(R"({"type":"mcp_approval_response","approval_request_id":)"), result.call_id);
    out += result.approved ? R"(,"approve":true)" : R"(,"approve":false)";
    if (!result.approved) append_quoted(out.append(R"(,"reason":)"), result.text);
    return;
  }
  out += result.form == CallForm::custom ? R"({"type":"custom_tool_call_output","call_id":)"
                                         : R"({"type":"function_call_output","call_id":)";
  append_quoted(out, result.call_id);
  append_content(out.append(R"(,"output":)"), result.text, result.attachments);
}

inline void write_item(std::string& out, const Reasoning& reasoning) {
  append_quoted(out.append(R"({"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":)"),
                reasoning.text);
  out += "}]";
}

/// Writes the keys of an item that `write_item` could have made in the order that it has. An item is then the same
/// bytes after it was saved and loaded, as a prompt cache needs.
inline std::string dump_item(const Json& item) {
  constexpr auto keys =
      std::to_array<std::string_view>({"type", "role", "id", "call_id", "approval_request_id", "server_label", "name",
                                       "content", "input", "arguments", "output", "approve", "reason", "phase"});
  const auto known = std::ranges::count_if(keys, [&](std::string_view key) { return item.contains(key); });
  if (static_cast<std::size_t>(known) != item.size()) return dump_json(item);
  std::string text;
  for (const std::string_view key : keys) {
    const auto value = item.find(key);
    if (value != item.end()) text.append(text.empty() ? "{\"" : ",\"").append(key).append("\":") += dump_json(*value);
  }
  text += '}';
  return text;
}

inline std::string required_string(const Json& item, std::string_view key) {
  if (!member(item, key).is_string()) {
    throw JsonError(concat({"an item of type '", utf8_head(string_member(item, "type"), 64), "' has no '", key, "'"}));
  }
  return std::string(string_member(item, key));
}

PADDOCK_INLINE std::vector<Citation> with_annotations(std::vector<Citation> citations, const Json& annotations,
                                                      std::string_view part, std::size_t start) {
  if (!annotations.is_array() || annotations.empty()) return citations;
  const std::size_t first = citations.size();
  for (const Json& annotation : annotations) {
    const std::string_view type = string_member(annotation, "type");
    if (!type.ends_with("_citation") || citations.size() >= limits::citations_per_message) continue;
    // Chat Completions puts the fields under the type's name.
    const Json& fields = member(annotation, type).is_object() ? member(annotation, type) : annotation;
    const auto text = [&](std::string_view key) { return std::string(string_member(fields, key)); };
    const auto index = [&](std::string_view key) {
      const Json& given = fields.contains(key) ? member(fields, key) : member(fields, "index");
      return given.is_number_integer() && given > 0 ? given.get<std::size_t>() : 0;
    };
    citations.push_back({.begin = std::min(index("start_index"), index("end_index")),
                         .end = index("end_index"),
                         .url = text("url"),
                         .file_id = text("file_id"),
                         .title = text("title").empty() ? text("filename") : text("title"),
                         .quote = text("content")});
  }

  // One pass over the text turns all the offsets into bytes.
  std::vector<std::size_t*> offsets;
  for (std::size_t i = first; i < citations.size(); ++i) {
    offsets.insert(offsets.end(), {&citations[i].begin, &citations[i].end});
  }
  std::ranges::sort(offsets, {}, [](const std::size_t* offset) { return *offset; });
  std::size_t characters = 0;
  std::size_t bytes = 0;
  for (std::size_t* offset : offsets) {
    for (; characters < *offset && bytes < part.size(); ++characters) {
      ++bytes;
      while (bytes < part.size() && (static_cast<unsigned char>(part[bytes]) & 0xC0U) == 0x80U) ++bytes;
    }
    *offset = start + bytes;
  }
  return citations;
}

/// Reads content that is a string or a list of parts.
inline Message read_content(const Json& content) {
  Message message;
  if (content.is_string()) message.text = content.get<std::string>();
  if (!content.is_array()) return message;
  for (const Json& part : content) {
    const auto type = string_member(part, "type");
    const auto field = [&](std::string_view key) { return std::string(string_member(part, key)); };
    if (type == "input_image" || type == "input_file") {
      message.attachments.push_back({.kind = type == "input_image" ? Attachment::Kind::image : Attachment::Kind::file,
                                     .url = field("image_url") + field("file_data") + field("file_url"),
                                     .file_id = field("file_id"),
                                     .filename = field("filename")});
    }
    const std::string_view text = string_member(part, "text");
    message.citations =
        with_annotations(std::move(message.citations), member(part, "annotations"), text, message.text.size());
    message.text += text;
    message.refusal += string_member(part, "refusal");
  }
  return message;
}

inline Message read_message(const Json& item) {
  Message message = read_content(member(item, "content"));
  message.commentary = string_member(item, "phase") == "commentary";
  const std::string role = required_string(item, "role");
  const auto found = std::ranges::find(role_names, role);
  if (found == role_names.end())
    throw JsonError(concat({"a message has the unknown role '", utf8_head(role, 64), "'"}));
  message.role = static_cast<Role>(found - role_names.begin());
  return message;
}

inline Item::Body read_item(const Json& item) {
  const auto type = string_member(item, "type");
  const auto form = type.starts_with("custom_") ? CallForm::custom : CallForm::function;
  if (type == "message" || (type.empty() && item.contains("role"))) return read_message(item);
  if (type == "function_call" || type == "custom_tool_call") {
    return ToolCall{required_string(item, "call_id"), required_string(item, "name"),
                    required_string(item, form == CallForm::custom ? "input" : "arguments"), form};
  }
  if (type == "function_call_output" || type == "custom_tool_call_output") {
    Message output = read_content(member(item, "output"));
    return ToolResult{required_string(item, "call_id"), std::move(output.text), std::move(output.attachments), form};
  }
  if (type == "mcp_approval_request") {
    return ToolCall{required_string(item, "id"),
                    concat({required_string(item, "server_label"), ".", required_string(item, "name")}),
                    required_string(item, "arguments"), CallForm::approval};
  }
  if (type == "mcp_approval_response") {
    return ToolResult{.call_id = required_string(item, "approval_request_id"),
                      .text = std::string(string_member(item, "reason")),
                      .form = CallForm::approval,
                      .approved = member(item, "approve") == true};
  }
  if (type == "reasoning") {
    std::string summary = read_content(member(item, "summary")).text;
    return Reasoning{summary.empty() ? read_content(member(item, "content")).text : std::move(summary)};
  }
  if (type.empty()) throw JsonError("an item is not an object with a 'type'");
  return Opaque{std::string(type)};
}

inline Json stored_citations(const std::vector<Citation>& citations) {
  Json list = Json::array();
  for (const auto& [begin, end, url, file_id, title, quote] : citations) {
    list.push_back(
        {{"begin", begin}, {"end", end}, {"url", url}, {"file_id", file_id}, {"title", title}, {"quote", quote}});
  }
  return list;
}

/// Stored items are untrusted, so each range is kept within `text`.
inline std::vector<Citation> read_stored_citations(const Json& list, std::string_view text) {
  std::vector<Citation> citations;
  for (const Json& entry : list) {
    if (citations.size() == limits::citations_per_message) break;
    const auto field = [&](std::string_view key) { return std::string(string_member(entry, key)); };
    const auto offset = [&](std::string_view key, std::size_t most) {
      return member(entry, key).is_number_unsigned() ? std::min(member(entry, key).get<std::size_t>(), most) : 0;
    };
    const std::size_t end = offset("end", text.size());
    citations.push_back({offset("begin", end), end, field("url"), field("file_id"), field("title"), field("quote")});
  }
  return citations;
}

inline bool is_responses_item(const Item::Body& body, const Json& json) {
  if (const auto* opaque = std::get_if<Opaque>(&body)) {
    return !opaque->type.starts_with("anthropic.") && !opaque->type.starts_with("gemini.") &&
           !opaque->type.starts_with("chat.");
  }
  return !std::holds_alternative<Reasoning>(body) || json.contains("id");
}

}  // namespace detail

template <class T>
std::shared_ptr<const Item::Data> Item::serialise(T body) {
  constexpr std::size_t usual_size = 128;
  auto data = std::make_shared<Data>();
  data->json.reserve(usual_size);
  detail::write_item(data->json, body);
  data->json += '}';
  data->body = std::move(body);
  data->replayable = !std::is_same_v<T, Reasoning>;
  return data;
}

PADDOCK_INLINE Item::Item(Message message) : data_(serialise(std::move(message))) {}
PADDOCK_INLINE Item::Item(ToolCall call) : data_(serialise(std::move(call))) {}
PADDOCK_INLINE Item::Item(ToolResult result) : data_(serialise(std::move(result))) {}
PADDOCK_INLINE Item::Item(Reasoning reasoning) : data_(serialise(std::move(reasoning))) {}

PADDOCK_INLINE Item Item::from_json(Json json) {
  auto data = std::make_shared<Data>();
  data->body = detail::read_item(json);
  if (const auto extra = json.find(detail::item_extra_key); extra != json.end()) {
    data->extra = std::move(*extra);
    json.erase(extra);
  }
  if (const auto citations = json.find(detail::item_citations_key); citations != json.end()) {
    if (auto* message = std::get_if<Message>(&data->body)) {
      message->citations = detail::read_stored_citations(*citations, message->text);
    }
    json.erase(citations);
  }
  data->replayable = detail::is_responses_item(data->body, json);
  data->json = detail::dump_item(json);
  return Item(std::move(data));
}

PADDOCK_INLINE Item Item::with_extra(Json extra) const {
  auto data = std::make_shared<Data>(*data_);
  data->extra = std::move(extra);
  return Item(std::move(data));
}

PADDOCK_INLINE Item Item::with_citations(std::vector<Citation> citations) const {
  if (as<Message>() == nullptr) return *this;
  auto data = std::make_shared<Data>(*data_);
  auto& message = std::get<Message>(data->body);
  for (Citation& citation : citations) {
    citation.end = std::min(citation.end, message.text.size());
    citation.begin = std::min(citation.begin, citation.end);
  }
  message.citations = std::move(citations);
  return Item(std::move(data));
}

PADDOCK_INLINE std::string Item::stored() const {
  std::string text = data_->json;
  const auto add = [&](std::string_view key, const Json& value) {
    text.pop_back();
    text += detail::concat({",\"", key, "\":", detail::dump_json(value), "}"});
  };
  if (!extra().is_null()) add(detail::item_extra_key, extra());
  if (const auto* message = as<Message>(); message != nullptr && !message->citations.empty()) {
    add(detail::item_citations_key, detail::stored_citations(message->citations));
  }
  return text;
}

}  // namespace paddock
