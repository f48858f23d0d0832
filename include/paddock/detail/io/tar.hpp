#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>

// Tar archives as streams, through libarchive. Names are bytes, whatever the locale.
namespace paddock::detail {

/// An archive is damaged or cut short, or an entry cannot be written.
struct TarError : Error {
  using Error::Error;
};

struct TarEntry {
  enum class Kind : std::uint8_t { file, directory, symlink, hard_link, other };

  Kind kind = Kind::file;
  /// As the archive has it, but for a last slash. It may be absolute or hold "..".
  std::string name{};
  /// What a symlink holds, or the name of the earlier entry that a hard link shares.
  std::string target{};
  std::uint32_t mode = 0644;  ///< The permission bits alone.
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  std::int64_t mtime_ns = 0;
  std::uint64_t size = 0;

  bool operator==(const TarEntry&) const = default;
};

enum class TarCompression : std::uint8_t { none, gzip };

/// Writes a pax archive to a sink, whose exceptions pass through. One that is not finished stays cut short.
class TarWriter {
 public:
  using Sink = std::function<void(std::string_view)>;

  PADDOCK_INLINE explicit TarWriter(Sink sink, TarCompression compression = TarCompression::none);
  PADDOCK_INLINE ~TarWriter();

  /// A file's `size` bytes must follow, through `write`. Too many or too few are a TarError.
  PADDOCK_INLINE void begin(const TarEntry& entry);
  PADDOCK_INLINE void write(std::string_view bytes);
  PADDOCK_INLINE void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Reads a tar archive of any dialect, gzipped or not.
class TarReader {
 public:
  /// Gives the next piece, which must stay valid until the next call, or nothing at the end. Its exceptions pass
  /// through.
  using Source = std::function<std::string_view()>;

  PADDOCK_INLINE explicit TarReader(Source source);
  /// Borrows a whole archive.
  PADDOCK_INLINE explicit TarReader(std::string_view bytes);
  PADDOCK_INLINE ~TarReader();

  /// Skips what is left of the last entry. Empty at the end, and so too for an archive that is cut between entries.
  [[nodiscard]] PADDOCK_INLINE std::optional<TarEntry> next();
  /// The next piece of the entry's content, valid until the next call. Empty at its end. A hole of a sparse
  /// file comes as pieces for which `is_hole` is true.
  [[nodiscard]] PADDOCK_INLINE std::string_view read();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/tar.ipp>
#endif
