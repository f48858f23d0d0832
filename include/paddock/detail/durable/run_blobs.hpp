#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/durable/retries.hpp>
#include <paddock/detail/durable/versioned.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/durable/store.hpp>
#include <paddock/sandbox/snapshots.hpp>

namespace paddock::detail {

/// One run's part of the shared store. It holds the run's records, and serves as the run's own snapshot store.
///
/// Runs share no data, so no call lists or indexes more than one run, however many the store holds. A run's part is
/// only ever removed as a whole, so it needs no lock or pin.
class RunBlobs final : public SnapshotStore, public std::enable_shared_from_this<RunBlobs> {
 public:
  /// Once `stop` is triggered, every call throws CancelledError.
  RunBlobs(const durable::Store& store, std::string_view run_id, std::stop_token stop)
      : shared_(store.shared_), key_(name_of(run_id)), stop_(std::move(stop)) {
    if (const Secret& key = shared_->options.key; !key.empty()) {
      format_.key = hkdf_sha256(key.reveal(), key_, "paddock durable records");
    }
  }

  /// Returns whether a call has failed or been stopped, in which case the store may lack data that was written.
  [[nodiscard]] bool broken() const { return broken_ || stop_.stop_requested(); }

  [[nodiscard]] Snapshots snapshots() { return Snapshots(shared_from_this(), shared_->options); }

  /// `check` is called before each attempt, and may throw.
  void write(const std::string& name, std::string_view record, const std::function<void()>& check = {}) {
    (void)format();
    const std::string stored = format_.wrap(record);
    call([&] {
      if (check) check();
      shared_->blobs->put(stored_name(name), stored);
    });
  }

  [[nodiscard]] std::optional<std::string> read(const std::string& name) {
    (void)format();
    const auto stored = get(name, 0, to_the_end);
    return stored ? std::optional(format_.unwrap(*stored, stored_name(name))) : std::nullopt;
  }

  /// Stores a record under the hash of its content, so that a late writer cannot corrupt it. Returns that name.
  std::string add(std::string_view kind, std::string_view record) {
    std::string name = name_of(record);
    write(concat({kind, name}), record);
    return name;
  }

  [[nodiscard]] std::optional<std::string> find(std::string_view kind, const std::string& name) {
    if (!is_record_name(name)) return std::nullopt;
    auto record = read(concat({kind, name}));
    if (record && name_of(*record) != name) throw DamagedStoreError(stored_name(concat({kind, name})) + " is altered");
    return record;
  }

  /// Removes all of the run's part.
  void erase() {
    for (const std::string_view kind : {packs, std::string_view()}) {
      std::vector<std::string> names;
      for (Blob& blob : list(kind)) names.push_back(std::move(blob.name));
      remove(names);
    }
  }

  [[nodiscard]] std::string location() const override { return shared_->blobs->location(); }

  void put(const std::string& name, std::string_view bytes) override {
    call([&] { shared_->blobs->put(stored_name(name), bytes); });
  }

  std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) override {
    if (name == "format") return format();
    // A new generation makes the next snapshot index the packs again and store a catalogue of them. Without a
    // catalogue, a long run would read from all of its packs each time that it moved to another worker.
    if (name == "generation") return many_packs_ ? "many" : "few";
    return call([&] {
      if (name.starts_with(packs)) lock_for_caching();
      return shared_->blobs->get(stored_name(name), offset, size);
    });
  }

  std::vector<Blob> list(std::string_view prefix) override {
    const std::string place = stored_name(prefix);
    auto blobs = call([&] { return shared_->blobs->list(place); });
    for (Blob& blob : blobs) blob.name.replace(0, place.size(), prefix);
    constexpr std::size_t few_packs = 128;
    if (prefix == packs && blobs.size() > few_packs) many_packs_ = true;
    return blobs;
  }

  void remove(std::span<const std::string> names) override {
    std::vector<std::string> places;
    for (const std::string& name : names) places.push_back(stored_name(name));
    call([&] { shared_->blobs->remove(places); });
  }

  [[nodiscard]] Hold lock(Sharing sharing, const std::stop_token& /*stop*/) override {
    if (sharing == Sharing::exclusive)
      throw UserError("a durable run's snapshots can only be removed with the run: use Client::remove");
    const std::scoped_lock guard(mutex_);
    auto use = use_.lock();
    if (!use) use_ = use = std::make_shared<Hold>();
    return use;
  }

  [[nodiscard]] Hold pin(std::string_view /*snapshot_id*/) override { return nullptr; }
  [[nodiscard]] bool pinned(std::string_view /*snapshot_id*/) override { return true; }

 private:
  static constexpr std::string_view packs = "pack-";

  static std::string name_of(std::string_view content) { return sha256(content).hex().substr(0, record_name_digits); }

  /// Returns a blob's name in the shared store. Packs keep their prefix, because stores use it to decide what to cache.
  [[nodiscard]] std::string stored_name(std::string_view name) const {
    return name.starts_with(packs) ? concat({packs, key_, "-", name.substr(packs.size())})
                                   : concat({"run-", key_, "-", name});
  }

  template <class Action>
  std::invoke_result_t<Action> call(const Action& action) {
    try {
      throw_if_stopped(stop_);
      return retry<StoreUnavailableError>(durable_retries(shared_->retry_time), stop_, action);
    } catch (...) {
      broken_ = true;
      throw;
    }
  }

  /// The first call initialises a new store, or checks the key and the version of an existing one.
  std::string format() {
    if (const std::scoped_lock guard(shared_->mutex); shared_->format) return *shared_->format;
    auto text = call([&] {
      (void)Snapshots(shared_->blobs, shared_->options);
      return shared_->blobs->get("format", 0, limits::mib).value_or("");
    });
    const std::scoped_lock guard(shared_->mutex);
    return shared_->format.emplace(std::move(text));
  }

  /// Locks the store, because a remote store caches packs only while it is locked. Taking a snapshot reads no packs, so
  /// it avoids the cost of the lock.
  void lock_for_caching() {
    const std::scoped_lock guard(mutex_);
    if (const auto use = use_.lock(); use && !*use) *use = shared_->blobs->lock(Sharing::shared, stop_);
  }

  std::shared_ptr<durable::Store::Shared> shared_;
  std::string key_;
  std::stop_token stop_;
  RecordFormat format_{"PDKDRUN"};
  std::atomic<bool> broken_ = false;
  std::atomic<bool> many_packs_ = false;
  std::mutex mutex_;
  std::weak_ptr<Hold> use_;
};

}  // namespace paddock::detail
