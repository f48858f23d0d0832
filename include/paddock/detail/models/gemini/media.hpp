#pragma once

// Attachments as Gemini's parts, and the reverse.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/attachment.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/models/data_url.hpp>

namespace paddock::detail::gemini {

/// The media type in a data: URL, or the one that the name's extension stands for. It is empty if neither tells.
inline std::string_view media_type_of(const Attachment& attachment) {
  if (const auto held = DataUrl::parse(attachment.url)) return held->media_type;
  std::string_view url = attachment.url;
  using Known = std::pair<std::string_view, std::string_view>;
  constexpr std::array known{
      Known{".png", "image/png"},   Known{".jpg", "image/jpeg"}, Known{".jpeg", "image/jpeg"},
      Known{".webp", "image/webp"}, Known{".gif", "image/gif"},  Known{".pdf", "application/pdf"},
      Known{".txt", "text/plain"},  Known{".csv", "text/csv"},   Known{".html", "text/html"}};
  for (const std::string& name : {ascii::lower(attachment.filename), ascii::lower(ascii::take_until(url, "?#"))}) {
    for (const auto& [extension, type] : known) {
      if (name.ends_with(extension)) return type;
    }
  }
  return {};
}

/// A function's response takes only these. Other attachments must follow it.
inline bool fits_in_response(const Attachment& attachment) {
  constexpr std::array<std::string_view, 5> types{"image/png", "image/jpeg", "image/webp", "application/pdf",
                                                  "text/plain"};
  return attachment.url.starts_with("data:") && std::ranges::count(types, media_type_of(attachment)) != 0;
}

/// Appends the member of a part that holds `attachment`.
inline void append_media(std::string& out, const Attachment& attachment) {
  const std::string_view type = media_type_of(attachment);
  if (const auto url = DataUrl::parse(attachment.url)) {
    append_quoted(out.append(R"("inlineData":{"mimeType":)"), type);
    out += R"(,"data":)";
    if (url->is_base64) {
      append_quoted(out, url->data);
    } else {
      append_quoted(out, to_base64(percent_decode_leniently(url->data)));
    }
    out += '}';
    return;
  }
  const std::string& name = attachment.url.empty() ? attachment.file_id : attachment.url;
  const bool uploaded = name.starts_with("files/");
  if (!uploaded && !ascii::contains(name, "://")) {
    out += R"("text":"[An attachment was left out: it was uploaded to another provider.]")";
    return;
  }
  append_quoted(out.append(R"("fileData":{"fileUri":)"),
                concat({uploaded ? "https://generativelanguage.googleapis.com/v1beta/" : "", name}));
  if (!type.empty()) append_quoted(out.append(R"(,"mimeType":)"), type);
  out += '}';
}

/// Reads a part's `inlineData`.
inline Attachment read_media(const Json& blob) {
  const std::string_view type = string_member(blob, "mimeType");
  return {.kind = type.starts_with("image/") ? Attachment::Kind::image : Attachment::Kind::file,
          .url = concat({"data:", type, ";base64,", string_member(blob, "data")})};
}

}  // namespace paddock::detail::gemini
