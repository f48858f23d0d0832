#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

/// A store that keeps nothing.
class NoSnapshotStore final : public SnapshotStore {
 public:
  [[nodiscard]] std::string location() const override { return "the store that keeps nothing"; }
  void put(const std::string& /*name*/, std::string_view /*bytes*/) override {}
  std::optional<std::string> get(const std::string& /*name*/, std::uint64_t /*offset*/,
                                 std::uint64_t /*size*/) override {
    return std::nullopt;
  }
  std::vector<Blob> list(std::string_view /*prefix*/) override { return {}; }
  void remove(std::span<const std::string> /*names*/) override {}
  [[nodiscard]] Hold lock(Sharing /*sharing*/, const std::stop_token& /*stop*/) override { return nullptr; }
  [[nodiscard]] Hold pin(std::string_view /*snapshot_id*/) override { return nullptr; }
  [[nodiscard]] bool pinned(std::string_view /*snapshot_id*/) override { return false; }
  [[nodiscard]] bool discards() const override { return true; }
};

}  // namespace paddock::detail
