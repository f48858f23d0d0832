#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/capabilities/plain_text.hpp>
#include <paddock/detail/core/masker.hpp>

namespace paddock::detail {

/// A command's output as plain text without credentials. Masking comes after the escape codes have gone, since `grep`
/// colours a part of a value, and before any cut, which could leave half of one.
class ShellText {
 public:
  ShellText(std::size_t held_lines, std::shared_ptr<const Masker> masker)
      : plain_(held_lines), masked_(std::move(masker)) {}

  /// Returns the text that can no longer change.
  [[nodiscard]] std::string add(std::string_view bytes) { return masked_.add(plain_.add(bytes)); }

  /// Returns what is held back. While the command runs, the beginning of a credential waits for the next call.
  [[nodiscard]] std::string flush(bool has_ended) {
    std::string rest = masked_.add(plain_.flush());
    return rest += has_ended ? masked_.finish() : masked_.pause();
  }

  /// As `flush`, where the output that follows is missing.
  [[nodiscard]] std::string flush_before_gap() {
    std::string rest = masked_.add(plain_.flush_before_gap());
    return rest += masked_.cut();
  }

 private:
  PlainText plain_;
  MaskedStream masked_;
};

}  // namespace paddock::detail
