#pragma once

#include <string>
#include <string_view>

namespace paddock::detail {

inline void append_paragraph(std::string& out, std::string_view text) {
  if (!text.empty()) out.append(out.empty() ? "" : "\n\n").append(text);
}

}  // namespace paddock::detail
