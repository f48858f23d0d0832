#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace paddock::detail::docker {

/// Some of a process's output.
struct Piece {
  bool is_error = false;
  std::string_view bytes{};
};

/// Without a terminal, the engine sends output in frames: a stream's number, three zeros, a length and the bytes.
class FrameReader {
 public:
  explicit FrameReader(bool terminal) : left_(terminal ? UINT64_MAX : 0) {}

  /// Removes the next piece from the front of `bytes`, of which it is a view. Empty once they are used up.
  std::optional<Piece> take(std::string_view& bytes) {
    while (left_ == 0 && !bytes.empty()) take_header(bytes);
    const std::string_view content = take_up_to(left_, bytes);
    left_ -= content.size();
    return content.empty() ? std::nullopt : std::optional(Piece{is_error_, content});
  }

 private:
  static constexpr std::size_t header_bytes = 8;

  static std::string_view take_up_to(std::uint64_t count, std::string_view& bytes) {
    const std::string_view taken = count < bytes.size() ? bytes.substr(0, count) : bytes;
    bytes.remove_prefix(taken.size());
    return taken;
  }

  void take_header(std::string_view& bytes) {
    header_ += take_up_to(header_bytes - header_.size(), bytes);
    if (header_.size() < header_bytes) return;
    is_error_ = static_cast<unsigned char>(header_[0]) > 1;  // Stream 0, the input, counts as output.
    for (const char byte : header_.substr(4)) left_ = left_ << 8U | static_cast<unsigned char>(byte);
    header_.clear();
  }

  std::string header_;
  std::uint64_t left_;
  bool is_error_ = false;
};

}  // namespace paddock::detail::docker
