#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <string_view>

#include <paddock/core/limits.hpp>
#include <paddock/detail/platform/files.hpp>

// A hole in a sparse file is passed around as a view of one shared block of zeros. Any sink can treat that as ordinary
// bytes, and a sink that supports holes recognises it by its address, without reading it.
namespace paddock::detail {

inline constexpr std::size_t zero_block_bytes = 256 * limits::kib;

inline std::string_view zero_block() {
  static std::array<char, zero_block_bytes> zeros{};  // not const, so that it takes no room in the program's file
  return {zeros.data(), zeros.size()};
}

inline bool is_hole(std::string_view piece) {
  const std::string_view zeros = zero_block();
  return std::greater_equal<>()(piece.data(), zeros.data()) && std::less<>()(piece.data(), zeros.data() + zeros.size());
}

/// `piece` is no larger than the block of zeros.
inline bool is_all_zeros(std::string_view piece) { return piece == zero_block().substr(0, piece.size()); }

template <class Sink>
void emit_hole(std::uint64_t bytes, const Sink& sink) {
  while (bytes > 0) {
    const std::string_view piece = zero_block().substr(0, bytes);
    bytes -= piece.size();
    sink(piece);
  }
}

/// Estimates a file's holes from its size and its count of 512-byte blocks. Small holes are not worth a system call.
inline std::uint64_t estimate_hole_bytes(std::uint64_t size, std::uint64_t blocks) {
  constexpr std::uint64_t block_bytes = 512;
  const std::uint64_t holes = blocks < size / block_bytes ? size - blocks * block_bytes : 0;
  return holes < zero_block_bytes ? 0 : holes;
}

/// Offsets in a file.
struct Extent {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// The first run of data from `offset` on, in a file of `size` bytes. Where the file system cannot tell, all is data.
inline Extent next_data(const Fd& file, std::uint64_t offset, std::uint64_t size) {
  const auto within = [&](std::uint64_t place) { return std::clamp(place, offset, size); };
  const auto begin = os::seek(file, os::From::next_data, offset);
  if (!begin) return {errno == ENXIO ? size : offset, size};
  const auto end = os::seek(file, os::From::next_hole, *begin);
  return {within(*begin), end > begin ? within(*end) : size};
}

/// Fills a new file, and leaves holes as holes. Its calls return false, with errno set, on failure.
class SparseWriter {
 public:
  explicit SparseWriter(const Fd& file) : file_(file) {}

  [[nodiscard]] bool write(std::string_view piece) {
    const std::uint64_t start = size_;
    size_ += piece.size();
    if (is_hole(piece)) {
      ends_in_hole_ = true;
      return true;
    }
    if (piece.empty()) return true;
    if (std::exchange(ends_in_hole_, false) && !os::seek(file_, os::From::start, start)) return false;
    return write_all(file_, piece);
  }

  [[nodiscard]] bool finish() const { return !ends_in_hole_ || os::resize(file_, size_); }

 private:
  const Fd& file_;
  std::uint64_t size_ = 0;
  bool ends_in_hole_ = false;
};

}  // namespace paddock::detail
