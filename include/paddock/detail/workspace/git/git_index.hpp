#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

#include <boost/endian/conversion.hpp>

#include <paddock/sandbox/limits.hpp>

namespace paddock::detail {

/// Gives `visit` the path and the object id, as bytes, of each entry in a git index of version 2, 3 or 4 whose ids have
/// `id_bytes`. Returns false, possibly after some calls, if it is not such an index.
template <std::invocable<const std::string&, std::string_view> Visit>
bool for_each_index_entry(std::string_view index, std::size_t id_bytes, Visit visit) {
  constexpr std::size_t header_bytes = 12;
  constexpr std::size_t stat_bytes = 40;
  constexpr std::size_t longest_stated = 0xFFF;
  if (index.size() < header_bytes || !index.starts_with("DIRC")) return false;
  const auto* bytes = reinterpret_cast<const unsigned char*>(index.data());
  const bool compressed = boost::endian::load_big_u32(bytes + 4) == 4;
  const std::size_t count = std::min<std::size_t>(boost::endian::load_big_u32(bytes + 8), limits::tree_entries);

  std::string path;
  std::size_t path_bytes = 0;
  for (std::size_t start = header_bytes, seen = 0; seen < count; ++seen) {
    std::size_t at = start + stat_bytes + id_bytes;
    if (at + 4 > index.size()) return false;
    const unsigned flags = boost::endian::load_big_u16(bytes + at);
    at += (flags & 0x4000U) != 0 ? 4 : 2;
    // Version 4 says how much to drop from the end of the previous path.
    std::size_t dropped = compressed ? 0 : path.size();
    for (bool more = compressed; more && at < index.size(); ++at) {
      more = bytes[at] >= 0x80;
      dropped = (dropped << 7U) + (bytes[at] & 0x7FU) + (more ? 1 : 0);
    }
    const auto end = index.find('\0', at);
    if (end == std::string_view::npos || dropped > path.size()) return false;
    path.replace(path.size() - dropped, dropped, index.substr(at, end - at));
    path_bytes += path.size();
    if (std::min(path.size(), longest_stated) != (flags & longest_stated) || path_bytes > limits::tree_path_bytes) {
      return false;
    }
    visit(path, index.substr(start + stat_bytes, id_bytes));
    start = compressed ? end + 1 : start + (end - start + 8) / 8 * 8;
  }
  return true;
}

}  // namespace paddock::detail
