#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include <paddock/core/stop.hpp>
#include <paddock/stores/s3_bucket.hpp>

namespace paddock {

struct S3StoreOptions {
  int attempts = 5;                                              ///< For each request that has a transient failure.
  Duration first_backoff_time = std::chrono::milliseconds(200);  ///< Between attempts. It doubles, up to 10 s.
  Duration idle_timeout = std::chrono::seconds(30);              ///< How long the service may be silent.
  /// How long the lock and the pins of a machine that has crashed remain valid.
  std::chrono::seconds lease_time{60};
  /// The store writes nothing, not even a lock, so garbage collection on another machine can make a restore fail.
  bool read_only = false;
  /// Returns credentials to use instead of the bucket's, which is useful if they expire. It is called for each request,
  /// on any thread.
  std::function<S3Credentials()> credentials{};
  std::optional<std::string> proxy{};  ///< An http:// proxy, or "" for none. Unset, the usual variables decide.
};

}  // namespace paddock
