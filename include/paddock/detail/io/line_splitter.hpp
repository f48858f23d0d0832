#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// Splits a stream at each LF, in bounded memory.
class LineSplitter {
 public:
  explicit LineSplitter(std::size_t max_bytes) : max_bytes_(max_bytes == SIZE_MAX ? max_bytes - 1 : max_bytes) {}

  /// Passes on each line without its LF. If a line is too long, it passes on the first `max_bytes + 1` bytes as soon as
  /// it has them, and drops the rest.
  template <std::invocable<std::string_view> OnLine>
  void feed(std::string_view bytes, const OnLine& on_line) {
    while (!bytes.empty()) {
      const bool ends = ascii::contains(bytes, "\n");
      const std::string_view piece = ascii::take_until(bytes, "\n");
      if (std::exchange(dropping_, dropping_ && !ends)) continue;
      line_ += piece.substr(0, max_bytes_ + 1 - line_.size());
      if (!ends && line_.size() <= max_bytes_) return;
      dropping_ = !ends;
      on_line(std::exchange(line_, {}));
    }
  }

 private:
  std::size_t max_bytes_;
  std::string line_;
  bool dropping_ = false;
};

}  // namespace paddock::detail
