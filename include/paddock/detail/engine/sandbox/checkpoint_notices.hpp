#pragma once

#include <algorithm>
#include <iterator>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// What the checkpoints and flushes of one sandbox have left out, and how much of that has been told. Thread-safe.
class CheckpointNotices {
 public:
  static constexpr bool outlives_stop = true;

  /// Takes what the latest checkpoint has skipped. Returns a warning about the part that is new, or nothing.
  std::string update(const std::vector<Skipped>& skipped) {
    const std::lock_guard lock(mutex_);
    std::set<Entry> now;
    for (const auto& [path, reason] : skipped) now.emplace(path, reason);
    std::set<Entry> fresh;
    std::ranges::set_difference(now, latest_, std::inserter(fresh, fresh.end()));
    std::erase_if(untold_, [&](const Entry& entry) { return !now.contains(entry); });
    untold_.insert(fresh.begin(), fresh.end());
    latest_ = std::move(now);
    return fresh.empty() ? "" : "snapshots leave out " + listed(fresh);
  }

  /// Lines for the end of a tool's output. A command chooses the paths, so they are left out unless `names_paths`.
  std::string take_for_model(const Session& session, bool names_paths) {
    const std::vector<std::string> notices = workspace_of(session)->warnings.cloud_notices();
    const std::lock_guard lock(mutex_);
    std::string text;
    if (!untold_.empty()) {
      const std::string what = names_paths ? listed(untold_) : concat({"some paths (", untold_.begin()->second, ")"});
      text = concat({"\n[The workspace's checkpoint leaves out ", what,
                     ". What it leaves out may not reach the user, and is lost if the sandbox is restored.]"});
      untold_.clear();
    }
    if (!names_paths && told_notices_ < notices.size()) text += "\n[Some changes do not reach cloud storage.]";
    for (; told_notices_ < notices.size(); ++told_notices_) {
      if (names_paths) text += concat({"\n[", notices[told_notices_], ".]"});
    }
    return text;
  }

 private:
  using Entry = std::pair<std::string, std::string>;  // a path and a reason

  static std::string listed(const std::set<Entry>& entries) {
    constexpr std::size_t most_named = 5;
    std::string text;
    std::size_t named = 0;
    for (const auto& [path, reason] : entries) {
      if (named == most_named) return concat({text, ", and ", std::to_string(entries.size() - named), " more"});
      text += concat({named++ == 0 ? "'" : ", '", printable(abridge(path, 200)), "' (", reason, ")"});
    }
    return text;
  }

  std::mutex mutex_;
  std::set<Entry> latest_;
  std::set<Entry> untold_;
  std::size_t told_notices_ = 0;
};

}  // namespace paddock::detail
