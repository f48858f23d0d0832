#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include <paddock/detail/platform/sockets.hpp>

namespace paddock::detail {

/// The addresses whose first `bits` are those of `first`. Of an IPv6 address, only the first 32 bits count.
struct AddressBlock {
  std::uint32_t first;
  unsigned bits;

  [[nodiscard]] constexpr bool holds(std::uint32_t address) const { return (address ^ first) >> (32 - bits) == 0; }
};

constexpr std::uint32_t ipv4(std::uint32_t a, std::uint32_t b = 0, std::uint32_t c = 0, std::uint32_t d = 0) {
  return a << 24U | b << 16U | c << 8U | d;
}

inline bool is_public_ipv4(std::uint32_t address) {
  constexpr std::array<AddressBlock, 15> special{{
      {ipv4(0), 8},                  // this network
      {ipv4(10), 8},                 // private
      {ipv4(100, 64), 10},           // carrier-grade NAT
      {ipv4(127), 8},                // loopback
      {ipv4(168, 63, 129, 16), 32},  // Azure's platform services
      {ipv4(169, 254), 16},          // link-local, with most clouds' metadata services
      {ipv4(172, 16), 12},           // private
      {ipv4(192, 0, 0), 24},         // protocol assignments
      {ipv4(192, 0, 2), 24},         // documentation
      {ipv4(192, 88, 99), 24},       // 6to4 relays
      {ipv4(192, 168), 16},          // private
      {ipv4(198, 18), 15},           // benchmarking
      {ipv4(198, 51, 100), 24},      // documentation
      {ipv4(203, 0, 113), 24},       // documentation
      {ipv4(224), 3},                // multicast, reserved and broadcast
  }};
  return std::ranges::none_of(special, [&](const AddressBlock& block) { return block.holds(address); });
}

/// Loopback, IPv4-mapped, unique local, link-local and multicast addresses all lie outside global unicast.
inline bool is_public_ipv6(const std::array<std::uint32_t, 4>& words) {
  constexpr std::uint32_t nat64 = 0x0064ff9b;  // how a network without IPv4 reaches it
  if (words[0] == nat64 && words[1] == 0 && words[2] == 0) return is_public_ipv4(words[3]);
  constexpr AddressBlock global_unicast{0x20000000, 3};
  constexpr std::array<AddressBlock, 4> special{{
      {0x20010000, 23},  // protocol assignments, such as Teredo
      {0x20010db8, 32},  // documentation
      {0x20020000, 16},  // 6to4
      {0x3fff0000, 20},  // documentation
  }};
  return global_unicast.holds(words[0]) &&
         std::ranges::none_of(special, [&](const AddressBlock& block) { return block.holds(words[0]); });
}

/// Whether an IPv4 or IPv6 address is publicly routable. Returns false if the text is not an address.
inline bool is_public_address(const std::string& address) {
  const bool is_ipv6 = address.find(':') != std::string::npos;
  const auto bytes = os::parse_ip(is_ipv6 ? os::Family::ipv6 : os::Family::ipv4, address);
  if (!bytes) return false;
  std::array<std::uint32_t, 4> words{};
  for (std::size_t i = 0; i < bytes->size(); ++i) words[i / 4] = words[i / 4] << 8U | (*bytes)[i];
  return is_ipv6 ? is_public_ipv6(words) : is_public_ipv4(words[0]);
}

}  // namespace paddock::detail
