#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/exporters/limits.hpp>

// Shortens the content of spans to the sizes that trace services accept.
namespace paddock::detail {

/// Returns a placeholder for an attachment. It omits the data, and also a URL's query, which may hold a credential.
inline std::string attachment_placeholder(const Attachment& attachment) {
  const std::string_view url = attachment.url;
  const auto place = url.substr(0, url.find_first_of(url.starts_with("data:") ? ";," : "?"));
  const auto name = attachment.filename.empty() ? concat({place, attachment.file_id}) : attachment.filename;
  return concat({attachment.kind == Attachment::Kind::image ? "[image " : "[file ",
                 utf8_head(name, limits::span_label_bytes), "]"});
}

template <class Content>
std::string text_with_placeholders(const Content& content, std::size_t max_bytes) {
  std::string text = abridge(content.text, max_bytes);
  for (const Attachment& attachment : content.attachments) text += "\n" + attachment_placeholder(attachment);
  return abridge(text, max_bytes);
}

inline Item abridged_item(const Item& item, std::size_t max_bytes) {
  const auto cut = [&](std::string_view text) { return abridge(text, max_bytes); };
  return std::visit(
      Overloaded{
          [&](const Message& message) -> Item {
            return Message{message.role, text_with_placeholders(message, max_bytes), {}, cut(message.refusal)};
          },
          [&](const ToolCall& call) -> Item {
            return ToolCall{cut(call.id), cut(call.name), cut(call.arguments), call.form};
          },
          [&](const ToolResult& result) -> Item {
            return ToolResult{
                cut(result.call_id), text_with_placeholders(result, max_bytes), {}, result.form, result.approved};
          },
          [&](const Reasoning& reasoning) -> Item { return Reasoning{cut(reasoning.text)}; },
          [&](const Opaque& opaque) { return Item::from_json({{"type", cut(opaque.type)}}); }},
      item.body());
}

/// Returns `render(items)`, shortened so that its JSON fits in `limits::exported_field_bytes`. Attachments and
/// encrypted parts are omitted. Long texts are shortened first, and then the oldest items are dropped.
template <class Render>
Json render_abridged(std::span<const Item> items, Render render) {
  constexpr std::size_t min_text_bytes = 512;
  const auto fits = [](std::size_t bytes) { return bytes <= limits::exported_field_bytes; };
  for (std::size_t text_bytes = limits::exported_field_bytes - min_text_bytes;;) {
    std::vector<Item> cut;
    std::size_t bytes = 0;
    for (auto item = items.begin(); item != items.end() && fits(bytes); ++item) {
      bytes += cut.emplace_back(abridged_item(*item, text_bytes)).json().size();
    }
    if (fits(bytes)) {
      if (Json rendered = render(cut); fits(dump_json(rendered).size())) return rendered;
    }
    if (text_bytes > min_text_bytes) {
      text_bytes /= 2;
    } else {
      items = items.last(items.size() * 3 / 4);
    }
  }
}

/// Returns a call's arguments or a result's text, short enough to fit the limit when encoded as a JSON string.
inline std::string tool_text(const Item& item) {
  const auto render = [](std::span<const Item> cut) -> Json {
    if (const auto* call = cut.front().as<ToolCall>()) return call->arguments;
    if (const auto* result = cut.front().as<ToolResult>()) return result->text;
    return cut.front().json();
  };
  return render_abridged({&item, 1}, render).get<std::string>();
}

}  // namespace paddock::detail
