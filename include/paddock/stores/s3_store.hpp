#pragma once

#include <memory>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/snapshot_store.hpp>
#include <paddock/stores/s3_bucket.hpp>
#include <paddock/stores/s3_options.hpp>

namespace paddock {

/// Returns a snapshot store under a bucket's prefix, which many machines may use at once. The bucket must exist. The
/// store throws StoreUnavailableError for a transient failure, and BucketError for a permanent one. This function sends
/// no request, and throws only UserError.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<SnapshotStore> s3_store(const S3Bucket& bucket,
                                                                     const S3StoreOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/s3/s3_store.ipp>
#endif
