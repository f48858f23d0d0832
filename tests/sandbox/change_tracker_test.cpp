#include <paddock/sandbox/session.hpp>

#include <cstdint>
#include <map>
#include <string>

#include <paddock/backends/unix_local.hpp>
#include <paddock/detail/workspace/change_tracker.hpp>

#include "support/support.hpp"

namespace {

using FileVersions = std::map<std::string, std::uint64_t>;

FileVersions refreshed_versions(pd::detail::ChangeTracker& tracker, const pd::Session& session,
                                const pd::detail::Subtrees& left_out = {}) {
  pd::detail::PathUnlocker unlocker;
  tracker.refresh(session.driver(), left_out, unlocker, {});
  FileVersions versions;
  tracker.for_each([&](const pd::detail::TreeEntry& entry, std::uint64_t version) {
    if (entry.is_file()) versions.emplace(entry.path, version);
  });
  return versions;
}

}  // namespace

TEST_CASE("The change tracker gives a new version only to a file that may have changed") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  REQUIRE(session.exec("mkdir in; touch -t 200101010000 outside in/same in/edited in/removed in/hidden").ok());
  pd::detail::ChangeTracker tracker({.folder = "in", .trusts_old_mtimes = true});
  const auto hidden = pd::detail::Subtrees().add("in/hidden");
  const FileVersions before = refreshed_versions(tracker, session, hidden);
  CHECK(before.size() == 3);
  CHECK(refreshed_versions(tracker, session, hidden) == before);

  REQUIRE(session.exec("echo x > in/edited; rm in/removed; touch in/new").ok());
  const FileVersions after = refreshed_versions(tracker, session, hidden);
  CHECK(after.size() == 3);
  CHECK(after.at("in/same") == before.at("in/same"));
  CHECK(after.at("in/edited") != before.at("in/edited"));
  CHECK(after.at("in/new") != 0);
}

TEST_CASE("The change tracker skips paths that are too deep, unless it is told not to") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  REQUIRE(session.exec("deep=$(yes d | head -260 | tr '\\n' /); mkdir -p $deep; touch ${deep}file").ok());
  pd::detail::ChangeTracker usual;
  CHECK(refreshed_versions(usual, session).empty());
  CHECK(usual.gaps().size() == 1);
  pd::detail::ChangeTracker complete({.skips_deep_paths = false});
  CHECK(refreshed_versions(complete, session).size() == 1);
  CHECK(complete.gaps().empty());
}
