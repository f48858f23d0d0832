#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include <paddock/detail/conformance/assertions.hpp>

namespace paddock::detail::conformance {

inline std::string names_in(const Session& session, std::string_view folder) {
  std::string names;
  for (const auto& entry : session.list(folder)) names.append(entry.name()).push_back('|');
  return names;
}

inline NewEntry file_entry(std::string path, std::string_view bytes) {
  return {.path = std::move(path), .size = bytes.size(), .content = [bytes](const ByteSink& sink) { sink(bytes); }};
}

inline void files_round_trip(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  expect_same(names_in(session, "."), "");
  std::string bytes(5 * limits::mib + 1, '\0');
  std::ranges::generate(bytes, [random = std::minstd_rand()]() mutable { return static_cast<char>(random()); });
  session.write("deep/er/big", bytes);
  run(session, "cp deep/er/big copy && echo more >> deep/er/big && : > deep/er/empty");
  expect_same(session.read("copy"), bytes);
  expect_same(session.read(session.root() + "/deep/er/empty"), "");

  std::vector<std::string> names{" ", "-rf", "a\nb", "\xff\xfe", "日本語", "*'\"\\$x", "...", std::string(255, 'n')};
  std::ranges::sort(names);
  std::string listing;
  for (const auto& name : names) {
    session.write("odd/" + name, name);
    expect_same(session.exec(Command{.argv = {"cat", "odd/" + name}}).out.head, name);
    expect_same(session.read("odd/" + name), name);
    listing += name + '|';
  }
  expect_same(names_in(session, "odd"), listing);
}

inline void replacing_files(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  run(session, "echo old > script && chmod 751 script && ln script twin");
  session.write("script", "new");
  expect(session.stat("script").value().mode == 0751, "a replaced file to keep its mode");
  expect_same(session.read("twin"), "old\n");
  session.write("script", "new", 06755);
  expect(session.stat("script").value().mode == 0755, "no set-user-id or set-group-id bit");

  for (const char* path : {"script", "fresh"}) {
    const NewEntry failing{.path = path, .size = 8, .content = [](const ByteSink& sink) {
                             sink("half");
                             throw CancelledError();
                           }};
    expect_error<CancelledError>([&] { session.driver().write({&failing, 1}); }, "the source's own error");
  }
  expect_same(session.read("script"), "new");
  expect_same(names_in(session, "."), "script|twin|");
}

inline void file_errors(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  run(session, "mkdir folder && : > folder/file && mkfifo fifo");
  expect(!session.stat("missing") && !session.stat("folder/file/x"), "no status for what is missing");
  expect(session.stat("fifo").value().kind == FileKind::other, "a FIFO to be of kind `other`");
  expect_error<FileNotFoundError>([&] { (void)session.read("missing"); }, "FileNotFoundError from read");
  expect_error<FileNotFoundError>([&] { (void)session.list("missing"); }, "FileNotFoundError from list");
  expect_error<FileNotFoundError>([&] { session.remove("missing"); }, "FileNotFoundError from remove");
  expect_error<FileNotFoundError>([&] { session.rename("missing", "x"); }, "FileNotFoundError from rename");
  expect_error<SandboxError>([&] { (void)session.read("folder"); }, "a folder not to be read");
  expect_error<SandboxError>([&] { (void)session.read("fifo"); }, "a FIFO not to be read");
  expect_error<SandboxError>([&] { (void)session.list("fifo"); }, "a FIFO not to be listed");
  expect_error<SandboxError>([&] { session.write("folder", ""); }, "a file not to replace a folder");
  expect_error<SandboxError>([&] { session.write("folder/file/x", ""); }, "a file not to hold another");
  expect_error<SandboxError>([&] { session.remove("folder"); }, "remove to spare a folder that is not empty");
  session.write("fifo", "replaced");
  expect_same(session.read("fifo"), "replaced");
}

inline void moving_and_removing(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  run(session,
      "mkdir -p a/b kept && echo 1 > a/b/f && echo 2 > kept/f && ln -s ../../kept a/b/link && ln -s kept link");
  session.rename("a", "new/place");
  expect_same(session.read("new/place/b/f"), "1\n");
  session.write("other", "3");
  session.rename("other", "new/place/b/f");
  expect_same(session.read("new/place/b/f"), "3");

  run(session, "chmod 000 new/place/b");
  expect(session.remove_all("new") && !session.remove_all("new"), "remove_all to say what existed");
  session.remove("link");
  expect_same(names_in(session, ".") + names_in(session, "kept"), "kept|f|");
}

inline void symlinks_stay_inside(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  run(session, R"(mkdir -p d/e && echo x > d/f && ln -s d/e rel && ln -s "$PWD/d/f" abs && ln -s d/new dangling &&
                  ln -s /etc out && ln -s .. up && ln -s loop loop)");
  expect_same(session.read("rel/../f") + session.read("abs"), "x\nx\n");
  session.write("dangling", "through");
  expect_same(session.read("d/new"), "through");
  expect_same(session.stat("out", Symlinks::no_follow).value().target, "/etc");

  for (const char* path : {"out/passwd", "up/x", "loop", "../x", "/etc/passwd"}) {
    expect_error<PathError>([&] { (void)session.read(path); }, concat({"PathError on reading ", path}));
  }
  expect_error<PathError>([&] { session.write("up/x", ""); }, "PathError on writing through a link");

  // The session's check would be a race unless the driver itself follows nothing.
  const NewEntry entry = file_entry("rel/x", "");
  const std::string link = "abs";
  SessionDriver& driver = session.driver();
  expect_error<PathError>([&] { driver.write({&entry, 1}); }, "the driver not to write through a link");
  expect_error<PathError>([&] { driver.read({&link, 1}, [](auto&&...) {}); }, "the driver not to read through a link");
  expect_error<PathError>([&] { driver.remove("rel/x", true); }, "the driver not to remove through a link");
}

inline void bulk_calls(const AnySandboxClient& client) {
  using Kind = NewEntry::Kind;
  constexpr std::int64_t time = 1'600'000'000'000'000'000;
  const auto session = Session::create(client);
  std::vector<NewEntry> entries{{.path = "t/shut", .kind = Kind::directory, .mode = 0550, .mtime_ns = time},
                                {.path = "t/shut/f", .mode = 0400, .mtime_ns = time},
                                {.path = "t/link", .kind = Kind::symlink, .target = "../no where"},
                                {.path = "t/twin", .kind = Kind::hard_link, .target = "t/shut/f"}};
  std::vector<std::string> paths(200);
  for (std::size_t i = 0; i < paths.size(); ++i) {
    paths[i] = "t/many/" + std::to_string(i);
    entries.push_back(file_entry(paths[i], paths[i]));
  }
  session.driver().write(entries);

  std::map<std::string, FileInfo> seen;
  session.driver().walk("t", [&](const FileInfo& info) {
    expect(parent_path(info.path) == "t" || seen.contains(std::string(parent_path(info.path))), "folders first");
    seen[info.path] = info;
    return info.path != "t/many";
  });
  expect(seen.size() == 5, "a walk to visit each entry, and to keep out of a folder when told to");
  const FileInfo &folder = seen["t/shut"], &file = seen["t/shut/f"], &link = seen["t/link"];
  expect(folder.kind == FileKind::directory && folder.mode == 0550 && folder.mtime_ns == time, "a folder's status");
  expect(file.kind == FileKind::file && file.mode == 0400 && file.mtime_ns == time, "a file's status");
  expect(file.links == 2 && file.inode == seen["t/twin"].inode, "a hard link");
  expect(link.kind == FileKind::symlink && link.target == "../no where", "a symlink's target");

  std::size_t next = 0;
  session.driver().read(paths, [&](std::size_t index, const FileInfo& info, const ByteSource& content) {
    expect(index == next++ && info.size == paths[index].size(), "files in order, with their sizes");
    if (index % 3 == 0) return;
    std::string bytes;
    content([&](std::string_view piece) { bytes += piece; });
    expect_same(bytes, paths[index]);
  });
  expect(next == paths.size(), "every file to be read");
}

inline constexpr std::array file_checks{
    Check{"files keep any bytes and any name", files_round_trip},
    Check{"a file is replaced in one step", replacing_files},
    Check{"file calls fail with typed errors", file_errors},
    Check{"moving and removing", moving_and_removing},
    Check{"symlinks lead only within the workspace", symlinks_stay_inside},
    Check{"walking, reading and writing in bulk", bulk_calls},
};

}  // namespace paddock::detail::conformance
