#include <paddock/detail/io/timer.hpp>

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <latch>
#include <memory>
#include <vector>

#include "support/support.hpp"

using pd::detail::StopScope;
using pd::detail::Timer;
using namespace std::chrono_literals;

TEST_CASE("A timer expires although a later one was set first, and a destroyed timer does not") {
  std::atomic<int> late_calls{0};
  std::promise<void> expired;
  {
    const Timer late(pd::Duration::max(), [&] { ++late_calls; });
    Timer replaced(1h, [&] { ++late_calls; });
    replaced = Timer(1ms, [&] { expired.set_value(); });
    expired.get_future().wait();
  }
  CHECK(late_calls == 0);
}

TEST_CASE("A callback that blocks holds up no other timer, and its own timer waits for it") {
  constexpr int count = 16;
  std::latch all_begun(count + 1);
  std::atomic<int> ended{0};
  std::vector<Timer> timers;
  timers.reserve(count);
  for (int i = 0; i < count; ++i) {
    timers.emplace_back(pd::Duration(i % 4 - 1), [&] {
      all_begun.arrive_and_wait();
      ++ended;
    });
  }
  all_begun.arrive_and_wait();
  timers.clear();
  CHECK(ended == count);
}

TEST_CASE("Many threads may set and destroy timers at once") {
  std::vector<std::future<bool>> threads(4);
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [] {
      bool right = true;
      for (int i = 0; i < 100; ++i) {
        right = right && !StopScope({}, 1h).expired();
        const StopScope soon({}, 0ms);
        right = right && !pd::sleep_for(1h, soon.token()) && soon.expired();
      }
      return right;
    });
  }
  for (auto& thread : threads) CHECK(thread.get());
}

TEST_CASE("A forked child has timers of its own, and can destroy those that it inherited", "[no-sanitizer]") {
  auto inherited = std::make_unique<StopScope>(std::stop_token(), 1h);
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const StopScope own({}, 1ms);
    inherited.reset();
    ::_exit(pd::sleep_for(1min, own.token()) ? 1 : 0);
  }
  int status = -1;
  CHECK(::waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
