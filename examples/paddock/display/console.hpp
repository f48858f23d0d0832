#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/sandbox/transfer.hpp>

#include "text.hpp"

namespace program {

enum class Style : std::uint8_t { plain, bold, dim, red, green, yellow };

/// The colour of a line of a patch.
Style patch_style(std::string_view line);

/// All that the program reads from a person or writes. Whatever reaches a terminal has passed through `printable`.
/// Any thread may write.
class Console {
 public:
  /// With `json`, standard output is kept for `data`.
  explicit Console(bool json);
  ~Console() { status({}); }
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  /// Whether `say` goes to a terminal.
  [[nodiscard]] bool watched() const { return said_.terminal; }
  /// Whether `data` does.
  [[nodiscard]] bool data_is_watched() const { return out_.terminal; }
  /// Whether a person can see `note` and answer `ask`.
  [[nodiscard]] bool interactive() const;

  /// A line of the command's output. If it cannot be written, the command goes on.
  void say(std::string_view line = {}, Style style = Style::plain);
  /// The same on standard error.
  void note(std::string_view line = {}, Style style = Style::plain);
  void warn(std::string_view message);
  void error(std::string_view message);
  /// Exactly these bytes on standard output, unless that is a terminal. Throws if they are lost other than to a closed
  /// pipe.
  void data(std::string_view bytes);

  /// A passing line on a terminal, which the next output replaces.
  void status(std::string_view line);
  /// Shows in the status line a copy that takes long enough to notice.
  [[nodiscard]] pd::ProgressCallback progress();

  /// The line that the person types; nothing at the end of input, or once `stop` is triggered.
  std::optional<std::string> ask(std::string_view question, const std::stop_token& stop);

 private:
  struct Stream {
    explicit Stream(int number);

    int descriptor;
    bool terminal;
    bool escapes;
  };

  void write(const Stream& stream, std::string_view text, Style style, std::string_view end);
  void clear_status();

  const Stream out_;
  const Stream err_;
  const Stream& said_;
  const bool colours_;
  std::mutex mutex_;
  bool status_shown_ = false;
};

}  // namespace program
