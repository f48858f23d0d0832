#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>

namespace paddock {

/// An image or a document that goes to the model with a message or a tool's output.
struct Attachment {
  enum class Kind : std::uint8_t { image, file };

  Kind kind = Kind::image;
  std::string url{};       ///< An https: or data: URL; or empty, with `file_id` set.
  std::string file_id{};   ///< A file that was uploaded to the provider.
  std::string filename{};  ///< For a document.

  /// Both throw UserError above `limits::attachment_bytes`.
  [[nodiscard]] static PADDOCK_INLINE Attachment image(std::string_view media_type, std::string_view bytes);
  [[nodiscard]] static PADDOCK_INLINE Attachment file(std::string filename, std::string_view media_type,
                                                      std::string_view bytes);
  bool operator==(const Attachment&) const = default;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/attachment.ipp>
#endif
