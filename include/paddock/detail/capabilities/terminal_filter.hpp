#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/text.hpp>

namespace paddock::detail {

/// Converts terminal output to plain text. It removes escape sequences, and keeps only the final state of a line that
/// is redrawn. The output may arrive in chunks that are split anywhere.
///
/// Unlike on a terminal, writing in the middle of a line discards the rest of the line, so that a short update does not
/// leave the end of a longer one behind.
class TerminalFilter {
 public:
  /// Buffers the unfinished line and the `held_lines` before it, which a command could still redraw. If a command moves
  /// the cursor further up, more lines are buffered from then on.
  explicit TerminalFilter(std::size_t held_lines) : held_lines_(held_lines) {}

  /// Returns the text that can no longer change.
  [[nodiscard]] std::string add(std::string_view bytes) {
    while (!bytes.empty()) {
      const bool at_end = cursor_ == text_.size() && !redraws_released_line_;
      const auto is_text = [at_end](char c) { return c == '\n' ? at_end : !is_control(c); };
      const auto length = state_ == State::text ? std::ranges::find_if_not(bytes, is_text) - bytes.begin() : 0;
      if (length > 0) {
        write(bytes.substr(0, static_cast<std::size_t>(length)));
        bytes.remove_prefix(static_cast<std::size_t>(length));
      } else if (step(bytes.front())) {
        bytes.remove_prefix(1);
      }
      if (text_.size() > 2 * limits::redrawn_bytes) release_old_text();
    }
    release_old_text();
    return std::exchange(released_, {});
  }

  /// Returns all buffered text. An incomplete escape sequence continues in the next chunk.
  [[nodiscard]] std::string flush() {
    const bool has_returned = !text_.empty() && !text_.ends_with('\n') && cursor_ <= line_start(text_.size());
    release(text_.size());
    redraws_released_line_ |= has_returned;
    return std::exchange(released_, {});
  }

  /// Like `flush`, for when the output that follows has been dropped.
  [[nodiscard]] std::string flush_before_gap() {
    std::string rest = flush();
    *this = TerminalFilter(held_lines_);
    return rest;
  }

 private:
  enum class State : std::uint8_t { text, escape, escape_intermediate, control_sequence, control_string };

  static constexpr char escape = '\x1B';
  static constexpr std::size_t max_parameter = 9999;

  static constexpr bool is_control(char c) {
    return c == escape || c == '\r' || c == '\b' || c == '\a' || c == '\x0E' || c == '\x0F';
  }

  /// Parses one byte, following ECMA-48. Returns false if the byte aborts a sequence and must be parsed again.
  bool step(char c) {
    const State state = std::exchange(state_, State::text);
    if (state == State::text) {
      handle_control(c);
    } else if (state == State::control_string) {
      // Titles and links contain no newline. Ending the string there keeps stray bytes from hiding more than a line.
      if (c == '\n' || c == escape) return false;
      if (c != '\a') state_ = state;
    } else if (c < ' ' || c > '~') {
      return false;
    } else if (state == State::control_sequence) {
      continue_sequence(c);
    } else if (c < '0') {
      state_ = State::escape_intermediate;
    } else if (state == State::escape) {
      begin_sequence(c);
    }
    return true;
  }

  void handle_control(char c) {
    if (c == escape) state_ = State::escape;
    if (c == '\r') return_to_line_start();
    if (c == '\b') move_left(1);
    if (c != '\n') return;
    redraws_released_line_ = false;
    if (line_end() == text_.size()) text_ += '\n';
    move_down(1);
  }

  void begin_sequence(char c) {
    parameter_ = 0;
    past_parameter_ = false;
    if (c == '[') state_ = State::control_sequence;
    if (std::string_view("]PX^_").find(c) != std::string_view::npos) state_ = State::control_string;
    if (c == 'M') move_up(1);
  }

  void continue_sequence(char c) {
    if (c >= '@') return handle_sequence(c, std::max<std::size_t>(parameter_, 1));
    state_ = State::control_sequence;
    past_parameter_ |= c < '0' || c > '9';
    if (!past_parameter_) parameter_ = std::min(parameter_ * 10 + static_cast<std::size_t>(c - '0'), max_parameter);
  }

  void handle_sequence(char final_byte, std::size_t count) {
    if (final_byte == 'A' || final_byte == 'F') move_up(count);
    if (final_byte == 'B' || final_byte == 'E') move_down(count);
    if (final_byte == 'C') move_right(count);
    if (final_byte == 'D') move_left(count);
    // Clearing the whole screen must not discard the command's earlier output.
    if (final_byte == 'J' && parameter_ == 0) text_.resize(cursor_);
    if (final_byte == 'G') {
      return_to_line_start();
      move_right(count - 1);
    } else if (final_byte == 'K') {
      if (parameter_ != 0) return_to_line_start();
      text_.erase(cursor_, line_end() - cursor_);
    } else if (final_byte == 'H' || final_byte == 'd' || final_byte == 'f') {
      // Screen positions are not tracked, so text at one starts a new line.
      cursor_ = text_.size();
      if (!text_.empty() && !text_.ends_with('\n')) write("\n");
    }
  }

  [[nodiscard]] std::size_t line_start(std::size_t at) const { return at == 0 ? 0 : text_.rfind('\n', at - 1) + 1; }
  [[nodiscard]] std::size_t line_end() const { return std::min(text_.find('\n', cursor_), text_.size()); }
  [[nodiscard]] bool is_inside_character() const { return (static_cast<unsigned char>(text_[cursor_]) >> 6U) == 2; }

  void write(std::string_view text) {
    if (std::exchange(redraws_released_line_, false)) {
      released_ += '\n';
      released_mid_line_ = false;
    }
    text_.replace(cursor_, line_end() - cursor_, text);
    cursor_ += text.size();
  }

  void return_to_line_start() {
    cursor_ = line_start(cursor_);
    redraws_released_line_ = released_mid_line_ && cursor_ == 0;
  }

  void move_left(std::size_t count) {
    while (count > 0 && cursor_ > 0 && text_[cursor_ - 1] != '\n') {
      --cursor_;
      if (!is_inside_character()) --count;
    }
  }

  /// Moving past the end of the line writes one space, which keeps words apart.
  void move_right(std::size_t count) {
    for (const std::size_t end = line_end(); count > 0 && cursor_ < end;) {
      ++cursor_;
      if (!is_inside_character()) --count;
    }
    if (count > 0) write(" ");
  }

  void move_up(std::size_t count) {
    lines_moved_up_ += count;
    held_lines_ = std::min(std::max(held_lines_, lines_moved_up_), limits::redrawn_lines);
    for (return_to_line_start(); count > 0 && cursor_ > 0; --count) cursor_ = line_start(cursor_ - 1);
  }

  void move_down(std::size_t count) {
    lines_moved_up_ = 0;
    for (; count > 0 && line_end() < text_.size(); --count) cursor_ = line_end() + 1;
  }

  void release_old_text() {
    std::size_t start = line_start(text_.size());
    for (std::size_t i = 0; i < held_lines_ && start > 0; ++i) start = line_start(start - 1);
    start = std::min(start, line_start(cursor_));
    release(std::max(start, text_.size() - utf8_tail(text_, limits::redrawn_bytes).size()));
  }

  void release(std::size_t bytes) {
    if (bytes == 0) return;
    released_mid_line_ = text_[bytes - 1] != '\n';
    redraws_released_line_ = false;
    released_.append(text_, 0, bytes);
    text_.erase(0, bytes);
    cursor_ -= std::min(cursor_, bytes);
    lines_moved_up_ = 0;
  }

  std::size_t held_lines_;
  std::string text_;  // The buffered text.
  std::size_t cursor_ = 0;
  std::size_t lines_moved_up_ = 0;  // The number of lines that the cursor has just moved up.
  std::string released_;
  bool released_mid_line_ = false;
  bool redraws_released_line_ = false;  // If set, the next text must start a new line.
  State state_ = State::text;
  std::size_t parameter_ = 0;  // The first parameter of the current control sequence.
  bool past_parameter_ = false;
};

}  // namespace paddock::detail
