#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/masker.hpp>

namespace paddock::detail {

/// Masks a stream for a reader that may have chosen its text, and keeps its length.
///
/// A MaskedStream alone holds back just what may begin a value. A command could have a server return a guess, see from
/// the sizes of the pieces whether it was held back, and so learn a secret byte by byte. This holds back the end of
/// every unfinished line, whatever it says. No secret spans lines, so events still pass as they come.
class LineBufferedMask {
 public:
  explicit LineBufferedMask(std::shared_ptr<const Masker> masker)
      : reach_(masker->reach()), stream_(std::move(masker), MaskedStream::Mark::same_size) {}

  /// Takes the next piece, and returns what can now be passed on.
  [[nodiscard]] std::string add(std::string_view bytes) {
    const std::string_view tail = bytes.substr(bytes.size() - std::min(bytes.size(), reach_));
    const auto line_end = tail.find_last_of("\r\n");
    unfinished_ =
        line_end == std::string_view::npos ? std::min(unfinished_ + tail.size(), reach_) : tail.size() - line_end - 1;
    held_bytes_ += bytes.size();
    std::string passed = std::exchange(masked_, {}) + stream_.add(bytes);
    const std::size_t count = std::min(passed.size(), held_bytes_ - unfinished_);
    masked_ = passed.substr(count);
    passed.resize(count);
    held_bytes_ -= count;
    return passed;
  }

  /// Ends the text, and returns what is held back.
  [[nodiscard]] std::string finish() { return std::exchange(masked_, {}) + stream_.finish(); }

 private:
  std::size_t reach_;
  MaskedStream stream_;
  std::string masked_;          // masked, but not yet passed on
  std::size_t held_bytes_ = 0;  // how many bytes have been taken, and not yet passed on
  std::size_t unfinished_ = 0;  // how many of those are to be held back
};

}  // namespace paddock::detail
