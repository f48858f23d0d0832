#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

struct Target {
  /// Gives a parser any bytes, and returns whether it took them. It throws only if the parser misbehaves: by an error
  /// of the wrong type, or a result that breaks a promise.
  std::function<bool(std::string_view)> check;
  /// Inputs that the parser takes.
  std::function<std::vector<std::string>()> seeds;
};

using Targets = std::map<std::string, Target, std::less<>>;

Targets text_targets();
Targets stored_targets();
Targets frame_targets();
Targets proxy_targets();
Targets model_targets();

inline Targets all_targets() {
  Targets targets = text_targets();
  targets.merge(stored_targets());
  targets.merge(frame_targets());
  targets.merge(proxy_targets());
  targets.merge(model_targets());
  return targets;
}

inline void promise(bool kept, const std::string& what) {
  if (!kept) throw std::logic_error("it is not true that " + what);
}

/// Calls `take` with `bytes` in pieces, whose sizes the bytes themselves choose.
inline void in_pieces(std::string_view bytes, const std::function<void(std::string_view)>& take) {
  while (!bytes.empty()) {
    const auto piece = bytes.substr(0, 1 + static_cast<unsigned char>(bytes.front()) % 7U);
    bytes.remove_prefix(piece.size());
    take(piece);
  }
}

/// The parts of `bytes` between separators.
inline std::vector<std::string_view> split(std::string_view bytes, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = bytes.find(separator)) != std::string_view::npos;) {
    parts.push_back(bytes.substr(0, end));
    bytes.remove_prefix(end + separator.size());
  }
  parts.push_back(bytes);
  return parts;
}

}  // namespace fuzz
