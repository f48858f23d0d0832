#pragma once

#include <paddock/detail/platform/this_process.hpp>

#include <pthread.h>
#include <semaphore.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <system_error>
#include <thread>

#include <paddock/detail/core/encoding.hpp>

namespace paddock::detail::os {

PADDOCK_INLINE int process_id() { return ::getpid(); }

PADDOCK_INLINE std::uint32_t user_id() { return ::geteuid(); }

PADDOCK_INLINE std::uint32_t group_id() { return ::getegid(); }

PADDOCK_INLINE std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

PADDOCK_INLINE std::uint64_t page_bytes() { return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)); }

PADDOCK_INLINE std::span<char* const> environment() {
  std::size_t count = 0;
  while (environ != nullptr && environ[count] != nullptr) ++count;
  return {environ, count};
}

PADDOCK_INLINE void set_umask(std::uint32_t mask) { ::umask(mask); }

PADDOCK_INLINE std::optional<ProcessLimit> limit_on(Resource resource) {
  constexpr std::array resources{RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC};
  rlimit64 limit{};
  if (::getrlimit64(resources[static_cast<std::size_t>(resource)], &limit) != 0) return std::nullopt;
  return ProcessLimit{limit.rlim_cur, limit.rlim_max};
}

PADDOCK_INLINE void block_all_signals() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

PADDOCK_INLINE void block_sigpipe() {
  sigset_t broken_pipe;
  ::sigemptyset(&broken_pipe);
  ::sigaddset(&broken_pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
}

PADDOCK_INLINE void name_thread(const char* name) { ::pthread_setname_np(::pthread_self(), name); }

PADDOCK_INLINE std::stop_token catch_termination() {
  static sem_t signalled;  // one of the few things that a handler may touch
  ::sem_init(&signalled, 0, 0);
  struct sigaction action{};
  action.sa_handler = [](int) { ::sem_post(&signalled); };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGTERM, SIGINT}) ::sigaction(signal, &action, nullptr);
  std::stop_source source;
  std::thread([source]() mutable {
    while (::sem_wait(&signalled) != 0) continue;
    source.request_stop();
  }).detach();
  return source.get_token();
}

PADDOCK_INLINE void call_in_forked_children(void (*handler)()) { ::pthread_atfork(nullptr, nullptr, handler); }

PADDOCK_INLINE std::chrono::nanoseconds time_since_boot() {
  std::timespec time{};
  (void)::clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

PADDOCK_INLINE std::tm utc_date(std::time_t time) {
  std::tm date{};
  return ::gmtime_r(&time, &date) != nullptr ? date : std::tm{};
}

PADDOCK_INLINE std::tm local_date(std::time_t time) {
  std::tm date{};
  return ::localtime_r(&time, &date) != nullptr ? date : std::tm{};
}

PADDOCK_INLINE std::time_t time_of_utc_date(std::tm date) { return ::timegm(&date); }

PADDOCK_INLINE std::optional<std::time_t> parse_utc_date(const std::string& text, const char* format) {
  std::tm date{};
  return ::strptime(text.c_str(), format, &date) != nullptr ? std::optional(::timegm(&date)) : std::nullopt;
}

}  // namespace paddock::detail::os

namespace paddock::detail {

PADDOCK_INLINE std::string random_hex(std::size_t digits) {
  std::string id(digits, '\0');
  // Asking the kernel each time keeps ids distinct after a fork.
  if (::getrandom(id.data(), id.size(), 0) != static_cast<ssize_t>(id.size())) {
    throw std::system_error(errno, std::generic_category(), "getrandom");
  }
  for (char& c : id) c = lower_hex_digits[static_cast<unsigned char>(c) & 0xFU];
  return id;
}

}  // namespace paddock::detail
