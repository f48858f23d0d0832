#pragma once

#include <paddock/core/attachment.hpp>

#include <utility>

#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>

namespace paddock {
namespace detail {

inline std::string data_url(std::string_view media_type, std::string_view bytes) {
  if (bytes.size() > limits::attachment_bytes) {
    throw UserError(concat({"an attachment of ", std::to_string(bytes.size()), " bytes is over the limit of ",
                            std::to_string(limits::attachment_bytes / limits::mib), " MiB"}));
  }
  return concat({"data:", media_type, ";base64,", to_base64(bytes)});
}

}  // namespace detail

PADDOCK_INLINE Attachment Attachment::image(std::string_view media_type, std::string_view bytes) {
  return {.kind = Kind::image, .url = detail::data_url(media_type, bytes)};
}

PADDOCK_INLINE Attachment Attachment::file(std::string filename, std::string_view media_type, std::string_view bytes) {
  return {.kind = Kind::file, .url = detail::data_url(media_type, bytes), .filename = std::move(filename)};
}

}  // namespace paddock
