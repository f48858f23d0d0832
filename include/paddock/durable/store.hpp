#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <paddock/durable/limits.hpp>
#include <paddock/sandbox/snapshot_types.hpp>

namespace paddock::detail {
class RunBlobs;
}

namespace paddock::durable {

/// The arguments with which a run was started, apart from its input.
struct Ticket {
  std::string id{};
  std::string agent{};
  std::string task_id{};
  std::string parameters{};
};

/// Holds the journals and workspaces of durable runs in a snapshot store that every worker and client can reach, such
/// as the one that `s3_store` returns. Copies of a Store share the same data.
class Store {
 public:
  /// A key in `options` encrypts journals too. A call that finds the store unavailable is repeated for `retry_time`.
  /// Nothing is read before the first use.
  explicit Store(std::shared_ptr<SnapshotStore> blobs, SnapshotOptions options = {},
                 Duration retry_time = limits::durable_retry_time)
      : shared_(std::make_shared<Shared>()) {
    if (!blobs || blobs->discards()) throw UserError("durable runs need a store that keeps what it is given");
    shared_->blobs = std::move(blobs);
    shared_->options = std::move(options);
    shared_->retry_time = retry_time;
  }

 private:
  friend class detail::RunBlobs;

  struct Shared {
    std::shared_ptr<SnapshotStore> blobs;
    SnapshotOptions options;
    Duration retry_time{};
    std::mutex mutex;
    std::optional<std::string> format;  // The store's format record, set once the key has been checked.
  };

  std::shared_ptr<Shared> shared_;
};

}  // namespace paddock::durable
