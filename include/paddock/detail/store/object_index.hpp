#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

struct DigestHash {
  std::size_t operator()(const Digest& digest) const noexcept {
    std::size_t hash = 0;
    std::memcpy(&hash, digest.bytes.data(), sizeof hash);
    return hash;
  }
};

/// Says where each copy of each object lies. It is a hash table whose chains are row numbers, so a copy takes about 60
/// bytes and no allocation of its own, and growing moves no row.
class ObjectIndex {
 public:
  struct Copy {
    Digest digest{};
    const std::string* pack = nullptr;  ///< The name, which must stay for as long as the copy is listed.
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
  };

  /// Makes room for that many more copies.
  void reserve_more(std::size_t count) {
    const std::size_t wanted = copies_.size() + count;
    if (wanted >= none) throw StoreError("the store has more objects than can be indexed");
    if (wanted > heads_.size()) relink(std::bit_ceil(wanted));
  }

  void add(const Copy& copy) {
    reserve_more(1);
    next_.push_back(none);
    copies_.push_back(copy);
    link(copies_.size() - 1);
  }

  /// Returns the newest copy of the object that `fits`, or null.
  template <std::predicate<const Copy&> Fits>
  [[nodiscard]] const Copy* find(const Digest& digest, const Fits& fits) const {
    if (heads_.empty()) return nullptr;
    for (std::uint32_t row = heads_[bucket_of(digest)]; row != none; row = next_[row]) {
      if (const Copy& copy = copies_[row]; copy.digest == digest && fits(copy)) return &copy;
    }
    return nullptr;
  }

  /// Forgets the copies of one object in one pack.
  void erase(const Digest& digest, const std::string& pack) {
    if (heads_.empty()) return;
    for (std::uint32_t* row = &heads_[bucket_of(digest)]; *row != none;) {
      if (Copy& copy = copies_[*row]; copy.digest == digest && *copy.pack == pack) {
        copy.pack = nullptr;
        *row = next_[*row];
      } else {
        row = &next_[*row];
      }
    }
  }

  template <std::predicate<const Copy&> Matches>
  void erase_if(const Matches& matches) {
    std::erase_if(copies_, [&](const Copy& copy) { return copy.pack == nullptr || matches(copy); });
    next_.resize(copies_.size());
    relink(heads_.size());
  }

  template <std::invocable<const Copy&> Visit>
  void for_each(const Visit& visit) const {
    for (const Copy& copy : copies_) {
      if (copy.pack != nullptr) visit(copy);
    }
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  [[nodiscard]] std::size_t bucket_of(const Digest& digest) const { return DigestHash{}(digest) & (heads_.size() - 1); }

  void link(std::size_t row) {
    std::uint32_t& head = heads_[bucket_of(copies_[row].digest)];
    next_[row] = head;
    head = static_cast<std::uint32_t>(row);
  }

  void relink(std::size_t buckets) {
    heads_.assign(buckets, none);
    for (std::size_t row = 0; row < copies_.size(); ++row) {
      if (copies_[row].pack != nullptr) link(row);
    }
  }

  std::deque<Copy> copies_;          // an erased one has no pack
  std::vector<std::uint32_t> next_;  // for each copy, the next in its chain
  std::vector<std::uint32_t> heads_;
};

}  // namespace paddock::detail
