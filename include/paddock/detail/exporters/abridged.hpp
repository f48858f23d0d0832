#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/exporters/limits.hpp>

// Span content cut down to what trace services accept. Only .ipp files include this.
namespace paddock::detail {

/// Stands for an attachment. It leaves out the bytes, and a URL's query, which may be a credential.
inline std::string attachment_note(const Attachment& attachment) {
  const std::string_view url = attachment.url;
  const auto place = url.substr(0, url.find_first_of(url.starts_with("data:") ? ";," : "?"));
  const auto name = attachment.filename.empty() ? concat({place, attachment.file_id}) : attachment.filename;
  return concat({attachment.kind == Attachment::Kind::image ? "[image " : "[file ",
                 utf8_head(name, limits::span_label_bytes), "]"});
}

template <class Content>
std::string text_with_notes(const Content& content, std::size_t max_bytes) {
  std::string text = abridge(content.text, max_bytes);
  for (const Attachment& attachment : content.attachments) text += "\n" + attachment_note(attachment);
  return abridge(text, max_bytes);
}

inline Item abridged_item(const Item& item, std::size_t max_bytes) {
  const auto cut = [&](std::string_view text) { return abridge(text, max_bytes); };
  return std::visit(
      Overloaded{[&](const Message& message) -> Item {
                   return Message{message.role, text_with_notes(message, max_bytes), {}, cut(message.refusal)};
                 },
                 [&](const ToolCall& call) -> Item {
                   return ToolCall{cut(call.id), cut(call.name), cut(call.arguments), call.form};
                 },
                 [&](const ToolResult& result) -> Item {
                   return ToolResult{
                       cut(result.call_id), text_with_notes(result, max_bytes), {}, result.form, result.approved};
                 },
                 [&](const Reasoning& reasoning) -> Item { return Reasoning{cut(reasoning.text)}; },
                 [&](const Opaque& opaque) { return Item::from_json({{"type", cut(opaque.type)}}); }},
      item.body());
}

/// What `render` makes of `items`, within `limits::exported_field_bytes` as JSON, and without attachments or encrypted
/// parts. Long texts lose their middles first; then the oldest items go.
template <class Render>
Json render_abridged(std::span<const Item> items, Render render) {
  constexpr std::size_t shortest_text = 512;
  const auto fits = [](std::size_t bytes) { return bytes <= limits::exported_field_bytes; };
  for (std::size_t text_bytes = limits::exported_field_bytes - shortest_text;;) {
    std::vector<Item> cut;
    std::size_t bytes = 0;
    for (auto item = items.begin(); item != items.end() && fits(bytes); ++item) {
      bytes += cut.emplace_back(abridged_item(*item, text_bytes)).json().size();
    }
    if (fits(bytes)) {
      if (Json rendered = render(cut); fits(dump_json(rendered).size())) return rendered;
    }
    if (text_bytes > shortest_text) {
      text_bytes /= 2;
    } else {
      items = items.last(items.size() * 3 / 4);
    }
  }
}

/// A call's arguments or a result's text, within the limit even as a JSON string.
inline std::string tool_text(const Item& item) {
  const auto render = [](std::span<const Item> cut) -> Json {
    if (const auto* call = cut.front().as<ToolCall>()) return call->arguments;
    if (const auto* result = cut.front().as<ToolResult>()) return result->text;
    return cut.front().json();
  };
  return render_abridged({&item, 1}, render).get<std::string>();
}

}  // namespace paddock::detail
