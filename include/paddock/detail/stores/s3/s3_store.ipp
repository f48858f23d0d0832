#pragma once

#include <paddock/stores/s3_store.hpp>

#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/stores/s3/pack_cache.hpp>
#include <paddock/detail/stores/s3/s3_client.hpp>
#include <paddock/detail/stores/s3/s3_leases.hpp>

namespace paddock {
namespace detail::s3 {

class Store final : public SnapshotStore {
 public:
  Store(const S3Bucket& bucket, const S3StoreOptions& options)
      : client_(bucket, options),
        leases_(options.read_only ? nullptr : std::make_shared<Leases>(client_, options.lease_time)) {}

  [[nodiscard]] std::string location() const override { return client_.location(); }

  void put(const std::string& name, std::string_view bytes) override {
    client_.put(name, bytes, under_lease());
    leases().check();  // Without the lease, a collector may have removed what this blob refers to.
    forget(name);
    if (name == generation) remember_generation(std::string(bytes));
  }

  std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) override {
    if (name == generation && leases_) {
      auto text = read_generation();
      return text ? text->substr(std::min<std::uint64_t>(offset, text->size()), size) : text;
    }
    const auto fetch = [&](std::uint64_t from, std::uint64_t count) { return client_.get(name, from, count); };
    const auto cache = name.starts_with("pack-") ? current_cache() : nullptr;
    return cache ? cache->get(name, offset, size, fetch) : fetch(offset, size);
  }

  std::vector<Blob> list(std::string_view prefix) override {
    std::vector<Blob> blobs;
    for (Object& object : client_.list(prefix)) {
      if (!object.name.starts_with("lease-")) blobs.push_back({std::move(object.name), object.size});
    }
    return blobs;
  }

  // Each blob takes one request, since Google Cloud Storage lacks the call that removes many.
  void remove(std::span<const std::string> names) override {
    parallel_for(names.size(), [&](std::size_t index) {
      client_.remove(names[index], under_lease());
      forget(names[index]);
    });
  }

  [[nodiscard]] Hold lock(Sharing sharing, const std::stop_token& stop) override {
    Hold lease;
    if (leases_) lease = sharing == Sharing::shared ? leases_->share(stop) : leases_->exclude(stop);
    const std::lock_guard guard(mutex_);
    auto cache = cache_.lock();
    if (!cache) cache_ = cache = std::make_shared<PackCache>();
    return std::make_shared<std::pair<Hold, Hold>>(std::move(lease), std::move(cache));
  }

  [[nodiscard]] Hold pin(std::string_view snapshot_id) override { return leases().pin(std::string(snapshot_id)); }
  [[nodiscard]] bool pinned(std::string_view snapshot_id) override { return leases().pinned(std::string(snapshot_id)); }
  void remove_drafts() override { leases().remove_expired(); }

  void refresh() override {
    const std::lock_guard guard(mutex_);
    generation_.clear();
  }

 private:
  static constexpr const char* generation = "generation";

  [[nodiscard]] Leases& leases() const {
    if (!leases_) throw StoreError(concat({"cannot change ", location(), ", which was opened read-only"}));
    return *leases_;
  }

  [[nodiscard]] Call under_lease() const {
    return {.before_attempt = [this] { leases().check(); }};
  }

  std::shared_ptr<PackCache> current_cache() {
    const std::lock_guard guard(mutex_);
    return cache_.lock();
  }

  void forget(const std::string& name) {
    if (const auto cache = current_cache()) cache->forget(name);
    if (name == generation) remember_generation("");
  }

  /// Garbage collection ends the lease, so the generation is read once per lease. After damage is reported, `refresh`
  /// makes this read it again.
  std::optional<std::string> read_generation() {
    const std::string lease = leases_->current();
    if (const std::lock_guard guard(mutex_); !lease.empty() && lease == generation_lease_ && !generation_.empty()) {
      return generation_;
    }
    auto text = client_.get(generation, 0, limits::kib);
    remember_generation(text.value_or(""));
    return text;
  }

  void remember_generation(std::string text) {
    std::string lease = leases().current();
    const std::lock_guard guard(mutex_);
    generation_ = std::move(text);
    generation_lease_ = std::move(lease);
  }

  const Client client_;
  const std::shared_ptr<Leases> leases_;  // Null if the store is read-only.

  std::mutex mutex_;
  std::weak_ptr<PackCache> cache_;  // The lock's holders own it, so an idle store caches nothing.
  std::string generation_;
  std::string generation_lease_;
};

}  // namespace detail::s3

PADDOCK_INLINE std::shared_ptr<SnapshotStore> s3_store(const S3Bucket& bucket, const S3StoreOptions& options) {
  const S3Bucket checked = detail::checked_bucket(bucket);
  if (checked.credentials.access_key_id.empty() && !options.credentials) {
    throw UserError("the bucket has no credentials; give them, or use S3Bucket::from_env");
  }
  if (options.attempts < 1 || options.first_backoff_time < Duration(0) ||
      options.lease_time < std::chrono::seconds(1) || options.lease_time > limits::s3_lease_time) {
    throw UserError(
        "an S3 store needs at least one attempt, no negative first_backoff_time, and a lease_time of a second to a "
        "day");
  }
  return std::make_shared<detail::s3::Store>(checked, options);
}

}  // namespace paddock
