#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail::docker {

/// A shell that stays running in a container, since starting a process through the engine is slow.
class Shell {
 public:
  /// `prelude` defines functions, and prints nothing.
  Shell(const Container& container, std::string_view prelude)
      : engine_(container.engine()), channel_(container.exec({.argv = {"/bin/sh"}}).channel) {
    send(concat({scanner_.definition(), prelude}));
  }

  /// Starts a script, whose standard error joins its output. Its last note is its exit status.
  void begin(std::string_view script) {
    // The shell reads all of a compound command before it runs any, so it never waits for us while we wait for it.
    send(concat({"(", script, "\n) </dev/null 2>&1; paddock_note $?\n"}));
    busy_ = true;
  }

  /// Gives the output up to the next note to `sink`, and returns the note.
  std::string read(const ByteSink& sink) {
    for (;;) {
      const auto [bytes, note] = next_segment();
      if (!bytes.empty()) sink(bytes);
      if (!note) continue;
      busy_ = !ascii::number<int>(*note);
      return std::string(*note);
    }
  }

  /// The next piece of the output of a script that makes no notes. Empty at its end.
  std::string read_piece() {
    while (busy_) {
      const auto [bytes, note] = next_segment();
      busy_ = !note;
      if (!bytes.empty()) return std::string(bytes);
    }
    return {};
  }

  [[nodiscard]] bool busy() const { return busy_; }

 private:
  NoteScanner::Segment next_segment() {
    for (;;) {
      if (const auto segment = scanner_.next()) return *segment;
      const auto piece = channel_.read(engine_.idle_timeout());
      if (!piece) throw_disconnected();
      if (!piece->is_error) scanner_.feed(piece->bytes);
    }
  }

  void send(std::string_view text) {
    if (!channel_.send(text, engine_.idle_timeout())) throw_disconnected();
  }

  [[noreturn]] void throw_disconnected() {
    busy_ = true;
    engine_.fail("has stopped, or has stopped the sandbox's container");
  }

  const Engine& engine_;
  Channel channel_;
  NoteScanner scanner_;
  bool busy_ = false;
};

/// Lends shells to any number of threads. One that is returned in the middle of a script is dropped.
class ShellPool {
 public:
  struct ReturnToPool {
    ShellPool* pool;
    void operator()(Shell* shell) const {
      std::unique_ptr<Shell> owned(shell);
      const std::lock_guard lock(pool->mutex_);
      if (!shell->busy() && pool->idle_.size() < max_idle) pool->idle_.push_back(std::move(owned));
    }
  };
  using Lease = std::unique_ptr<Shell, ReturnToPool>;

  struct Outcome {
    bool ok = false;
    std::string output{};
  };

  ShellPool(const Container& container, std::string_view prelude) : container_(container), prelude_(prelude) {
    idle_.reserve(max_idle);
  }

  [[nodiscard]] Lease begin(std::string_view script) {
    Lease lease(take().release(), ReturnToPool{this});
    lease->begin(script);
    return lease;
  }

  Outcome run(std::string_view script) {
    Outcome outcome;
    outcome.ok = begin(script)->read([&](std::string_view bytes) { outcome.output += bytes; }) == "0";
    return outcome;
  }

 private:
  static constexpr std::size_t max_idle = 4;

  std::unique_ptr<Shell> take() {
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      auto shell = std::move(idle_.back());
      idle_.pop_back();
      return shell;
    }
    return std::make_unique<Shell>(container_, prelude_);
  }

  const Container& container_;
  const std::string_view prelude_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Shell>> idle_;
};

}  // namespace paddock::detail::docker
