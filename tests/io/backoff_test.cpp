#include <paddock/detail/io/retry.hpp>

#include <algorithm>
#include <chrono>
#include <optional>
#include <random>
#include <stop_token>

#include "support/support.hpp"

using pd::detail::Backoff;
using pd::detail::retry;
using pd::detail::RetryLimits;
using namespace std::chrono_literals;

namespace {
using Busy = pd::detail::Retryable<pd::StoreError>;
}  // namespace

TEST_CASE("Every pause keeps to the limits, and to what the server asks") {
  std::mt19937 random(17);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  for (int round = 0; round < 300; ++round) {
    const RetryLimits limits{.attempts = up_to(12),
                             .first_pause = pd::Duration(up_to(1000)),
                             .longest_pause = pd::Duration(up_to(20'000)),
                             .longest_requested_wait = pd::Duration(up_to(60'000))};
    Backoff backoff(limits);
    pd::Duration full = std::min(limits.first_pause, limits.longest_pause);
    for (int attempt = 1;; ++attempt, full = std::min(2 * full, limits.longest_pause)) {
      CAPTURE(round, attempt);
      const pd::Duration requested(up_to(2) == 0 ? up_to(30'000) : 0);
      const auto pause = backoff.next_pause(requested);
      REQUIRE(backoff.failures() == attempt);
      REQUIRE(pause.has_value() == (attempt < limits.attempts && requested <= limits.longest_requested_wait));
      if (!pause) break;
      REQUIRE(*pause >= std::max(requested, full - full / 4));
      REQUIRE(*pause <= std::max(requested, full));
    }
  }
}

TEST_CASE("Extreme limits overflow nothing") {
  Backoff endless({.time = pd::Duration::max(), .first_pause = 1ms, .longest_pause = pd::Duration::max()});
  for (int i = 0; i < 100; ++i) {
    const pd::Duration pause = endless.next_pause().value();
    REQUIRE((pause > 0ms && pause <= pd::detail::longest_wait));
  }
  CHECK(Backoff({.first_pause = pd::Duration::min()}).next_pause() == 0ms);
  CHECK_FALSE(Backoff({.time = 0ms}).next_pause());
  CHECK_FALSE(Backoff({.time = pd::Duration::min()}).next_pause());
}

TEST_CASE("Only transient errors are retried, and the last is rethrown") {
  int calls = 0;
  const auto third_works = [&] { return ++calls == 3 ? calls : throw Busy("busy"); };
  SECTION("until one works") { CHECK(retry<Busy>({.attempts = 3}, {}, third_works) == 3); }
  SECTION("up to the limit") {
    CHECK_THROWS_AS(retry<Busy>({.attempts = 2}, {}, third_works), Busy);
    CHECK(calls == 2);
  }
  SECTION("not another type") {
    CHECK_THROWS_AS(retry<pd::UserError>({}, {}, third_works), Busy);
    CHECK(calls == 1);
  }
  SECTION("not one that the filter refuses") {
    CHECK_THROWS_AS(retry<Busy>({}, {}, third_works, [](const Busy&) { return false; }), Busy);
    CHECK(calls == 1);
  }
  SECTION("not one that asks for too long a wait") {
    const auto asks = [&] { return ++calls == 2 ? calls : throw Busy("busy", 1h); };
    CHECK_THROWS_AS(retry<Busy>({.longest_requested_wait = 59min}, {}, asks), Busy);
    CHECK(calls == 1);
  }
}

TEST_CASE("A stop ends a pause and prevents a retry, but not the first attempt") {
  std::stop_source stop;
  Backoff backoff({.first_pause = 1h}, stop.get_token());
  CHECK_THROWS_AS(backoff.wait({}, [&](pd::Duration) { stop.request_stop(); }), pd::CancelledError);
  CHECK(retry<Busy>({}, stop.get_token(), [] { return 1; }) == 1);
  CHECK_THROWS_AS(retry<Busy>({}, stop.get_token(), [] { throw Busy("busy"); }), pd::CancelledError);
}
