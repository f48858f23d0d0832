#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/stores/s3/s3_client.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail::s3 {

/// Implements a store's lock and pins as objects that expire unless renewed. See docs/formats.md. It is thread-safe.
///
/// Each side writes its own lease and then lists the other's, so at least one of them sees the other. A shared lease
/// serves all threads and is kept between uses. Only a garbage collector reads pins, and the lease excludes it, so pins
/// need not be written until the lease ends.
class Leases : public std::enable_shared_from_this<Leases> {
 public:
  using Hold = SnapshotStore::Hold;

  Leases(Client client, std::chrono::seconds lifetime)
      : client_(std::move(client)), lifetime_(lifetime), pins_name_(new_name(pins_prefix)) {
    renewer_ = std::jthread([this](const std::stop_token& stop) {
      while (sleep_for(std::min(Duration(lifetime_) / 8, Duration(2000)), stop)) ignoring_errors([&] { renew(stop); });
    });
  }

  ~Leases() {
    renewer_ = {};
    ignoring_errors([&] { release(StopScope({}, std::chrono::seconds(5)).token()); });
  }

  [[nodiscard]] Hold share(const std::stop_token& stop) {
    for (Backoff backoff(lock_polling, stop);; backoff.wait()) {
      if (Hold hold = join()) return hold;
      const std::lock_guard acquire_lock(acquire_mutex_);
      if (Hold hold = join()) return hold;
      if (locked([&] { return collectors_ > 0; })) continue;
      if (backoff.failures() > 0 && !other_leases(exclusive_prefix).empty()) continue;
      Hold hold = acquire(shared_prefix);
      if (!hold || !other_leases(exclusive_prefix).empty()) continue;
      locked([&] { joinable_ = true; });
      return hold;
    }
  }

  [[nodiscard]] Hold exclude(const std::stop_token& stop) {
    locked([&] { ++collectors_; });
    const Hold waiting(this, [this](const void* /*unused*/) { locked([&] { --collectors_; }); });
    Hold hold;
    for (Backoff backoff(lock_polling, stop);; backoff.wait()) {
      if (!hold) hold = acquire(exclusive_prefix);
      if (!hold) continue;
      const std::set<std::string> competitors = other_leases(exclusive_prefix);
      if (!competitors.empty() && *competitors.begin() < locked([&] { return name_; })) hold.reset();
      if (competitors.empty() && other_leases(shared_prefix).empty()) break;
    }
    check();
    locked([&, pins = read_pins()] { foreign_pins_ = pins; });
    return hold;
  }

  [[nodiscard]] Hold pin(const std::string& id) {
    const bool covered = locked([&] {
      ++pins_[id];
      return users_ > 0;
    });
    Hold hold(this, [self = shared_from_this(), id](const void* /*unused*/) {
      self->locked([&] {
        if (--self->pins_[id] == 0) self->pins_.erase(id);
      });
    });
    if (!covered) {
      const std::lock_guard write_lock(write_mutex_);
      write_pins(false, {});
    }
    return hold;
  }

  [[nodiscard]] bool pinned(const std::string& id) {
    std::unique_lock lock(mutex_);
    if (pins_.contains(id)) return true;
    if (foreign_pins_) return foreign_pins_->contains(id);
    lock.unlock();
    return read_pins().contains(id);
  }

  /// Throws if the lock is in use here but others may no longer respect it.
  void check() {
    if (!locked([&] { return users_ > 0 && now() >= valid_until_; })) return;
    throw StoreUnavailableError(concat({"the lock on ", client_.location(), " could not be renewed in time"}));
  }

  /// Returns the name of the lease in use, or an empty string. While the name stays the same, no other machine has
  /// collected garbage.
  [[nodiscard]] std::string current() {
    return locked([&] { return users_ > 0 ? name_ : ""; });
  }

  void remove_expired() const {
    for (const Object& lease : client_.list("lease-")) {
      if (has_expired(lease)) client_.remove(lease.name);
    }
  }

 private:
  static constexpr std::string_view shared_prefix = "lease-shared-";
  static constexpr std::string_view exclusive_prefix = "lease-exclusive-";
  static constexpr std::string_view pins_prefix = "lease-pins-";
  static constexpr RetryLimits lock_polling{.first_pause = Duration(10), .longest_pause = Duration(500)};

  /// Unlike the steady clock, it runs while the machine is suspended.
  static Duration now() { return std::chrono::floor<Duration>(os::time_since_boot()); }

  template <std::invocable Action>
  std::invoke_result_t<Action> locked(const Action& action) {
    const std::lock_guard lock(mutex_);
    return action();
  }

  [[nodiscard]] std::string new_name(std::string_view prefix) const {
    return concat({prefix, sha256(random_bytes(16)).hex().substr(0, 32), "-", std::to_string(lifetime_.count())});
  }

  static bool has_expired(const Object& lease) {
    const auto lifetime = ascii::number<int>(std::string_view(lease.name).substr(lease.name.rfind('-') + 1));
    return lifetime && lease.age &&
           *lease.age > std::chrono::seconds(*lifetime) + std::chrono::seconds(1);  // Both are rounded.
  }

  std::set<std::string> other_leases(std::string_view prefix, const std::stop_token& stop = {}) {
    std::set<std::string> names;
    for (Object& lease : client_.list(prefix, {.stop = stop})) {
      if (!has_expired(lease)) names.insert(std::move(lease.name));
    }
    names.erase(pins_name_);
    names.erase(locked([&] { return name_; }));
    return names;
  }

  std::set<std::string> read_pins() {
    std::set<std::string> ids;
    for (const std::string& name : other_leases(pins_prefix)) {
      const std::string text = client_.get(name).value_or("");
      for (std::string_view rest = text; !rest.empty();) ids.emplace(ascii::take_until(rest, "\n"));
    }
    return ids;
  }

  /// Returns the hold for a user that `users_` already counts.
  Hold make_hold() {
    return {this, [self = shared_from_this()](const void* /*unused*/) { ignoring_errors([&] { self->leave(); }); }};
  }

  Hold join() {
    std::unique_lock lock(mutex_);
    if (!joinable_ || collectors_ > 0 || now() >= valid_until_) return nullptr;
    ++users_;
    lock.unlock();
    return make_hold();
  }

  /// Writes a new lease. Returns null if the previous one is still in use.
  Hold acquire(std::string_view prefix) {
    const std::lock_guard write_lock(write_mutex_);
    if (!release({})) return nullptr;
    const std::string name = new_name(prefix);
    const Duration start = now();
    client_.put(name, "");
    locked([&] {
      name_ = name;
      note_written(start);
      users_ = 1;
    });
    return make_hold();
  }

  void leave() {
    const bool ends = locked([&] {
      last_used_ = now();
      return --users_ == 0 && !joinable_;
    });
    if (!ends) return;
    const std::lock_guard write_lock(write_mutex_);
    release({});
  }

  /// The last quarter of the lifetime is a margin for requests that are under way. The caller must hold `mutex_`.
  void note_written(Duration start) {
    written_ = start;
    valid_until_ = start + Duration(lifetime_) * 3 / 4;
  }

  // The callers of `release` and `write_pins` must hold `write_mutex_`.

  /// Ends the lease, unless it is in use. A lease that cannot be removed is left to expire.
  bool release(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (users_ > 0) return false;
    joinable_ = false;
    foreign_pins_.reset();
    const std::string name = std::exchange(name_, {});
    lock.unlock();
    write_pins(false, stop);
    if (!name.empty()) client_.remove(name, {.stop = stop});
    return true;
  }

  void write_pins(bool even_if_unchanged, const std::stop_token& stop) {
    std::string text;
    locked([&] {
      for (const auto& [id, count] : pins_) text += id + '\n';
    });
    if (text == written_pins_ && (text.empty() || !even_if_unchanged)) return;
    const Duration start = now();
    text.empty() ? client_.remove(pins_name_, {.stop = stop}) : client_.put(pins_name_, text, {.stop = stop});
    written_pins_ = std::move(text);
    pins_written_ = start;
  }

  void renew(const std::stop_token& stop) {
    const std::lock_guard write_lock(write_mutex_);
    const Duration start = now();
    const Duration renewal = Duration(lifetime_) / 4;
    const std::string due = locked([&] { return start - written_ >= renewal && start < valid_until_ ? name_ : ""; });
    if (!due.empty()) {
      client_.put(due, "", {.stop = stop});
      locked([&] {
        if (now() < valid_until_) note_written(start);
      });
    }
    if (start - pins_written_ >= renewal) write_pins(true, stop);
    if (!locked([&] { return joinable_; })) return;
    const bool unneeded =
        locked([&] { return now() >= valid_until_ || (users_ == 0 && start - last_used_ >= lifetime_); });
    if (!unneeded && other_leases(exclusive_prefix, stop).empty()) return;
    locked([&] { joinable_ = false; });
    release(stop);
  }

  const Client client_;
  const std::chrono::seconds lifetime_;
  const std::string pins_name_;

  std::mutex acquire_mutex_;  // Lets one thread acquire the shared lease for all.

  std::mutex write_mutex_;  // Orders the writes of leases. It is locked before `mutex_`.
  std::string written_pins_;
  Duration pins_written_ = now();

  std::mutex mutex_;
  std::string name_;
  std::size_t users_ = 0;
  std::size_t collectors_ = 0;  // The threads here that wait for the exclusive lock.
  bool joinable_ = false;
  Duration written_{};
  Duration valid_until_{};
  Duration last_used_{};
  std::map<std::string, std::size_t> pins_;
  std::optional<std::set<std::string>> foreign_pins_;  // Set while the exclusive lock is held.

  std::jthread renewer_;
};

}  // namespace paddock::detail::s3
