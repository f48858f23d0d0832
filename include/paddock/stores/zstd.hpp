#pragma once

#include <zstd.h>

#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/sandbox/snapshot_store.hpp>

// Needs the CMake component `zstd`.
namespace paddock {
namespace detail {

// Creating a context takes longer than compressing a small file, so each thread keeps one.
inline std::string zstd_compress(std::string_view bytes) {
  constexpr int level = 1;
  thread_local const std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  if (!context) throw std::bad_alloc();
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const auto size = ZSTD_compressCCtx(context.get(), frame.data(), frame.size(), bytes.data(), bytes.size(), level);
  if (ZSTD_isError(size) != 0) throw StoreError(std::string("cannot compress: ") + ZSTD_getErrorName(size));
  frame.resize(size);
  return frame;
}

inline std::optional<std::string> zstd_decompress(std::string_view frame, std::size_t max_bytes) {
  thread_local const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());  // It reports errors as huge values.
  if (size > max_bytes) return std::nullopt;
  std::string bytes(size, '\0');
  if (ZSTD_decompressDCtx(context.get(), bytes.data(), size, frame.data(), frame.size()) != size) return std::nullopt;
  return bytes;
}

}  // namespace detail

/// For `SnapshotOptions::compression`.
inline constexpr Compression zstd{detail::zstd_compress, detail::zstd_decompress};

}  // namespace paddock
