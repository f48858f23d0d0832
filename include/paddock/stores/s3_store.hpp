#pragma once

#include <memory>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/snapshot_store.hpp>
#include <paddock/stores/s3_bucket.hpp>
#include <paddock/stores/s3_options.hpp>

namespace paddock {

/// A snapshot store under the prefix of a bucket, which many machines may use at once. The bucket must exist.
/// Its calls throw StoreUnavailableError for a fault that may pass, and BucketError for one that will not.
/// This throws only UserError, and sends nothing.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<SnapshotStore> s3_store(const S3Bucket& bucket,
                                                                     const S3StoreOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/s3/s3_store.ipp>
#endif
