#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/attachment.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/models/anthropic/blocks.hpp>
#include <paddock/detail/models/data_url.hpp>
#include <paddock/detail/models/request_body.hpp>

// Images and documents as content blocks. One that the API cannot take becomes a note to the model.

namespace paddock::detail::anthropic {

inline void append_text_block(std::string& out, std::string_view text) {
  append_quoted(out.append(R"({"type":"text","text":)"), text);
  out += '}';
}

/// The server refuses an image whose media type is wrong, so the first bytes decide. Returns an empty string for a type
/// that is neither one of its images nor PDF.
inline std::string_view binary_media_type(std::string_view base64, std::string_view declared) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> types{{{"iVBORw0KGg", "image/png"},
                                                                                {"/9j/", "image/jpeg"},
                                                                                {"R0lGOD", "image/gif"},
                                                                                {"UklGR", "image/webp"},
                                                                                {"JVBERi0", "application/pdf"}}};
  std::string_view found;
  for (const auto& [start, type] : types) {
    if (base64.starts_with(start) && !declared.starts_with("audio/") && !declared.starts_with("video/")) return type;
    if (ascii::same_ignoring_case(declared, type)) found = type;
  }
  return found;
}

class AttachmentWriter {
 public:
  AttachmentWriter(const Attachment& attachment, const Quirks& quirks, std::string& out)
      : attachment_(attachment), quirks_(quirks), out_(out) {}

  void write() {
    const bool image = attachment_.kind == Attachment::Kind::image;
    if (const auto url = DataUrl::parse(attachment_.url)) return write_data(*url);
    if (!attachment_.url.empty()) return write_block(image, R"("type":"url","url":)", attachment_.url);
    if (!attachment_.file_id.starts_with("file_")) return leave_out("it was uploaded to another provider");
    write_block(image, R"("type":"file","file_id":)", attachment_.file_id);
  }

 private:
  void write_data(const DataUrl& url) {
    const auto& [declared, data, is_base64] = url;
    if (const std::string_view type = binary_media_type(data, declared); is_base64 && !type.empty()) {
      return write_block(type.starts_with("image/"),
                         concat({R"("type":"base64","media_type":")", type, R"(","data":)"}), data);
    }
    const std::optional<std::string> text = is_base64 ? from_base64(data) : percent_decode(data);
    if (!text || attachment_.kind == Attachment::Kind::image || text->find('\0') != std::string::npos ||
        (!declared.starts_with("text/") && to_utf8(*text) != *text)) {
      return leave_out(concat({"this model cannot read ", utf8_head(declared, limits::anthropic_name_length)}));
    }
    if (is_blank(*text)) return leave_out("it is empty");
    if (quirks_.translates_to_chat) return append_text_block(out_, concat({attachment_.filename, ":\n", *text}));
    write_block(false, R"("type":"text","media_type":"text/plain","data":)", *text);
  }

  /// `value` completes the last of the members of the block's source.
  void write_block(bool image, std::string_view members, std::string_view value) {
    if (!image && quirks_.translates_to_chat) return leave_out("this server takes no documents");
    out_.append(image ? R"({"type":"image","source":{)" : R"({"type":"document","source":{)").append(members);
    append_quoted(out_, value);
    out_ += '}';
    if (!image && !is_blank(attachment_.filename)) {
      constexpr std::size_t longest_title = 500;
      append_quoted(out_.append(R"(,"title":)"), utf8_head(attachment_.filename, longest_title));
    }
    out_ += '}';
  }

  void leave_out(std::string_view reason) {
    const std::string& name = attachment_.filename;
    append_text_block(out_, concat({"[An attachment", enclosed(" named ", name, ""), " was left out: ", reason, ".]"}));
  }

  const Attachment& attachment_;
  const Quirks& quirks_;
  std::string& out_;
};

}  // namespace paddock::detail::anthropic
