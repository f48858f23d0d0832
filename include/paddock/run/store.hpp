#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/run/state.hpp>

namespace paddock {

/// The right to add to one run's journal. It ends with this object, or with its process.
class Journal {
 public:
  virtual ~Journal() = default;

  /// Returns once `entry` would survive a crash.
  virtual void append(std::string_view entry) = 0;
};

/// Keeps runs as journals of opaque entries. Methods may be called from many threads, and throw StoreError.
class RunStore {
 public:
  virtual ~RunStore() = default;

  /// Throws RunBusyError while anyone else, in any process, owns the run. The run need not exist yet.
  [[nodiscard]] virtual std::unique_ptr<Journal> own(std::string_view run_id) = 0;

  /// A run's entries, oldest first; none if there is no such run.
  [[nodiscard]] virtual std::vector<std::string> entries(std::string_view run_id) = 0;

  /// The run as last journalled.
  [[nodiscard]] PADDOCK_INLINE RunState load(std::string_view run_id);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/run/store.ipp>
#endif
