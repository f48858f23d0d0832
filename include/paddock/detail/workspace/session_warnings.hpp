#pragma once

#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace paddock::detail {

/// What the user and the model have to be told about a sandbox's files. Thread-safe.
class SessionWarnings {
 public:
  /// Ignores a warning that has been added before.
  void add(std::string warning) {
    const std::lock_guard lock(mutex_);
    if (seen_.insert(warning).second) pending_.push_back(std::move(warning));
  }

  /// The warnings that have been added since the last call.
  std::vector<std::string> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(pending_, {});
  }

  /// Each of these returns the paths that have not been passed to it before.
  std::vector<std::string> new_to_user(std::vector<std::string> paths) { return unseen(std::move(paths), told_user_); }
  std::vector<std::string> new_to_model(std::vector<std::string> paths) {
    return unseen(std::move(paths), told_model_);
  }

  void add_cloud_notice(std::string notice) {
    const std::lock_guard lock(mutex_);
    cloud_notices_.push_back(std::move(notice));
  }

  /// Returns messages about files that could not be uploaded to cloud storage. The list only grows.
  [[nodiscard]] std::vector<std::string> cloud_notices() const {
    const std::lock_guard lock(mutex_);
    return cloud_notices_;
  }

 private:
  std::vector<std::string> unseen(std::vector<std::string> paths, std::set<std::string>& told) const {
    const std::lock_guard lock(mutex_);
    std::erase_if(paths, [&](const std::string& path) { return !told.insert(path).second; });
    return paths;
  }

  mutable std::mutex mutex_;
  std::set<std::string> seen_;
  std::vector<std::string> pending_;
  std::set<std::string> told_user_;
  std::set<std::string> told_model_;
  std::vector<std::string> cloud_notices_;
};

}  // namespace paddock::detail
