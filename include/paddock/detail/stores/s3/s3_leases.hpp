#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/stores/s3/s3_client.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail::s3 {

/// A store's lock and pins, as objects that lapse unless they are written again. See docs/formats.md. Thread-safe.
///
/// Each side writes its lease and then lists the other's, so one of them always sees the other. A shared lease serves
/// all threads and is kept between uses. Pins matter only to a collector, so they need not be written until it ends.
class Leases : public std::enable_shared_from_this<Leases> {
 public:
  using Hold = SnapshotStore::Hold;

  Leases(Client client, std::chrono::seconds life)
      : client_(std::move(client)), life_(life), pins_name_(new_name(pins_prefix)) {
    keeper_ = std::jthread([this](const std::stop_token& stop) {
      while (sleep_for(std::min(Duration(life_) / 8, Duration(2000)), stop)) ignoring_errors([&] { keep_up(stop); });
    });
  }

  ~Leases() {
    keeper_ = {};
    ignoring_errors([&] { release(StopScope({}, std::chrono::seconds(5)).token()); });
  }

  [[nodiscard]] Hold share(const std::stop_token& stop) {
    for (Backoff backoff(lock_polling, stop);; backoff.wait()) {
      if (Hold hold = join()) return hold;
      const std::lock_guard entering(entering_);
      if (Hold hold = join()) return hold;
      if (locked([&] { return collectors_ > 0; })) continue;
      if (backoff.failures() > 0 && !others(exclusive_prefix).empty()) continue;
      Hold hold = enter(shared_prefix);
      if (!hold || !others(exclusive_prefix).empty()) continue;
      locked([&] { joinable_ = true; });
      return hold;
    }
  }

  [[nodiscard]] Hold exclude(const std::stop_token& stop) {
    locked([&] { ++collectors_; });
    const Hold waiting(this, [this](const void* /*unused*/) { locked([&] { --collectors_; }); });
    Hold hold;
    for (Backoff backoff(lock_polling, stop);; backoff.wait()) {
      if (!hold) hold = enter(exclusive_prefix);
      if (!hold) continue;
      const std::set<std::string> rivals = others(exclusive_prefix);
      if (!rivals.empty() && *rivals.begin() < locked([&] { return name_; })) hold.reset();
      if (rivals.empty() && others(shared_prefix).empty()) break;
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
      const std::lock_guard talking(talking_);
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
    if (!locked([&] { return users_ > 0 && now() >= good_until_; })) return;
    throw StoreUnavailableError(concat({"the lock on ", client_.location(), " could not be renewed in time"}));
  }

  /// The name of the lease in use, or nothing. While it stays the same, no other machine has collected garbage.
  [[nodiscard]] std::string current() {
    return locked([&] { return users_ > 0 ? name_ : ""; });
  }

  void remove_lapsed() const {
    for (const Object& lease : client_.list("lease-")) {
      if (has_lapsed(lease)) client_.remove(lease.name);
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
    return concat({prefix, sha256(random_bytes(16)).hex().substr(0, 32), "-", std::to_string(life_.count())});
  }

  static bool has_lapsed(const Object& lease) {
    const auto life = ascii::number<int>(std::string_view(lease.name).substr(lease.name.rfind('-') + 1));
    return life && lease.age && *lease.age > std::chrono::seconds(*life) + std::chrono::seconds(1);  // both are rounded
  }

  std::set<std::string> others(std::string_view prefix, const std::stop_token& stop = {}) {
    std::set<std::string> names;
    for (Object& lease : client_.list(prefix, {.stop = stop})) {
      if (!has_lapsed(lease)) names.insert(std::move(lease.name));
    }
    names.erase(pins_name_);
    names.erase(locked([&] { return name_; }));
    return names;
  }

  std::set<std::string> read_pins() {
    std::set<std::string> ids;
    for (const std::string& name : others(pins_prefix)) {
      const std::string text = client_.get(name).value_or("");
      for (std::string_view rest = text; !rest.empty();) ids.emplace(ascii::take_until(rest, "\n"));
    }
    return ids;
  }

  /// For a user who has been counted.
  Hold user() {
    return {this, [self = shared_from_this()](const void* /*unused*/) { ignoring_errors([&] { self->leave(); }); }};
  }

  Hold join() {
    std::unique_lock lock(mutex_);
    if (!joinable_ || collectors_ > 0 || now() >= good_until_) return nullptr;
    ++users_;
    lock.unlock();
    return user();
  }

  /// Writes a new lease. Null while the last one is in use.
  Hold enter(std::string_view prefix) {
    const std::lock_guard talking(talking_);
    if (!release({})) return nullptr;
    const std::string name = new_name(prefix);
    const Duration start = now();
    client_.put(name, "");
    locked([&] {
      name_ = name;
      note_written(start);
      users_ = 1;
    });
    return user();
  }

  void leave() {
    const bool ends = locked([&] {
      last_used_ = now();
      return --users_ == 0 && !joinable_;
    });
    if (!ends) return;
    const std::lock_guard talking(talking_);
    release({});
  }

  /// The last quarter of its life is a margin for requests that are under way. Needs `mutex_`.
  void note_written(Duration start) {
    written_ = start;
    good_until_ = start + Duration(life_) * 3 / 4;
  }

  // These need `talking_`.

  /// Ends the lease, unless it is in use. One that cannot be removed is left to lapse.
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

  void keep_up(const std::stop_token& stop) {
    const std::lock_guard talking(talking_);
    const Duration start = now();
    const Duration renewal = Duration(life_) / 4;
    const std::string due = locked([&] { return start - written_ >= renewal && start < good_until_ ? name_ : ""; });
    if (!due.empty()) {
      client_.put(due, "", {.stop = stop});
      locked([&] {
        if (now() < good_until_) note_written(start);
      });
    }
    if (start - pins_written_ >= renewal) write_pins(true, stop);
    if (!locked([&] { return joinable_; })) return;
    const bool spent = locked([&] { return now() >= good_until_ || (users_ == 0 && start - last_used_ >= life_); });
    if (!spent && others(exclusive_prefix, stop).empty()) return;
    locked([&] { joinable_ = false; });
    release(stop);
  }

  const Client client_;
  const std::chrono::seconds life_;
  const std::string pins_name_;

  std::mutex entering_;  // lets one thread get the shared lease for all

  std::mutex talking_;  // orders the writing of leases, and comes before `mutex_`
  std::string written_pins_;
  Duration pins_written_ = now();

  std::mutex mutex_;
  std::string name_;
  std::size_t users_ = 0;
  std::size_t collectors_ = 0;  // threads here that wait for the exclusive lock
  bool joinable_ = false;
  Duration written_{};
  Duration good_until_{};
  Duration last_used_{};
  std::map<std::string, std::size_t> pins_;
  std::optional<std::set<std::string>> foreign_pins_;  // known while the exclusive lock is held

  std::jthread keeper_;
};

}  // namespace paddock::detail::s3
