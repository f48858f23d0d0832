#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/container.hpp>

namespace paddock::detail::docker {

/// Pauses a sandbox's commands while files are read or changed, so that no command can put a symlink in place between
/// a check and its use. Many threads may hold it frozen at once, or many may hold it thawed. Thawing has priority.
class Freezer {
 public:
  struct Release {
    bool frozen;
    void operator()(Freezer* freezer) const { freezer->release(frozen); }
  };
  using Hold = std::unique_ptr<Freezer, Release>;

  [[nodiscard]] Hold frozen() {
    std::unique_lock lock(mutex_);
    const auto self = std::this_thread::get_id();
    changed_.wait(lock, [&] { return thawers_ == 0 || freezers_.contains(self); });
    try {
      for (Watched& watched : watched_) {
        // After a failed attempt to resume it, the container may or may not be paused.
        if (freezers_.empty()) set_paused(watched, false);
        set_paused(watched, true);
      }
    } catch (...) {
      if (freezers_.empty()) resume();
      throw;
    }
    freezers_.insert(self);
    return {this, Release{true}};
  }

  [[nodiscard]] Hold thawed() {
    std::unique_lock lock(mutex_);
    if (freezers_.contains(std::this_thread::get_id())) {
      throw SandboxError("a command cannot be started or killed from within a file call");
    }
    ++thawers_;
    changed_.wait(lock, [&] { return freezers_.empty(); });
    resume();
    return {this, Release{false}};
  }

  /// Adds a container that runs commands. The caller must hold the freezer thawed.
  void watch(const std::shared_ptr<Container>& container) {
    const std::lock_guard lock(mutex_);
    std::erase_if(watched_, [](const Watched& watched) { return watched.container.expired(); });
    watched_.push_back({container});
  }

  /// The watched containers that have not been removed.
  [[nodiscard]] std::vector<std::shared_ptr<Container>> containers() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<Container>> live;
    for (const Watched& watched : watched_) {
      if (auto found = watched.container.lock(); found && !found->removed()) live.push_back(std::move(found));
    }
    return live;
  }

 private:
  struct Watched {
    std::weak_ptr<Container> container;
    bool paused = false;
  };

  /// If the engine fails to resume a container, `thawed` tries again, and the next request reports it.
  void release(bool frozen) noexcept {
    const std::lock_guard lock(mutex_);
    if (frozen) {
      freezers_.erase(freezers_.find(std::this_thread::get_id()));
      if (freezers_.empty()) resume();
    } else {
      --thawers_;
    }
    changed_.notify_all();
  }

  void resume() noexcept {
    for (Watched& watched : watched_) ignoring_errors([&] { set_paused(watched, false); });
  }

  static void set_paused(Watched& watched, bool paused) {
    const auto container = watched.container.lock();
    if (!container || paused == watched.paused) return;
    try {
      if (container->removed()) throw ContainerGoneError();
      container->set_paused(paused);
      watched.paused = paused;
    } catch (const ContainerGoneError&) {
      container->remove();  // This waits for a removal in progress.
      watched.container.reset();
    } catch (const NotPausedError&) {
      if (paused) throw;
      watched.paused = false;  // Someone else has resumed it.
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multiset<std::thread::id> freezers_;
  int thawers_ = 0;
  std::vector<Watched> watched_;
};

}  // namespace paddock::detail::docker
