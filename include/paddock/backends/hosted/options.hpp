#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include <paddock/core/stop.hpp>
#include <paddock/net/http.hpp>

namespace paddock {

/// The options that all hosted backends share.
struct HostedOptions {
  /// How long a sandbox lives after its last keep-alive request, which an open session sends three times as often. It
  /// limits what a crashed process costs.
  Duration lifetime = std::chrono::minutes(10);
  /// The time limit for a sandbox to start, pause or resume, and for a command to start.
  Duration start_timeout = std::chrono::minutes(5);
  /// How often a request is tried in all, where that is safe, and the first wait, which then doubles.
  int attempts = 5;
  Duration first_backoff_time = std::chrono::milliseconds(500);
  /// The workspace's absolute path in the sandbox. Empty means the backend's usual one.
  std::string root{};
  /// Where this machine keeps each sandbox's baseline and lock. Empty means the user's own folder under TMPDIR.
  std::filesystem::path folder{};
  HttpOptions http{};
};

}  // namespace paddock
