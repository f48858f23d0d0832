#pragma once

#include <paddock/core/secret.hpp>

#include <cstddef>
#include <map>
#include <mutex>

#include <paddock/detail/core/masker.hpp>

namespace paddock {
namespace detail {

struct SecretRegistry {
  struct Entry {
    std::size_t holders = 0;
    std::shared_ptr<const Masker> masker{};  ///< Made when it is first needed.
  };

  std::mutex mutex;
  std::map<std::string, Entry> values;
  std::shared_ptr<const Masker> all;  ///< Null once a value has come or gone.

  /// It is never destroyed, since a Secret with static lifetime may outlive any other object.
  static SecretRegistry& get() {
    static auto* const registry = new SecretRegistry;
    return *registry;
  }
};

PADDOCK_INLINE std::shared_ptr<const std::string> hold_secret(std::string value) {
  if (value.empty()) return nullptr;
  SecretRegistry& registry = SecretRegistry::get();
  std::unique_lock lock(registry.mutex);
  const auto entry = registry.values.try_emplace(std::move(value)).first;
  if (entry->second.holders++ == 0) registry.all.reset();
  lock.unlock();
  return {&entry->first, [&registry, entry](const std::string*) {
            const std::lock_guard erasing(registry.mutex);
            if (--entry->second.holders != 0) return;
            registry.values.erase(entry);
            registry.all.reset();
          }};
}

PADDOCK_INLINE std::shared_ptr<const Masker> live_masker() {
  SecretRegistry& registry = SecretRegistry::get();
  const std::lock_guard lock(registry.mutex);
  if (registry.all) return registry.all;
  auto all = std::make_shared<Masker>();
  for (auto& [value, entry] : registry.values) {
    if (!entry.masker) {
      auto own = std::make_shared<Masker>();
      own->hide_named({}, value);
      own->hide_variable({}, value);
      entry.masker = std::move(own);
    }
    all->add(entry.masker);
  }
  return registry.all = std::move(all);
}

PADDOCK_INLINE void hide_live_secrets_strictly(Masker& masker) {
  masker.add(live_masker());
  SecretRegistry& registry = SecretRegistry::get();
  const std::lock_guard lock(registry.mutex);
  for (const auto& [value, entry] : registry.values) {
    if (!is_distinctive(value)) masker.hide_strictly(value);
  }
}

PADDOCK_INLINE std::string redact_secrets(std::string text) { return (*live_masker())(std::move(text)); }

}  // namespace detail

PADDOCK_INLINE std::string Secret::redact(std::string text) const {
  detail::Masker masker;
  masker.hide(reveal());
  return masker(std::move(text));
}

}  // namespace paddock
