#pragma once

#include <sys/stat.h>

#include <chrono>
#include <thread>

#include <paddock/detail/store/folder_store.hpp>
#include <paddock/sandbox/snapshots.hpp>

#include "harness.hpp"
#include "support/trees.hpp"

// What checkpoints, diffs and `apply` must get right on every backend.
namespace checkpoint_checks {

namespace fs = std::filesystem;
using harness::run;
using support::summary;

inline constexpr std::uint64_t gib = std::uint64_t{1} << 30U;

/// `mapper FILE BYTE` maps the file, reads its first byte and then writes it. With `-`, it stays and takes each byte
/// from the file FILE.in, which it then removes. The byte `z` is the last.
inline const std::string& mapper_program() {
  static const std::string program = [] {
    const auto builder = pd::Session::create(pd::UnixLocal());
    builder.write("mapper.cpp", R"c(#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int, char** argv) {
  int file = open(argv[1], O_RDWR);
  volatile char* page = (char*)mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  char byte = page[0], in[4096];
  if (*argv[2] != '-') return page[0] = *argv[2], 0;
  snprintf(in, sizeof in, "%s.in", argv[1]);
  for (byte = 0; byte != 'z'; usleep(2000)) {
    if ((file = open(in, O_RDONLY)) < 0 || read(file, &byte, 1) != 1) continue;
    close(file);
    page[0] = byte;
    if (byte == 'z') munmap((void*)page, 1);
    unlink(in);
  }
})c");
    run(builder, "g++ -static -s -o mapper mapper.cpp");
    return builder.read("mapper");
  }();
  return program;
}

inline std::string start_mapper(const std::string& file) { return "./mapper " + file + " - >/dev/null 2>&1 &"; }

/// A script that makes the file's mapper write the byte.
inline std::string poke(const std::string& file, char byte) {
  return std::string("printf ") + byte + " >next; mv next " + file + ".in; while [ -e " + file +
         ".in ]; do sleep 0.01; done";
}

/// Makes a fault likelier to show, by letting the files' times settle. Nothing that is right depends on it.
inline void outlast_a_tick() { std::this_thread::sleep_for(std::chrono::milliseconds(40)); }

inline std::uint64_t bytes_on_disk(const fs::path& file) {
  struct stat status{};
  REQUIRE(::stat(file.c_str(), &status) == 0);
  return static_cast<std::uint64_t>(status.st_blocks) * 512;
}

/// A host folder, a sandbox with a copy of it, and a first snapshot.
struct CopiedProject {
  CopiedProject(pd::AnySandboxClient given, const std::string& script) : client(std::move(given)) {
    support::shell_in(host, script);
    session = pd::open_sandbox(client, manifest);
    first = take();
  }

  [[nodiscard]] std::string take() const { return snapshots.take(*session).id; }
  [[nodiscard]] pd::Session restored(const std::string& id) const {
    return snapshots.open(client, id, manifest, {.baseline = first});
  }
  [[nodiscard]] std::string stored(const std::string& id, const std::string& script) const {
    return run(snapshots.open(pd::UnixLocal(), id), script);
  }

  support::TempDir temp;
  fs::path host = temp / "host";
  pd::ManifestSpec manifest = pd::Manifest{pd::local_dir(".", host)};
  pd::Snapshots snapshots{
      std::make_shared<pd::detail::FolderStore>(temp / "store", pd::detail::FolderStore::Sync::never)};
  pd::AnySandboxClient client;
  std::optional<pd::Session> session;
  std::string first;
};

inline void check_mapped_writes(const pd::AnySandboxClient& client) {
  const CopiedProject project(client, "echo 0 > held; echo 0 > brief");
  const pd::Session& session = *project.session;
  session.write("mapper", mapper_program(), 0755);
  const auto settle = [&] {
    (void)project.take();
    outlast_a_tick();
    (void)project.take();
  };

  settle();
  run(session, "./mapper brief b");
  CHECK(project.stored(project.take(), "cat brief") == "b\n");

  run(session, start_mapper("held"));
  run(session, poke("held", 'a'));
  settle();
  run(session, poke("held", 'b'));
  CHECK(project.stored(project.take(), "cat held") == "b\n");
  run(session, poke("held", 'z'));
  session.stop();
  CHECK_THAT(pd::diff(session), support::contains("-0\n+z\n"));
  project.snapshots.apply(project.first, project.take(), project.manifest);
  CHECK(support::shell_in(project.host, "cat held brief") == "z\nb\n");
}

inline void check_shut_paths(const pd::AnySandboxClient& client) {
  const CopiedProject project(client,
                              "mkdir -p src/in; echo 1 > src/a; echo 1 > src/in/b; echo 1 > src/c; echo 1 > top");
  const pd::Session& session = *project.session;
  const std::string look =
      "stat -c %a src top; chmod 755 src; stat -c %a src/in; chmod 755 src/in; cat src/a src/in/b src/c";
  run(session,
      "echo 2 > src/a; echo 2 > src/in/b; echo 2 > top; chmod 200 top; chmod 0 src/in; chmod 644 src; chmod 0 .");

  const pd::Snapshot shut = project.snapshots.take(session);
  CHECK(shut.skipped.empty());
  CHECK(run(project.restored(shut.id), look) == "644\n200\n0\n2\n2\n1\n");
  CHECK(summary(pd::changes(session)) == "M src/a, M src/in/b, M top");
  pd::apply(session);
  CHECK(support::shell_in(project.host, "chmod 644 top; cat src/a src/in/b src/c top") == "2\n2\n1\n2\n");
  CHECK(run(session, look) == "644\n200\n0\n2\n2\n1\n");

  run(session, "echo 3 > src/in/b; chmod 0 src/in src .");
  CHECK(run(session, "chmod 755 .; ls") == "src\ntop\n");
  project.snapshots.roll_back(session, shut.id);
  CHECK(run(session, look) == "644\n200\n0\n2\n2\n1\n");

  const pd::Session inside = session.in("src");
  run(inside, "chmod 0 .");
  CHECK(run(inside, "cat a") == "2\n");
}

/// Unless the sandbox can find data among vast holes, those that have data among them are smaller.
inline void check_holes(const pd::AnySandboxClient& client, std::uint64_t size, bool finds_data = true) {
  const std::string middle = std::to_string(finds_data ? gib + gib / 4 + 7 : 20'000'007);
  const CopiedProject project(
      client, "echo start > image; printf middle | dd of=image bs=1 seek=" + middle + "; truncate -s +1000000 image");
  const pd::Session& session = *project.session;
  const std::string look =
      "stat -c '%s %a' x; [ $(stat -c %b x) -lt 4096 ] && [ $(stat -c %b image) -lt 4096 ] && "
      "head -c 6 image && dd if=image bs=1 count=6 skip=" +
      middle;
  run(session, "dd if=/dev/null of=x bs=1 seek=" + std::to_string(size) +
                   "; chmod 440 x; printf M | dd of=image conv=notrunc bs=1 seek=" + middle);
  const std::string expected = std::to_string(size) + " 440\nstart\nMiddle";
  CHECK(run(session, look) == expected);

  const pd::Snapshot snapshot = project.snapshots.take(session);
  CHECK(snapshot.skipped.empty());
  CHECK(run(project.restored(snapshot.id), look) == expected);
  CHECK_THAT(pd::diff(session, {.binary = false}), support::contains("Binary files /dev/null and b/x differ"));
  CHECK(summary(pd::apply(session).written) == "M image, A x");
  CHECK(support::shell_in(project.host, "{ " + look + "; } 2>/dev/null") == expected);
  pd::undo(session);
  CHECK(bytes_on_disk(project.host / "image") < pd::limits::mib);
}

inline void check_what_cannot_be_held(const pd::AnySandboxClient& client) {
  const CopiedProject project(client, "for f in vast pipe edited; do echo 1 > $f; done");
  const pd::Session& session = *project.session;
  run(session, "dd if=/dev/null of=vast bs=1 seek=1099511627776; rm pipe; mkfifo pipe; echo 2 > edited");
  const pd::Snapshot snapshot = project.snapshots.take(session);
  CHECK(snapshot.skipped == std::vector<pd::Skipped>{{"pipe", "it is a FIFO, a socket or a device"},
                                                     {"vast", "it is too large for a snapshot"}});
  const auto check_report = [&](const pd::ApplyReport& report) {
    CHECK(support::shell_in(project.host, "cat vast pipe edited") == "1\n1\n2\n");
    REQUIRE(report.left_out.size() == 2);
    CHECK(report.left_out[0].path == "pipe");
    CHECK(report.left_out[1].explanation == "it is too large for a snapshot");
  };
  check_report(pd::apply(session));
  check_report(project.snapshots.apply(project.first, snapshot.id, project.manifest));

  // The next sandbox lacks them, and so does the one after that.
  const pd::Session resumed = project.restored(project.snapshots.take(project.restored(snapshot.id)).id);
  check_report(pd::apply(resumed));
  check_report(project.snapshots.apply(project.first, project.snapshots.take(resumed).id, project.manifest));
  run(resumed, "echo 3 > vast");
  CHECK(summary(pd::changes(resumed)) == "M edited, M vast");
  run(resumed, "rm vast");
  CHECK(summary(pd::changes(resumed)) == "M edited, D vast");

  project.snapshots.roll_back(session, project.first);
  CHECK(run(session, "cat vast pipe edited") == "1\n1\n1\n");
}

}  // namespace checkpoint_checks
