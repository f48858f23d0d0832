#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// Reports the progress of one step, and notices a request to stop. Thread-safe.
class ProgressReporter {
 public:
  ProgressReporter(const TransferOptions& options, Progress totals) : options_(options), progress_(totals) {
    throw_if_stopped(options_.stop);
    if (reports()) options_.progress(progress_);
  }

  void advance(std::uint64_t files, std::uint64_t bytes) {
    throw_if_stopped(options_.stop);
    if (!reports()) return;
    const std::lock_guard lock(mutex_);
    progress_.files = std::min(progress_.files + files, progress_.total_files);
    progress_.bytes = std::min(progress_.bytes + bytes, progress_.total_bytes);
    if (Clock::now() - reported_ < std::chrono::milliseconds(50)) return;
    options_.progress(progress_);
    reported_ = Clock::now();
  }

  void finish() {
    progress_.files = progress_.total_files;
    progress_.bytes = progress_.total_bytes;
    if (reports()) options_.progress(progress_);
  }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool reports() const { return options_.progress && progress_.total_files > 0; }

  const TransferOptions& options_;
  std::mutex mutex_;
  Progress progress_;
  Clock::time_point reported_ = Clock::now();
};

/// Calls `work` with each of `[0, count)`, on several threads. The default number of threads suits work that waits for
/// a server. Rethrows the first exception, once all threads have ended.
inline void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work,
                         std::size_t most_threads = 16) {
  if (count == 0) return;
  std::atomic<std::size_t> next{0};
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto drain = [&] {
    try {
      for (auto index = next++; index < count; index = next++) work(index);
    } catch (...) {
      next = count;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads(std::min(count, most_threads) - 1);
    for (auto& thread : threads) thread = std::jthread(drain);
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

/// Returns the number of threads to use for work on local files.
inline std::size_t file_threads() {
  static const std::size_t count = std::clamp(std::thread::hardware_concurrency(), 1U, 4U);
  return count;
}

/// Calls `work(begin, end)` over `[0, count)` in batches. With one thread, it makes a single call.
inline void parallel_for_batches(std::size_t count, std::size_t threads,
                                 const std::function<void(std::size_t, std::size_t)>& work) {
  constexpr std::size_t batch = 128;
  if (count == 0) return;
  if (threads == 1 || count <= batch) return work(0, count);
  parallel_for((count + batch - 1) / batch,
               [&](std::size_t index) { work(index * batch, std::min((index + 1) * batch, count)); }, threads);
}

}  // namespace paddock::detail
