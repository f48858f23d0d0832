#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <paddock/detail/sandbox/cloud_storage.hpp>
#include <paddock/detail/workspace/session_warnings.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// The cloud mounts of one sandbox. Thread-safe.
class CloudLinks {
 public:
  /// Starts the mounts and rewrites `manifest` for the backend: each cloud entry becomes a host mount or a plain
  /// folder.
  CloudLinks(ManifestSpec& manifest, std::string_view sandbox_id, const std::stop_token& stop) {
    for (Entry& entry : manifest.entries) {
      auto* mount = std::get_if<source::Mount>(&entry.source);
      if (mount == nullptr || !mount->cloud) continue;
      links_.push_back(mount->cloud->link(entry, manifest, sandbox_id, stop));
      if (mount->writable) writable_.push_back(links_.back().get());
      if (mount->copied) {
        entry.source = source::Dir{};
      } else {
        *mount = {.host = links_.back()->host(), .writable = mount->writable, .from_cloud = true};
      }
    }
  }

  void begin(SessionDriver& sandbox, const std::stop_token& stop) {
    for (const auto& link : links_) link->begin(sandbox, stop);
    begun_ = true;
  }

  /// Flushes every writable mount, and then rethrows the first error.
  void flush(SessionDriver& sandbox, SessionWarnings& warnings, CloudLink::Commands commands,
             const std::stop_token& stop = {}) {
    const std::lock_guard lock(mutex_);
    std::exception_ptr failure;
    for (CloudLink* link : writable_) {
      try {
        link->flush(sandbox, commands, stop);
      } catch (...) {
        if (!failure) failure = std::current_exception();
      }
      for (std::string& notice : link->take_notices()) warnings.add_cloud_notice(std::move(notice));
    }
    if (failure) std::rethrow_exception(failure);
  }

  /// Stops the sandbox so that no command can write any more, and flushes for the last time.
  void finish(SessionDriver& sandbox, SessionWarnings& warnings) {
    if (!begun_ || writable_.empty()) return;
    ignoring_errors([&] { sandbox.stop(); });  // a mount can be flushed even if its sandbox is lost
    flush(sandbox, warnings, CloudLink::Commands::stopped);
  }

  void close() {
    const std::lock_guard lock(mutex_);
    writable_.clear();
    links_.clear();
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<CloudLink>> links_;
  std::vector<CloudLink*> writable_;
  bool begun_ = false;
};

}  // namespace paddock::detail
