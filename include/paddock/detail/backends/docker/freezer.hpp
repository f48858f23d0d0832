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

/// Pauses a sandbox's commands while files are read or changed, so that none can swap a link in between a check and
/// its use. Any number of threads may hold it frozen, or else thawed. Those that want it thawed go first.
class Freezer {
 public:
  class Hold {
   public:
    Hold(Freezer& freezer, bool frozen) : freezer_(freezer), frozen_(frozen) {
      frozen ? freezer.freeze() : freezer.thaw();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { freezer_.release(frozen_); }

   private:
    Freezer& freezer_;
    bool frozen_;
  };

  [[nodiscard]] Hold frozen() { return {*this, true}; }
  [[nodiscard]] Hold thawed() { return {*this, false}; }

  /// Adds a container of commands. The caller holds it thawed.
  void watch(const std::shared_ptr<Container>& container) {
    const std::lock_guard lock(mutex_);
    std::erase_if(watched_, [](const Watched& watched) { return watched.container.expired(); });
    watched_.push_back({container});
  }

 private:
  struct Watched {
    std::weak_ptr<Container> container;
    bool paused = false;
  };

  void freeze() {
    std::unique_lock lock(mutex_);
    const auto self = std::this_thread::get_id();
    changed_.wait(lock, [&] { return thawers_ == 0 || freezers_.contains(self); });
    try {
      for (Watched& watched : watched_) {
        // After a resumption that failed, nobody knows whether the container is still paused.
        if (freezers_.empty()) set_paused(watched, false);
        set_paused(watched, true);
      }
    } catch (...) {
      if (freezers_.empty()) resume();
      throw;
    }
    freezers_.insert(self);
  }

  void thaw() {
    std::unique_lock lock(mutex_);
    if (freezers_.contains(std::this_thread::get_id())) {
      throw SandboxError("a command cannot be started or killed from within a file call");
    }
    ++thawers_;
    changed_.wait(lock, [&] { return freezers_.empty(); });
    resume();
  }

  /// If the engine fails to resume a container, `thaw` tries again, and the next request reports it.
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
      container->remove();  // waits for a removal that is under way
      watched.container.reset();
    } catch (const NotPausedError&) {
      if (paused) throw;
      watched.paused = false;  // someone else has resumed it
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multiset<std::thread::id> freezers_;
  int thawers_ = 0;
  std::vector<Watched> watched_;
};

}  // namespace paddock::detail::docker
