#pragma once

#include <set>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/stores/local_snapshots.hpp>

#include "support/trees.hpp"

namespace snapshot_test {

namespace fs = std::filesystem;
using support::folder_state;
using support::shell;
using support::shell_in;
using support::summary;

inline constexpr const char* key = "0123456789abcdef0123456789abcdef";

/// An empty store and an empty sandbox.
struct Fixture {
  explicit Fixture(const pd::SnapshotOptions& options = {}) : snapshots(pd::local_snapshots(store, options)) {}

  [[nodiscard]] std::string take() const { return snapshots.take(session).id; }

  [[nodiscard]] std::vector<fs::path> blobs(std::string_view prefix) const {
    std::vector<fs::path> found(fs::directory_iterator(store), {});
    std::erase_if(found, [&](const fs::path& path) { return !path.filename().native().starts_with(prefix); });
    return found;
  }

  support::TempDir temp;
  fs::path store = temp / "state/snapshots";
  pd::Snapshots snapshots;
  pd::Session session = pd::open_sandbox(pd::UnixLocal{});
};

inline support::FolderState exported(const pd::Snapshots& snapshots, const std::string& id,
                                     support::Detail detail = support::Detail::everything) {
  const support::TempDir folder;
  snapshots.export_to(id, folder.path());
  return folder_state(folder.path(), detail);
}

inline auto keeping(std::set<std::string> ids) {
  return [ids = std::move(ids)] { return ids; };
}

}  // namespace snapshot_test
