#pragma once

#include <optional>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// The parts of a data: URL. It refers to the URL.
struct DataUrl {
  std::string_view media_type;  ///< Without its parameters.
  std::string_view data;        ///< In Base64, or else percent-encoded.
  bool is_base64;

  /// Returns nothing for any other URL.
  static std::optional<DataUrl> parse(std::string_view url) {
    constexpr std::string_view scheme = "data:";
    if (!url.starts_with(scheme)) return std::nullopt;
    url.remove_prefix(scheme.size());
    const std::string_view header = ascii::take_until(url, ",");
    const std::string_view type = header.substr(0, header.find(';'));
    return DataUrl{type.empty() ? "text/plain" : type, url, header.ends_with(";base64")};
  }
};

}  // namespace paddock::detail
