#pragma once

#include <cstdint>
#include <string_view>

namespace paddock::detail {

/// The 64-bit FNV-1a hash. Unlike std::hash, it is the same in every build. It does not resist an attacker.
class Fnv1a {
 public:
  void add_number(std::uint64_t number) { state_ = (state_ ^ number) * 0x100'0000'01b3U; }
  void add(char c) { add_number(static_cast<unsigned char>(c)); }
  void add(std::string_view text) {
    for (const char c : text) add(c);
  }

  [[nodiscard]] std::uint64_t value() const { return state_; }
  /// It has 53 bits, so that every reader of JSON keeps it exact.
  [[nodiscard]] std::uint64_t short_value() const { return state_ >> 11U; }

  bool operator==(const Fnv1a&) const = default;

 private:
  std::uint64_t state_ = 0xcbf2'9ce4'8422'2325U;
};

}  // namespace paddock::detail
