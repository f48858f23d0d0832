// The planning of file operations that Docker and the hosted backends share. It needs no sandbox.

#include <array>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/backends/remote/write_plan.hpp>

#include "stand_in.hpp"

namespace hosted_test {
namespace {

namespace remote = pd::detail::remote;
using EntryKind = pd::NewEntry::Kind;

remote::PathTable sample_table() {
  remote::PathTable table;
  table.add({{.path = "dir", .kind = pd::FileKind::directory, .mode = 0700}});
  table.add({{.path = "file", .kind = pd::FileKind::file, .mode = 0755}, 7, 8});
  table.add({{.path = "link", .kind = pd::FileKind::symlink}});
  table.add({{.path = "link/file", .kind = pd::FileKind::file}});
  return table;
}

std::vector<remote::ArchiveItem> plan_write(std::span<const pd::NewEntry> entries) {
  const auto name = [](const std::string& path, bool is_temporary) { return is_temporary ? path + ".new" : path; };
  return remote::WritePlanner::plan(sample_table(), entries, {name, 1, 2});
}

}  // namespace

TEST_CASE("A remote path table hides what lies beyond a symlink", "[hosted]") {
  const auto table = sample_table();
  CHECK(table.find("link/file") == nullptr);
  CHECK(table.first_symlink("link/file") == table.find("link"));
  CHECK(table.first_symlink("dir/absent") == nullptr);
  CHECK(table.find_checked("examine", "file/absent") == nullptr);
  CHECK_THROWS_AS(table.find_checked("examine", "link/file"), pd::PathError);
  CHECK_THROWS_AS(table.require("read", "dir/absent", pd::FileKind::file), pd::FileNotFoundError);
  CHECK_ERROR(table.require("read", "dir", pd::FileKind::file), pd::SandboxError, "not a regular file");
}

TEST_CASE("A remote write adds missing parents, and replaces files through temporary names", "[hosted]") {
  const std::array<pd::NewEntry, 4> entries{{{.path = "new/a", .mode = 06644},
                                             {.path = "file"},
                                             {.path = "twin", .kind = EntryKind::hard_link, .target = "file"},
                                             {.path = "dir", .kind = EntryKind::directory}}};
  const auto items = plan_write(entries);
  REQUIRE(items.size() == 4);
  CHECK((items[0].is_missing_parent && items[0].header.name == "new" && items[0].header.user == 1));
  CHECK((items[1].header.name == "new/a" && items[1].header.mode == 0644 && !items[1].old_kind));
  CHECK((items[2].header.name == "file.new" && items[2].header.mode == 0755 && items[2].header.user == 7));
  CHECK((items[3].header.name == "twin" && items[3].header.target == "file.new"));
}

TEST_CASE("A remote write is refused before anything is sent", "[hosted]") {
  const auto write = [](std::initializer_list<pd::NewEntry> entries) { return plan_write(entries).size(); };
  CHECK_THROWS_AS(write({{.path = "link/new"}}), pd::PathError);
  CHECK_THROWS_AS(write({{.path = "l", .kind = EntryKind::symlink, .target = "/"}, {.path = "l/new"}}), pd::PathError);
  CHECK_ERROR(write({{.path = "dir"}}), pd::SandboxError, "Is a directory");
  CHECK_ERROR(write({{.path = "file/new"}}), pd::SandboxError, "Not a directory");
  CHECK_ERROR(write({{.path = "file"}, {.path = "file", .kind = EntryKind::directory}}), pd::SandboxError, "exists");
}

TEST_CASE("A remote rename follows the rules of the system call", "[hosted]") {
  const auto table = sample_table();
  CHECK(!remote::plan_rename(table, "file", "file"));
  CHECK(remote::plan_rename(table, "file", "new/file").value().needs_parents);
  CHECK(remote::plan_rename(table, "file", "link").value().replaced == pd::FileKind::symlink);
  CHECK_THROWS_AS(remote::plan_rename(table, "absent", "new"), pd::FileNotFoundError);
  CHECK_THROWS_AS(remote::plan_rename(table, "file", "link/new"), pd::PathError);
  CHECK_ERROR(remote::plan_rename(table, "file", "dir"), pd::SandboxError, "Is a directory");
  CHECK_ERROR(remote::plan_rename(table, "dir", "file"), pd::SandboxError, "Not a directory");
  CHECK_ERROR(remote::plan_rename(table, "dir", "dir/inner"), pd::SandboxError, "Invalid argument");
}

}  // namespace hosted_test
