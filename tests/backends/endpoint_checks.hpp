#pragma once

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <filesystem>
#include <functional>
#include <future>
#include <string>

#include <paddock/sandbox/manifest.hpp>

#include "harness.hpp"

// The host's sockets and FIFOs in mounts and grants. The tests of Isolated and Docker both run these.
namespace endpoint_checks {

namespace fs = std::filesystem;
using harness::run;
using pd::detail::Fd;
using Open = std::function<pd::Session(const pd::ManifestSpec&)>;

/// A socket of the test's that anyone may use. With `relative`, the kernel does not know its full path.
inline Fd serve(const fs::path& path, int type = SOCK_STREAM, bool relative = false) {
  fs::create_directories(path.parent_path());
  Fd server(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  const auto bind = [&] {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    (relative ? path.filename() : path)
        .native()
        .copy(static_cast<char*>(address.sun_path), sizeof address.sun_path - 1);
    if (relative && (::unshare(CLONE_FS) != 0 || ::chdir(path.parent_path().c_str()) != 0)) return -1;
    return ::bind(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  };
  REQUIRE(std::async(std::launch::async, bind).get() == 0);
  if (type == SOCK_STREAM) REQUIRE(::listen(server.get(), 64) == 0);
  fs::permissions(path, fs::perms::all);
  return server;
}

inline void make_fifo(const fs::path& path) {
  REQUIRE(::mkfifo(path.c_str(), 0) == 0);
  fs::permissions(path, fs::perms::all);
}

inline Fd open_fifo(const fs::path& path) { return Fd(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC)); }

inline Fd serve_fifo(const fs::path& path) {
  make_fifo(path);
  return open_fifo(path);
}

/// Those of the paths, which are separated by spaces, through which a command reaches a process. All must exist.
inline std::string reached(const pd::Session& session, const std::string& paths) {
  return run(session, R"(perl -e 'for $path (@ARGV) {
    -e $path or die "$path is missing";
    $ok = sysopen(F, $path, 1 | 2048) && -p F;
    for $type (1, 2) { socket(S, 1, $type, 0) or die; $ok ||= connect(S, pack("SZ108", 1, $path)) }
    push @reached, $path if $ok;
  } print "@reached"' )" + paths);
}

/// Starts a server in the sandbox, in place of any earlier one, and returns once it listens.
inline void serve_inside(const pd::Session& session, const std::string& path) {
  run(session, R"(perl -e '$path = shift; ! -e $path or unlink $path or die "cannot remove: $!";
    socket(S, 1, 1, 0); bind(S, pack("SZ108", 1, $path)) or die; listen(S, 64);
    exit if fork; close STDOUT; close STDERR; sleep 600' )" +
                   path);
}

struct Folders {
  Folders() {
    for (const char* name : {"writable", "read-only", "granted"}) fs::create_directory(top / name);
    fs::permissions(top.path(), fs::perms(0755));
  }

  [[nodiscard]] pd::ManifestSpec manifest() const {
    return pd::Manifest{pd::mount("rw", writable, {.writable = true}), pd::mount("ro", read_only), pd::grant(granted)}
        .spec();
  }

  support::TempDir top;
  fs::path writable = top / "writable";
  fs::path read_only = top / "read-only";
  fs::path granted = top / "granted";
};

inline void check_those_at_the_start(const Open& open) {
  const Folders host;
  const std::array servers{serve(host.writable / "deep/s"),
                           serve(host.read_only / "s", SOCK_STREAM, true),
                           serve(host.granted / "d", SOCK_DGRAM),
                           serve(host.granted / "given"),
                           serve(host.top / "alone"),
                           serve_fifo(host.writable / "f"),
                           serve_fifo(host.granted / "f"),
                           serve_fifo(host.granted / "given-fifo")};
  const std::string granted = host.granted;
  const std::string given = granted + "/given " + granted + "/given-fifo " + (host.top / "alone").native();
  const std::string others = "rw/deep/s rw/f ro/s " + granted + "/d " + granted + "/f " +
                             (host.writable / "deep/s").native() + " " + (host.read_only / "s").native();
  pd::ManifestSpec manifest = host.manifest();
  for (const char* name : {"granted/given", "granted/given-fifo", "alone"})
    manifest.grants.push_back({host.top / name});

  const pd::Session session = open(manifest);
  CHECK(reached(session, others + " " + given) == given);
  CHECK(run(session, "ln rw/deep/s rw/link || echo refused; mv rw/deep rw/moved") == "refused\n");
  CHECK(reached(session, "rw/moved/s").empty());
  session.stop();
  CHECK(reached(session, "rw/moved/s rw/f " + given) == given);
  CHECK_THROWS_AS(session.read(granted + "/given-fifo"), pd::SandboxError);
  CHECK(fs::is_socket(host.writable / "moved/s"));
}

inline void check_those_that_come_later(const Open& open) {
  const Folders host;
  const pd::Session session = open(host.manifest());
  serve_inside(session, "/tmp/s");  // with the name of one of the host's
  REQUIRE(reached(session, "/tmp/s") == "/tmp/s");

  const std::array servers{serve(host.writable / "s"), serve(host.writable / "new/deep/t", SOCK_STREAM, true),
                           serve(host.top / "elsewhere/s"), serve_fifo(host.read_only / "f")};
  fs::rename(host.top / "elsewhere", host.granted / "arrived");
  make_fifo(host.writable / "f");
  run(session, "true");
  const Fd reader = open_fifo(host.writable / "f");
  const std::string paths = "rw/s rw/new/deep/t rw/f ro/f " + (host.granted / "arrived/s").native();
  CHECK(reached(session, paths).empty());

  // A server that starts again.
  for (int round = 0; round < 2; ++round) {
    fs::remove(host.read_only / "again");
    const Fd server = serve(host.read_only / "again");
    CHECK(reached(session, "ro/again " + paths).empty());
  }
}

inline void check_the_sandboxs_own(const Open& open) {
  const Folders host;
  serve(host.writable / "stale");
  const Fd server = serve(host.writable / "hosts");
  const pd::Session session = open(host.manifest());
  const std::string paths = "rw/stale /workspace/rw/absolute here /tmp/s";
  for (const char* path : {"rw/stale", "/workspace/rw/absolute", "here", "/tmp/s"}) serve_inside(session, path);
  run(session, "mkfifo rw/f");
  CHECK(reached(session, paths + " rw/hosts") == paths);
  CHECK(run(session, "echo through > rw/f & cat rw/f") == "through\n");
  CHECK(reached(session, paths) == paths);

  session.stop();
  serve_inside(session, "rw/stale");
  CHECK(reached(session, "rw/stale rw/absolute rw/hosts") == "rw/stale");
  run(session, "rm rw/f rw/stale rw/absolute");
}

}  // namespace endpoint_checks
