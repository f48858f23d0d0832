#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/tokens.hpp>

namespace paddock::detail {

/// Keeps the beginning and the end of output of any length, in bounded memory.
class OutputWindow {
 public:
  struct Text {
    std::string text;
    std::optional<std::size_t> original_tokens;  ///< Set only if the output was truncated.
  };

  explicit OutputWindow(std::size_t max_tokens) : max_bytes_(max_tokens * bytes_per_token) {}

  void append(std::string_view bytes) {
    if (bytes.empty()) return;
    bytes_ += bytes.size();
    newlines_ += static_cast<std::size_t>(std::ranges::count(bytes, '\n'));
    ends_line_ = bytes.back() == '\n';
    if (!has_gap_) head_.append(bytes.substr(0, max_bytes_ - head_.size()));
    if (tail_.size() > 2 * max_bytes_) tail_.erase(0, tail_.size() - max_bytes_);
    if (bytes.size() >= max_bytes_) tail_.clear();
    tail_.append(bytes.substr(bytes.size() - std::min(bytes.size(), max_bytes_)));
  }

  /// Accounts for output that was dropped. The head ends before the gap, and the tail starts after it.
  void skip(std::size_t bytes, std::size_t newlines) {
    bytes_ += bytes;
    newlines_ += newlines;
    has_gap_ = true;
    tail_.clear();
  }

  /// Returns valid UTF-8 within the token limit.
  [[nodiscard]] Text text() const {
    std::string head = to_utf8(head_);
    if (!has_gap_ && bytes_ <= max_bytes_ && head.size() <= max_bytes_) return {std::move(head), std::nullopt};
    return {truncated(head, max_bytes_), tokens_in(bytes_)};
  }

 private:
  [[nodiscard]] std::string truncated(std::string_view head, std::size_t budget) const {
    const auto marker = [](std::size_t bytes) {
      return concat({"…", std::to_string(tokens_in(bytes)), " tokens truncated…"});
    };
    const std::size_t whole = std::max(bytes_, head.size());
    const std::size_t marker_bytes = marker(whole).size();
    if (budget < marker_bytes) return std::string(utf8_head(marker(whole), budget));
    std::string count = concat({"Total output lines: ", std::to_string(newlines_ + (ends_line_ ? 0 : 1)), "\n\n"});
    if (budget < marker_bytes + count.size()) count.clear();
    const std::size_t room = budget - marker_bytes - count.size();
    const std::string whole_tail = to_utf8(utf8_tail(tail_, room));
    const std::string_view tail = utf8_tail(whole_tail, room - room / 2);
    head = utf8_head(head, room / 2);
    return concat({count, head, marker(whole - std::min(whole, head.size() + tail.size())), tail});
  }

  std::size_t max_bytes_;
  std::string head_;
  std::string tail_;
  std::size_t bytes_ = 0;
  std::size_t newlines_ = 0;
  bool ends_line_ = false;
  bool has_gap_ = false;
};

}  // namespace paddock::detail
