#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace paddock {

/// A credential. It cannot be printed, compared or serialised by accident.
class Secret {
 public:
  Secret() = default;
  Secret(std::string value) : value_(std::move(value)) {}
  Secret(const char* value) : value_(value != nullptr ? value : "") {}

  [[nodiscard]] const std::string& reveal() const { return value_; }
  [[nodiscard]] bool empty() const { return value_.empty(); }

  /// `text` with each occurrence of the secret masked, for messages that quote a server.
  [[nodiscard]] std::string redact(std::string text) const {
    constexpr std::string_view mask = "[redacted]";
    if (empty()) return text;
    std::string masked;
    std::size_t from = 0;
    for (auto at = text.find(value_); at != std::string::npos; at = text.find(value_, from)) {
      masked.append(text, from, at - from).append(mask);
      from = at + value_.size();
    }
    return masked.append(text, from);
  }

 private:
  std::string value_;
};

}  // namespace paddock
