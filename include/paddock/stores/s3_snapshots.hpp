#pragma once

#include <paddock/sandbox/snapshots.hpp>
#include <paddock/stores/s3_store.hpp>
#include <paddock/stores/zstd.hpp>

// Needs the CMake component `zstd`.
namespace paddock {

/// Returns compressed snapshots in a bucket. It reads the store's format at once, so it throws for wrong credentials.
inline Snapshots s3_snapshots(const S3Bucket& bucket, SnapshotOptions options = {}, const S3StoreOptions& store = {}) {
  if (options.compression.compress == nullptr) options.compression = zstd;
  return Snapshots(s3_store(bucket, store), options);
}

}  // namespace paddock
