#pragma once

#include <cstddef>
#include <string_view>

namespace paddock::detail {

/// Empty but for the formats that model servers take: one that refuses an image refuses every later request too.
inline std::string_view image_media_type(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1A\n")) return "image/png";
  if (bytes.starts_with("\xFF\xD8\xFF")) return "image/jpeg";
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "image/gif";
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return "image/webp";
  return {};
}

/// Whether the file goes as far as its format says that it must. `type` is its `image_media_type`.
inline bool is_whole_image(std::string_view type, std::string_view bytes) {
  if (type == "image/png") return bytes.rfind("IEND\xAE\x42\x60\x82") != std::string_view::npos;
  if (type == "image/gif") return bytes.ends_with(std::string_view("\0;", 2));
  // The end marker must follow the last scan, since a thumbnail has markers too.
  if (type == "image/jpeg") return bytes.find("\xFF\xD9", bytes.rfind("\xFF\xDA")) != std::string_view::npos;
  std::size_t riff_bytes = 0;
  for (std::size_t i = 8; i-- > 4;) riff_bytes = riff_bytes << 8U | static_cast<unsigned char>(bytes[i]);
  return bytes.size() >= riff_bytes + 8;
}

}  // namespace paddock::detail
