#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <paddock/stores/limits.hpp>

namespace paddock::detail {

/// Turns many small reads of a remote pack into one. A pack that is read only once or twice is not fetched whole.
/// Thread-safe.
class PackCache {
 public:
  using Fetch = std::function<std::optional<std::string>(std::uint64_t offset, std::uint64_t size)>;

  std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size,
                                 const Fetch& fetch) {
    constexpr int exact_reads = 2;
    if (offset > limits::cached_pack_bytes || size > limits::cached_pack_bytes - offset) return fetch(offset, size);
    const std::shared_ptr<Pack> pack = find(name);
    std::unique_lock reading(pack->mutex);
    if (!pack->start && pack->reads++ < exact_reads) {
      reading.unlock();
      return fetch(offset, size);
    }
    if (!pack->start) {
      pack->start = fetch(0, limits::cached_pack_bytes);
      if (!pack->start) return std::nullopt;
      make_room(*pack);
    }
    return pack->start->substr(std::min<std::uint64_t>(offset, pack->start->size()), size);
  }

  void forget(const std::string& name) {
    const std::lock_guard lock(mutex_);
    packs_.remove_if([&](const auto& pack) { return pack->name == name; });
  }

 private:
  struct Pack {
    std::string name;
    std::size_t weight = 0;  // Guarded by the cache's mutex.
    std::mutex mutex;
    int reads = 0;
    std::optional<std::string> start;
  };

  std::shared_ptr<Pack> find(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(packs_, [&](const auto& pack) { return pack->name == name; });
    if (found != packs_.end()) {
      packs_.splice(packs_.begin(), packs_, found);
    } else {
      packs_.emplace_front(std::make_shared<Pack>())->name = name;
      if (packs_.size() > limits::cached_packs) packs_.pop_back();
    }
    return packs_.front();
  }

  void make_room(Pack& filled) {
    const std::lock_guard lock(mutex_);
    filled.weight = filled.start->size();
    std::size_t total = 0;
    const auto overflows = [&](const auto& pack) { return (total += pack->weight) > limits::pack_cache_bytes; };
    packs_.erase(std::ranges::find_if(packs_, overflows), packs_.end());
  }

  std::mutex mutex_;
  std::list<std::shared_ptr<Pack>> packs_;  // The most recently read comes first.
};

}  // namespace paddock::detail
