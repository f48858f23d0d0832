#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace paddock {
namespace detail {

struct SecretRegistry {
  std::mutex mutex;
  std::multiset<std::string> values;

  /// Each Secret shares ownership, so one with static lifetime may outlive this function's copy.
  static std::shared_ptr<SecretRegistry> get() {
    static const auto registry = std::make_shared<SecretRegistry>();
    return registry;
  }

  /// `value` is listed for as long as the result is held.
  static std::shared_ptr<const std::string> hold(std::string value) {
    if (value.empty()) return nullptr;
    const auto registry = get();
    std::unique_lock lock(registry->mutex);
    const auto entry = registry->values.insert(std::move(value));
    lock.unlock();
    return {&*entry, [registry, entry](const std::string*) {
              const std::lock_guard erasing(registry->mutex);
              registry->values.erase(entry);
            }};
  }
};

/// The value of every Secret that exists now, for masking text that is about to be stored.
inline std::vector<std::string> live_secrets() {
  const auto registry = SecretRegistry::get();
  const std::lock_guard lock(registry->mutex);
  return {registry->values.begin(), registry->values.end()};
}

}  // namespace detail

/// A credential. It cannot be printed, compared or serialised by accident.
class Secret {
 public:
  Secret() = default;
  Secret(std::string value) : value_(detail::SecretRegistry::hold(std::move(value))) {}
  Secret(const char* value) : Secret(std::string(value != nullptr ? value : "")) {}

  [[nodiscard]] const std::string& reveal() const {
    static const std::string none;
    return value_ ? *value_ : none;
  }
  [[nodiscard]] bool empty() const { return !value_; }

  /// `text` with each occurrence of the secret masked, for messages that quote a server.
  [[nodiscard]] std::string redact(std::string text) const {
    constexpr std::string_view mask = "[redacted]";
    if (empty()) return text;
    std::string masked;
    std::size_t from = 0;
    for (auto at = text.find(*value_); at != std::string::npos; at = text.find(*value_, from)) {
      masked.append(text, from, at - from).append(mask);
      from = at + value_->size();
    }
    return masked.append(text, from);
  }

 private:
  std::shared_ptr<const std::string> value_;
};

}  // namespace paddock
