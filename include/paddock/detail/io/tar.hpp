#pragma once

#include <algorithm>
#include <chrono>
#include <clocale>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <archive.h>
#include <archive_entry.h>

#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/holes.hpp>

// Tar archives as streams, through libarchive. Names are bytes, whatever the locale.
namespace paddock::detail {

/// An archive is damaged or cut short, or an entry cannot be written.
struct TarError : Error {
  using Error::Error;
};

struct TarEntry {
  enum class Kind : std::uint8_t { file, directory, symlink, hard_link, other };

  Kind kind = Kind::file;
  /// The name as stored, without a trailing slash. It may be absolute or contain "..".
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

inline constexpr int tar_block_bytes = 64 * limits::kib;

/// A libarchive handle, and the exception that one of its callbacks could not throw.
class TarHandle {
 public:
  TarHandle(archive* handle, std::string_view verb) : verb_(verb), handle_(handle, ::archive_free) {
    if (!handle_) throw std::bad_alloc();
  }

  TarHandle(const TarHandle&) = delete;  // Its callbacks hold the address of its owner.
  TarHandle& operator=(const TarHandle&) = delete;

  [[nodiscard]] archive* get() const { return handle_.get(); }

  /// Runs a callback's work, unless an earlier one failed or the archive was abandoned.
  template <class Work>
  la_ssize_t guard(const Work& work) noexcept {
    if (abandoned_ || failure_) return -1;
    try {
      return static_cast<la_ssize_t>(work());
    } catch (...) {
      failure_ = std::current_exception();
      return -1;
    }
  }

  void check(la_ssize_t result) const {
    if (failure_) std::rethrow_exception(failure_);
    if (result >= 0 || result == ARCHIVE_WARN) return;
    const char* reason = ::archive_error_string(get());
    fail(reason != nullptr ? reason : "it is damaged");
  }

  [[noreturn]] void fail(std::string_view reason) const {
    throw TarError(concat({"cannot ", verb_, " a tar archive: ", printable(abridge(reason, 300))}));
  }

  void abandon() { abandoned_ = true; }

 private:
  std::string_view verb_;
  std::exception_ptr failure_;
  bool abandoned_ = false;
  std::unique_ptr<archive, int (*)(archive*)> handle_;  // last, since freeing it may run a callback
};

/// Writes a pax archive to a sink, whose exceptions pass through. An archive that is not finished is left truncated.
class TarWriter {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit TarWriter(Sink sink, TarCompression compression = TarCompression::none) : sink_(std::move(sink)) {
    handle_.check(::archive_write_set_format_pax(handle_.get()));
    handle_.check(::archive_write_set_options(handle_.get(), "hdrcharset=BINARY"));
    if (compression == TarCompression::gzip) handle_.check(::archive_write_add_filter_gzip(handle_.get()));
    handle_.check(::archive_write_set_bytes_per_block(handle_.get(), tar_block_bytes));
    handle_.check(::archive_write_set_bytes_in_last_block(handle_.get(), 1));
    handle_.check(::archive_write_open(handle_.get(), this, nullptr, &emit, nullptr));
  }

  ~TarWriter() { handle_.abandon(); }

  /// A file's `size` bytes must follow, through `write`. Too many or too few are a TarError.
  void begin(const TarEntry& entry) {
    using Kind = TarEntry::Kind;
    check_file_is_whole();
    if (entry.kind == Kind::other) handle_.fail("an entry is not a file, folder or link");
    if ((entry.name + entry.target).find('\0') != std::string::npos) handle_.fail("a name holds a NUL");
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header(::archive_entry_new(), ::archive_entry_free);
    if (!header) throw std::bad_alloc();
    const std::chrono::nanoseconds mtime(entry.mtime_ns);
    const auto seconds = std::chrono::floor<std::chrono::seconds>(mtime);
    const mode_t type = entry.kind == Kind::directory ? AE_IFDIR : entry.kind == Kind::symlink ? AE_IFLNK : AE_IFREG;
    owed_ = entry.kind == Kind::file ? entry.size : 0;
    ::archive_entry_copy_pathname(header.get(), entry.name.c_str());
    ::archive_entry_set_mode(header.get(), type | entry.mode);
    ::archive_entry_set_uid(header.get(), entry.user);
    ::archive_entry_set_gid(header.get(), entry.group);
    ::archive_entry_set_mtime(header.get(), seconds.count(), (mtime - seconds).count());
    ::archive_entry_set_size(header.get(), static_cast<la_int64_t>(owed_));
    if (entry.kind == Kind::symlink) ::archive_entry_copy_symlink(header.get(), entry.target.c_str());
    if (entry.kind == Kind::hard_link) ::archive_entry_copy_hardlink(header.get(), entry.target.c_str());
    handle_.check(::archive_write_header(handle_.get(), header.get()));
  }

  void write(std::string_view bytes) {
    if (bytes.size() > owed_) handle_.fail("a file is longer than its stated size");
    owed_ -= bytes.size();
    if (!bytes.empty()) handle_.check(::archive_write_data(handle_.get(), bytes.data(), bytes.size()));
  }

  void finish() {
    check_file_is_whole();
    handle_.check(::archive_write_close(handle_.get()));
  }

 private:
  static la_ssize_t emit(archive* /*handle*/, void* writer, const void* bytes, std::size_t size) {
    auto& self = *static_cast<TarWriter*>(writer);
    return self.handle_.guard([&] {
      self.sink_({static_cast<const char*>(bytes), size});
      return size;
    });
  }

  void check_file_is_whole() const {
    if (owed_ != 0) handle_.fail("a file is shorter than its stated size");
  }

  Sink sink_;
  std::uint64_t owed_ = 0;
  TarHandle handle_{::archive_write_new(), "write"};
};

/// Reads a tar archive of any dialect, gzipped or not.
class TarReader {
 public:
  /// Gives the next piece, which must stay valid until the next call, or nothing at the end. Its exceptions pass
  /// through.
  using Source = std::function<std::string_view()>;

  explicit TarReader(Source source) : source_(std::move(source)) {
    handle_.check(::archive_read_support_format_tar(handle_.get()));
    handle_.check(::archive_read_support_filter_gzip(handle_.get()));
    handle_.check(::archive_read_open(handle_.get(), this, nullptr, &take, nullptr));
  }

  /// Borrows a whole archive.
  explicit TarReader(std::string_view bytes)
      : TarReader(Source([bytes]() mutable { return std::exchange(bytes, {}); })) {}

  /// Skips what is left of the last entry. Empty at the end, and so too for an archive that is cut between entries.
  [[nodiscard]] std::optional<TarEntry> next() {
    archive_entry* header = nullptr;
    const locale_t before = ::uselocale(plain_.get());
    const int result = ::archive_read_next_header(handle_.get(), &header);
    ::uselocale(before);
    handle_.check(result);
    if (result == ARCHIVE_EOF) return std::nullopt;
    TarEntry entry = describe(header);
    size_ = entry.kind == TarEntry::Kind::file ? entry.size : 0;
    given_ = block_offset_ = 0;
    block_ = {};
    return entry;
  }

  /// The next piece of the entry's content, valid until the next call. Empty at its end. A hole of a sparse
  /// file comes as pieces for which `is_hole` is true.
  [[nodiscard]] std::string_view read() {
    while (block_.empty() && given_ >= block_offset_) {
      const void* bytes = nullptr;
      std::size_t count = 0;
      la_int64_t offset = 0;
      const int result = ::archive_read_data_block(handle_.get(), &bytes, &count, &offset);
      handle_.check(result < 0 ? ARCHIVE_FATAL : result);
      if (result == ARCHIVE_EOF && given_ >= size_) return {};
      block_offset_ = result == ARCHIVE_EOF ? size_ : static_cast<std::uint64_t>(offset);
      if (result != ARCHIVE_EOF) block_ = {static_cast<const char*>(bytes), count};
      if (!block_.empty() && (block_offset_ < given_ || block_offset_ > size_)) {
        handle_.fail("the parts of a sparse file are out of order");
      }
    }
    const std::string_view piece =
        given_ < block_offset_ ? zero_block().substr(0, block_offset_ - given_) : std::exchange(block_, {});
    given_ += piece.size();
    return piece;
  }

 private:
  static la_ssize_t take(archive* /*handle*/, void* reader, const void** bytes) {
    auto& self = *static_cast<TarReader*>(reader);
    return self.handle_.guard([&] {
      const std::string_view piece = self.source_();
      *bytes = piece.data();
      return piece.size();
    });
  }

  static TarEntry describe(archive_entry* header) {
    using Kind = TarEntry::Kind;
    constexpr std::int64_t second = 1'000'000'000;
    constexpr std::int64_t latest = INT64_MAX / second - 1;
    const auto text = [](const char* bytes) { return std::string(bytes != nullptr ? bytes : ""); };
    const mode_t type = ::archive_entry_filetype(header);
    const char* shared = ::archive_entry_hardlink(header);
    TarEntry entry{.kind = shared != nullptr  ? Kind::hard_link
                           : type == AE_IFREG ? Kind::file
                           : type == AE_IFDIR ? Kind::directory
                           : type == AE_IFLNK ? Kind::symlink
                                              : Kind::other,
                   .name = text(::archive_entry_pathname(header)),
                   .target = text(shared != nullptr ? shared : ::archive_entry_symlink(header)),
                   .mode = ::archive_entry_perm(header),
                   .user = static_cast<std::uint32_t>(::archive_entry_uid(header)),
                   .group = static_cast<std::uint32_t>(::archive_entry_gid(header)),
                   .mtime_ns = std::clamp<std::int64_t>(::archive_entry_mtime(header), -latest, latest) * second +
                               ::archive_entry_mtime_nsec(header),
                   .size = static_cast<std::uint64_t>(::archive_entry_size(header))};
    if (entry.name.size() > 1 && entry.name.ends_with('/')) entry.name.pop_back();
    return entry;
  }

  Source source_;
  std::uint64_t size_ = 0;   // of the entry
  std::uint64_t given_ = 0;  // how much of it `read` has given
  std::uint64_t block_offset_ = 0;
  std::string_view block_;  // the next data, which may follow a hole
  /// In any other locale, libarchive would recode or normalise names.
  std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> plain_{::newlocale(LC_ALL_MASK, "C", nullptr),
                                                                              ::freelocale};
  TarHandle handle_{::archive_read_new(), "read"};
};

}  // namespace paddock::detail
