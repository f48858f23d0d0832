#pragma once

#include <paddock/detail/io/tar.hpp>

#include <algorithm>
#include <chrono>
#include <clocale>
#include <exception>
#include <new>
#include <type_traits>
#include <utility>

#include <archive.h>
#include <archive_entry.h>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/holes.hpp>

namespace paddock::detail {

inline constexpr int tar_block_bytes = 64 * limits::kib;

/// A libarchive handle, and the exception that one of its callbacks could not throw.
class TarHandle {
 public:
  TarHandle(archive* handle, std::string_view verb) : verb_(verb), handle_(handle, ::archive_free) {
    if (!handle_) throw std::bad_alloc();
  }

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

struct TarWriter::State {
  Sink sink;
  std::uint64_t owed = 0;
  TarHandle handle{::archive_write_new(), "write"};

  static la_ssize_t emit(archive* /*handle*/, void* state, const void* bytes, std::size_t size) {
    auto& self = *static_cast<State*>(state);
    return self.handle.guard([&] {
      self.sink({static_cast<const char*>(bytes), size});
      return size;
    });
  }

  void check_paid() const {
    if (owed != 0) handle.fail("a file is shorter than its stated size");
  }
};

PADDOCK_INLINE TarWriter::TarWriter(Sink sink, TarCompression compression) : state_(std::make_unique<State>()) {
  state_->sink = std::move(sink);
  const TarHandle& handle = state_->handle;
  handle.check(::archive_write_set_format_pax(handle.get()));
  handle.check(::archive_write_set_options(handle.get(), "hdrcharset=BINARY"));
  if (compression == TarCompression::gzip) handle.check(::archive_write_add_filter_gzip(handle.get()));
  handle.check(::archive_write_set_bytes_per_block(handle.get(), tar_block_bytes));
  handle.check(::archive_write_set_bytes_in_last_block(handle.get(), 1));
  handle.check(::archive_write_open(handle.get(), state_.get(), nullptr, &State::emit, nullptr));
}

PADDOCK_INLINE TarWriter::~TarWriter() { state_->handle.abandon(); }

PADDOCK_INLINE void TarWriter::begin(const TarEntry& entry) {
  using Kind = TarEntry::Kind;
  state_->check_paid();
  if (entry.kind == Kind::other) state_->handle.fail("an entry is no file, folder or link");
  if ((entry.name + entry.target).find('\0') != std::string::npos) state_->handle.fail("a name holds a NUL");
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header(::archive_entry_new(), ::archive_entry_free);
  if (!header) throw std::bad_alloc();
  const std::chrono::nanoseconds mtime(entry.mtime_ns);
  const auto seconds = std::chrono::floor<std::chrono::seconds>(mtime);
  const mode_t type = entry.kind == Kind::directory ? AE_IFDIR : entry.kind == Kind::symlink ? AE_IFLNK : AE_IFREG;
  state_->owed = entry.kind == Kind::file ? entry.size : 0;
  ::archive_entry_copy_pathname(header.get(), entry.name.c_str());
  ::archive_entry_set_mode(header.get(), type | entry.mode);
  ::archive_entry_set_uid(header.get(), entry.user);
  ::archive_entry_set_gid(header.get(), entry.group);
  ::archive_entry_set_mtime(header.get(), seconds.count(), (mtime - seconds).count());
  ::archive_entry_set_size(header.get(), static_cast<la_int64_t>(state_->owed));
  if (entry.kind == Kind::symlink) ::archive_entry_copy_symlink(header.get(), entry.target.c_str());
  if (entry.kind == Kind::hard_link) ::archive_entry_copy_hardlink(header.get(), entry.target.c_str());
  state_->handle.check(::archive_write_header(state_->handle.get(), header.get()));
}

PADDOCK_INLINE void TarWriter::write(std::string_view bytes) {
  if (bytes.size() > state_->owed) state_->handle.fail("a file is longer than its stated size");
  state_->owed -= bytes.size();
  if (!bytes.empty()) state_->handle.check(::archive_write_data(state_->handle.get(), bytes.data(), bytes.size()));
}

PADDOCK_INLINE void TarWriter::finish() {
  state_->check_paid();
  state_->handle.check(::archive_write_close(state_->handle.get()));
}

struct TarReader::State {
  Source source;
  std::uint64_t size = 0;   // of the entry
  std::uint64_t given = 0;  // how much of it `read` has given
  std::uint64_t block_offset = 0;
  std::string_view block;  // the next data, which may follow a hole
  /// In any other locale, libarchive would recode or normalise names.
  std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> plain{::newlocale(LC_ALL_MASK, "C", nullptr),
                                                                             ::freelocale};
  TarHandle handle{::archive_read_new(), "read"};

  static la_ssize_t take(archive* /*handle*/, void* state, const void** bytes) {
    auto& self = *static_cast<State*>(state);
    return self.handle.guard([&] {
      const std::string_view piece = self.source();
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
};

PADDOCK_INLINE TarReader::TarReader(Source source) : state_(std::make_unique<State>()) {
  state_->source = std::move(source);
  const TarHandle& handle = state_->handle;
  handle.check(::archive_read_support_format_tar(handle.get()));
  handle.check(::archive_read_support_filter_gzip(handle.get()));
  handle.check(::archive_read_open(handle.get(), state_.get(), nullptr, &State::take, nullptr));
}

PADDOCK_INLINE TarReader::TarReader(std::string_view bytes)
    : TarReader(Source([bytes]() mutable { return std::exchange(bytes, {}); })) {}

PADDOCK_INLINE TarReader::~TarReader() = default;

PADDOCK_INLINE std::optional<TarEntry> TarReader::next() {
  archive_entry* header = nullptr;
  const locale_t before = ::uselocale(state_->plain.get());
  const int result = ::archive_read_next_header(state_->handle.get(), &header);
  ::uselocale(before);
  state_->handle.check(result);
  if (result == ARCHIVE_EOF) return std::nullopt;
  TarEntry entry = State::describe(header);
  state_->size = entry.kind == TarEntry::Kind::file ? entry.size : 0;
  state_->given = state_->block_offset = 0;
  state_->block = {};
  return entry;
}

PADDOCK_INLINE std::string_view TarReader::read() {
  State& state = *state_;
  while (state.block.empty() && state.given >= state.block_offset) {
    const void* bytes = nullptr;
    std::size_t count = 0;
    la_int64_t offset = 0;
    const int result = ::archive_read_data_block(state.handle.get(), &bytes, &count, &offset);
    state.handle.check(result < 0 ? ARCHIVE_FATAL : result);
    if (result == ARCHIVE_EOF && state.given >= state.size) return {};
    state.block_offset = result == ARCHIVE_EOF ? state.size : static_cast<std::uint64_t>(offset);
    if (result != ARCHIVE_EOF) state.block = {static_cast<const char*>(bytes), count};
    if (!state.block.empty() && (state.block_offset < state.given || state.block_offset > state.size)) {
      state.handle.fail("the parts of a sparse file are out of order");
    }
  }
  const std::string_view piece = state.given < state.block_offset
                                     ? zero_block().substr(0, state.block_offset - state.given)
                                     : std::exchange(state.block, {});
  state.given += piece.size();
  return piece;
}

}  // namespace paddock::detail
