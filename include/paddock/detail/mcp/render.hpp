#pragma once

// Converts a server's content to the tool output that a model sees.

#include <algorithm>
#include <string>
#include <string_view>
#include <variant>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/image_format.hpp>
#include <paddock/detail/mcp/request_error.hpp>
#include <paddock/mcp/types.hpp>

namespace paddock::detail::mcp {

inline void add_line(ToolOutput& output, std::string_view text) {
  output.text.append(output.text.empty() ? "" : "\n").append(text);
}

/// The type is detected from the bytes, because model APIs reject a whole request for one unreadable attachment.
inline void render_bytes(std::string_view media_type, std::string_view bytes, ToolOutput& output, bool may_attach) {
  may_attach = may_attach && bytes.size() <= limits::attachment_bytes;
  if (const auto image = image_media_type(bytes); may_attach && !image.empty() && is_whole_image(image, bytes)) {
    output.attachments.push_back(Attachment::image(image, bytes));
  } else if (may_attach && bytes.starts_with("%PDF-")) {
    output.attachments.push_back(Attachment::file("document.pdf", "application/pdf", bytes));
  } else {
    add_line(output, concat({"[", std::to_string(bytes.size()), " bytes of ",
                             media_type.empty() ? "data" : utf8_head(media_type, 64), " were left out.]"}));
  }
}

inline void render(const McpContent& content, ToolOutput& output, bool may_attach = true) {
  std::visit(Overloaded{[&](const McpText& text) { add_line(output, text.text); },
                        [&](const McpMedia& media) { render_bytes(media.media_type, media.bytes, output, may_attach); },
                        [&](const McpResource& link) {
                          add_line(output, concat({"[Link to ", link.uri, ": ", link.name,
                                                   link.description.empty() ? "" : ". ", link.description, "]"}));
                        },
                        [&](const McpResourceContents& resource) {
                          add_line(output, concat({"[Resource ", resource.uri, "]"}));
                          if (!resource.binary) return add_line(output, resource.bytes);
                          render_bytes(resource.media_type, resource.bytes, output, may_attach);
                        }},
             content);
}

/// Servers repeat a structured result as text, and many wrap a plain value in an object with one member.
inline bool duplicates(const McpContent& content, const Json& structured) {
  const auto* block = std::get_if<McpText>(&content);
  if (block == nullptr) return false;
  const Json& inner = structured.is_object() && structured.size() == 1 ? structured.front() : structured;
  if (inner.is_string() && inner.get_ref<const std::string&>() == block->text) return true;
  const Json parsed = parse_if_json(block->text);
  return parsed == structured || parsed == inner;
}

inline ToolOutput render(const McpToolResult& result) {
  ToolOutput output{.failed = result.is_error};
  for (const McpContent& content : result.content) render(content, output);
  const auto has_it = [&](const McpContent& content) { return duplicates(content, *result.structured); };
  if (result.structured && std::ranges::none_of(result.content, has_it))
    add_line(output, dump_json(*result.structured));
  if (result.is_error && !output.text.starts_with("Error")) output.text.insert(0, "Error: ");
  if (output.text.empty() && output.attachments.empty()) output.text = "Done.";
  return output;
}

}  // namespace paddock::detail::mcp
