#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/sandbox/driver.hpp>

namespace paddock {
struct Entry;
struct ManifestSpec;
}  // namespace paddock

// The interface through which a session uses cloud storage. <paddock/stores/cloud.hpp> implements it.
namespace paddock::detail {

/// One sandbox's use of one cloud mount. Destroying it ends its processes. Calls come one at a time.
class CloudLink {
 public:
  /// Whether commands may still be writing.
  enum class Commands : std::uint8_t { running, stopped };

  virtual ~CloudLink() = default;

  /// The folder that the backend mounts. Unused for a copy.
  [[nodiscard]] virtual std::filesystem::path host() const = 0;

  /// Called once the sandbox exists.
  virtual void begin(SessionDriver& sandbox, const std::stop_token& stop) = 0;

  /// Returns once all that was written is uploaded.
  virtual void flush(SessionDriver& sandbox, Commands commands, const std::stop_token& stop) = 0;

  /// Describes what the flushes since the last call did not upload, in sentences for the user and the model.
  virtual std::vector<std::string> take_notices() { return {}; }
};

/// A place in cloud storage, with its credentials.
class CloudStorage {
 public:
  virtual ~CloudStorage() = default;

  /// Returns a string that identifies the location. It contains no secret.
  [[nodiscard]] virtual std::string location() const = 0;

  /// `sandbox_id` is empty for a sandbox that is about to be made.
  [[nodiscard]] virtual std::unique_ptr<CloudLink> link(const Entry& entry, const ManifestSpec& manifest,
                                                        std::string_view sandbox_id,
                                                        const std::stop_token& stop) const = 0;
};

}  // namespace paddock::detail
