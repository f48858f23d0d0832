#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>

// Quoting for the shell scripts of remote backends, and a reader for the notes that those scripts print.
namespace paddock::detail::remote {

/// Quotes `text` as one word of a shell script, with a space before it.
inline std::string word(std::string_view text) {
  std::string quoted = " '";
  for (const char c : text) c == '\'' ? quoted.append(R"('\'')") : quoted.append(1, c);
  return quoted + '\'';
}

/// A mode for `chmod` and `find`. With five digits, `chmod` also clears a folder's set-group-id bit.
inline std::string octal_mode(std::uint32_t mode) {
  std::string digits;
  for (const unsigned shift : {12U, 9U, 6U, 3U, 0U}) digits += static_cast<char>('0' + (mode >> shift & 7U));
  return digits;
}

/// A random name for a file that exists only during a transfer.
inline std::string temporary_name() { return ".paddock-" + random_hex(16); }

/// Separates the short notes that paddock's scripts print from the output around them. A note is a random marker, some
/// text and a semicolon.
class NoteScanner {
 public:
  static constexpr std::size_t max_note_bytes = 128;  ///< This includes the marker.

  /// Valid until the next `feed`.
  struct Segment {
    std::string_view bytes{};
    std::optional<std::string_view> note{};  ///< The note that follows the bytes, if any.
  };

  NoteScanner() : NoteScanner(random_hex(16)) {}
  explicit NoteScanner(std::string_view token) : marker_(concat({"\036", token})) {}

  /// Defines the shell function `paddock_note`.
  [[nodiscard]] std::string definition() const {
    return concat({R"(paddock_note() { printf '\036)", std::string_view(marker_).substr(1), "%s;' \"$1\"; }\n"});
  }

  void feed(std::string_view bytes) { text_.erase(0, std::exchange(taken_, 0)).append(bytes); }

  /// Returns nothing if more input is needed. Only bytes that may begin a note are held back.
  std::optional<Segment> next() {
    const std::string_view text = held();
    std::size_t at = text.find(marker_.front());
    for (; at != std::string_view::npos; at = text.find(marker_.front(), at + 1)) {
      if (!marker_.starts_with(text.substr(at, marker_.size()))) continue;
      const std::string_view candidate = text.substr(at, max_note_bytes);
      if (const auto end = candidate.find(';'); end != std::string_view::npos) {
        taken_ += at + end + 1;
        return Segment{text.substr(0, at), candidate.substr(marker_.size(), end - marker_.size())};
      }
      if (candidate.size() < max_note_bytes) break;
    }
    const std::string_view plain = text.substr(0, at);
    taken_ += plain.size();
    return plain.empty() ? std::nullopt : std::optional(Segment{plain});
  }

  /// The bytes that `next` has not yet returned.
  [[nodiscard]] std::string_view held() const { return std::string_view(text_).substr(taken_); }

 private:
  std::string marker_;
  std::string text_;
  std::size_t taken_ = 0;
};

}  // namespace paddock::detail::remote
