#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <string_view>

#include <paddock/core/error.hpp>
#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/core/value_forms.hpp>
#include <paddock/detail/exporters/abridged.hpp>
#include <paddock/exporters/limits.hpp>

// Renders items for the trace page. A parameter named `text` still needs escaping; one named `markup` is HTML.
namespace paddock::detail::html {

inline std::string escape(std::string_view text) {
  return value_forms::html_escaped(printable(abridge(text, limits::page_text_bytes)), "&quot;", "'");
}

inline std::string element(std::string_view tag, std::string_view classes, std::string_view markup) {
  const std::string attribute = classes.empty() ? "" : concat({" class=\"", classes, "\""});
  // A browser drops a newline that directly follows <pre>.
  return concat({"<", tag, attribute, tag == "pre" ? ">\n" : ">", markup, "</", tag, ">"});
}

inline std::string figure(std::string_view caption_text, std::string_view markup) {
  const std::string caption = caption_text.empty() ? "" : element("figcaption", "", escape(caption_text));
  return element("figure", "", concat({caption, markup}));
}

inline std::string preformatted(std::string_view text) { return element("pre", "", escape(text)); }

inline bool is_file_header(std::string_view patch_line) {
  return patch_line.starts_with("*** ") && patch_line.find(": ") != std::string_view::npos;
}

inline std::string coloured_patch(std::string_view text) {
  std::string markup;
  const std::string patch = abridge(text, limits::page_text_bytes);
  for (const auto line : lines::split(patch)) {
    std::string_view kind;
    if (line.starts_with("*** ")) kind = is_file_header(line) ? "file" : "frame";
    if (line.starts_with("@@")) kind = "hunk";
    if (line.starts_with('+')) kind = "added";
    if (line.starts_with('-')) kind = "removed";
    markup += element("span", kind, escape(lines::without_ending(line)));
  }
  return element("pre", "", markup);
}

/// Returns the parsed arguments, or null if the model did not send a JSON object.
inline Json arguments_of(const ToolCall& call) {
  try {
    Json arguments = call.form == CallForm::function ? parse_json(call.arguments) : Json();
    return arguments.is_object() ? arguments : Json();
  } catch (const JsonError&) {
    return {};
  }
}

/// Returns the patch of an `apply_patch` call, or an empty string for any other call.
inline std::string patch_of(const ToolCall& call) {
  if (call.name != "apply_patch") return {};
  return call.form == CallForm::custom ? call.arguments : std::string(string_member(arguments_of(call), "patch"));
}

/// Formats each argument on its own line without JSON escapes, so that a command appears as it was typed.
inline std::string readable_arguments(const ToolCall& call) {
  const Json arguments = arguments_of(call);
  if (arguments.empty()) return call.arguments;
  std::string text;
  for (const auto& argument : arguments.items()) {
    const Json& value = argument.value();
    text += concat({text.empty() ? "" : "\n", argument.key(), ": ",
                    value.is_string() ? value.get<std::string>() : dump_json(value)});
  }
  return text;
}

inline std::string call_markup(const ToolCall& call) {
  const std::string patch = patch_of(call);
  return patch.empty() ? preformatted(readable_arguments(call)) : coloured_patch(patch);
}

inline std::string attachments_markup(std::span<const Attachment> attachments) {
  constexpr std::array pictures{"data:image/png;base64,", "data:image/jpeg;base64,", "data:image/gif;base64,",
                                "data:image/webp;base64,"};
  const auto is_safe_in_attribute = [](char c) { return c > ' ' && c < '\x7f' && c != '"' && c != '&' && c != '<'; };
  std::string markup;
  for (const Attachment& attachment : attachments) {
    const std::string_view url = attachment.url;
    if (url.size() <= limits::page_image_bytes && std::ranges::all_of(url, is_safe_in_attribute) &&
        std::ranges::any_of(pictures, [&](std::string_view start) { return url.starts_with(start); })) {
      markup += concat({R"(<img alt="An attached image" src=")", url, "\">"});
    } else {
      markup += preformatted(attachment_placeholder(attachment));
    }
  }
  return markup;
}

template <class Content>
std::string content_markup(const Content& content) {
  const bool only_attachments = content.text.empty() && !content.attachments.empty();
  return (only_attachments ? "" : preformatted(content.text)) + attachments_markup(content.attachments);
}

inline std::string item_markup(const Item& item) {
  return std::visit(
      Overloaded{[](const Message& message) {
                   return message.refusal.empty() ? figure(role_name(message.role), content_markup(message))
                                                  : figure("refusal", preformatted(message.refusal));
                 },
                 [](const ToolCall& call) { return figure("call " + call.name, call_markup(call)); },
                 [](const ToolResult& result) { return figure("result of " + result.call_id, content_markup(result)); },
                 [](const Reasoning& reasoning) {
                   return figure("reasoning",
                                 preformatted(reasoning.text.empty() ? "[not disclosed]" : reasoning.text));
                 },
                 [&](const Opaque& opaque) {
                   return figure(opaque.type, preformatted(abridge(item.json(), limits::page_opaque_bytes)));
                 }},
      item.body());
}

}  // namespace paddock::detail::html
