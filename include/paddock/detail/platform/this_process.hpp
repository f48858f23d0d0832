#pragma once

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include <paddock/core/config.hpp>

// This process's ids, limits, signals and clocks.
namespace paddock::detail::os {

PADDOCK_INLINE int process_id();
/// These return the effective user and group ids.
PADDOCK_INLINE std::uint32_t user_id();
PADDOCK_INLINE std::uint32_t group_id();
PADDOCK_INLINE std::string host_name();
PADDOCK_INLINE std::uint64_t page_bytes();
/// Each is NAME=VALUE.
PADDOCK_INLINE std::span<char* const> environment();
PADDOCK_INLINE void set_umask(std::uint32_t mask);

enum class Resource : std::uint8_t { file_bytes, open_files, processes };

/// UINT64_MAX means no limit.
struct ProcessLimit {
  std::uint64_t soft = 0;
  std::uint64_t hard = 0;
};

PADDOCK_INLINE std::optional<ProcessLimit> limit_on(Resource resource);

/// These three affect only the calling thread.
PADDOCK_INLINE void block_all_signals();
PADDOCK_INLINE void block_sigpipe();
PADDOCK_INLINE void name_thread(const char* name);

/// Blocks all signals in the calling thread while it lives. Threads that are started meanwhile keep them blocked.
class BlockedSignals {
 public:
  BlockedSignals() {
    ::pthread_sigmask(SIG_BLOCK, nullptr, &before_);
    block_all_signals();
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Handles the first SIGTERM and the first SIGINT by stopping the token. Call it once.
PADDOCK_INLINE std::stop_token catch_termination();

/// Has `handler` called in the child of every later `fork`. It may use only async-signal-safe functions.
PADDOCK_INLINE void call_in_forked_children(void (*handler)());

/// Unlike the steady clock, it runs while the machine sleeps.
PADDOCK_INLINE std::chrono::nanoseconds time_since_boot();
/// These return all zeros for a time that is out of range.
PADDOCK_INLINE std::tm utc_date(std::time_t time);
PADDOCK_INLINE std::tm local_date(std::time_t time);
PADDOCK_INLINE std::time_t time_of_utc_date(std::tm date);
/// `format` is as for `strptime`.
PADDOCK_INLINE std::optional<std::time_t> parse_utc_date(const std::string& text, const char* format);

}  // namespace paddock::detail::os

namespace paddock::detail {

/// Random hexadecimal digits for ids. Not for keys.
PADDOCK_INLINE std::string random_hex(std::size_t digits);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/this_process.ipp>
#endif
