#pragma once

#include <algorithm>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>

#include <paddock/detail/workspace/credentials/credential_finder.hpp>
#include <paddock/detail/workspace/merge/merge_plan.hpp>

namespace paddock::detail {

/// Keeps `apply` and `undo` from the host's credential files. It looks at the host as it is now, so it also covers a
/// file that was made after the copy.
class CredentialGuard {
 public:
  CredentialGuard(const ManifestSpec& manifest, std::stop_token stop) : manifest_(manifest), stop_(std::move(stop)) {}

  /// Gives the change to the plan, unless it would replace a credential file.
  void add(MergePlan& plan, const WantedChange& change) {
    if (!protects(change)) return plan.add(change);
    plan.kept.push_back({change.path, LeftOut::Reason::kept, "on the host it is a credential file, which is withheld"});
  }

 private:
  /// One whose content the sandbox has had is the agent's own, which an earlier `apply` wrote.
  bool protects(const WantedChange& change) {
    const auto& [folder, path] = change.place;
    auto search = searches_.find(folder);
    if (search == searches_.end()) {
      search = searches_.try_emplace(folder, real_path_or_empty(folder->handle().proc_path()), stop_).first;
    }
    if (search->second.name_of(path) == CredentialName::none || is_revealed(manifest_, change.path)) return false;
    const auto names_it = [&](const Entry& entry) { return entry.path == change.path; };
    if (std::ranges::any_of(manifest_.entries, names_it)) return false;
    try {
      const auto info = folder->stat(path);
      if (!info || std::ranges::count(search->second.withheld_for(*info), path) == 0) return false;
      const TreeEntry host = read_host_entry(change.place, *info, {});
      return !same_content(&host, change.base) && !same_content(&host, change.target) &&
             !same_content(&host, change.original.value_or(nullptr));
    } catch (const SandboxError&) {
      return false;  // the plan fails on it too, and reports a conflict
    }
  }

  const ManifestSpec& manifest_;
  std::stop_token stop_;
  std::map<const HostFolder*, CredentialFinder> searches_;
};

}  // namespace paddock::detail
