#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <regex>
#include <thread>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/platform/cgroups.hpp>

#include "../backends/harness.hpp"
#include "support/bwrap.hpp"

namespace fs = std::filesystem;
using harness::fails;
using harness::run;

namespace {

void need_program(const pd::Session& session, const std::string& name) {
  if (!session.exec("command -v " + name).ok()) support::missing(name + " in /usr");
}

/// Comes before any signal that could do harm if the sandbox did not hold.
void require_own_pids(const pd::Session& session) {
  REQUIRE(run(session, "readlink /proc/self/ns/pid") != fs::read_symlink("/proc/self/ns/pid").native() + "\n");
}

pd::ExecResult run_python(const pd::Session& session, const std::string& program) {
  need_program(session, "python3");
  return session.exec(pd::Command{.argv = {"python3", "-c", program}, .merge_output = true});
}

}  // namespace

TEST_CASE("A host file, a harness variable and a loopback server are out of reach", "[any-user]") {
  const support::TempDir host;
  support::write_file(host / "secret", "x");
  const support::ScopedVariable secret("DEMO_SECRET", "hunter2");
  const pd::detail::Fd server(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{};
  socklen_t length = sizeof address;
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  REQUIRE(::bind(server.get(), reinterpret_cast<sockaddr*>(&address), length) == 0);
  REQUIRE(::listen(server.get(), 4) == 0);
  REQUIRE(::getsockname(server.get(), reinterpret_cast<sockaddr*>(&address), &length) == 0);
  const std::string read = "cat " + (host / "secret").native();
  const std::string connect = "bash -c ': < /dev/tcp/127.0.0.1/" + std::to_string(ntohs(address.sin_port)) + "'";

  const auto unconfined = pd::Session::create(pd::UnixLocal{});
  run(unconfined, read);
  run(unconfined, connect);

  const auto session = pd::Session::create(pd::Isolated{});
  CHECK(session.contained());
  CHECK(fails(session, read));
  CHECK(fails(session, connect));
  CHECK(fails(session, "(env; cat /proc/*/environ) | grep -a 'hunter[2]'"));
  CHECK(run(session, "pwd; ls /home; uname -n; tail -n +3 /proc/net/dev | grep -c ' lo:'") ==
        "/workspace\nagent\nsandbox\n1\n");
}

TEST_CASE("An isolated command has no privileges and sees only commands", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  CHECK(run(session, "grep -c '^Cap.*:.0000000000000000' /proc/self/status") == "5\n");
  CHECK(run(session, "grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status; id -un") ==
        "NoNewPrivs:\t1\nSeccomp:\t2\nagent\n");
  CHECK(run(session, "cd /proc; set -- [0-9]*; echo $#") == "1\n");
  for (const char* script : {"test -w /usr", "test -w /", "test -w /etc", "test -w /etc/passwd", "ls /etc/shadow",
                             "ls /root", "cat /proc/1/cmdline", "ls /sys", "cat /proc/keys", "unshare -U true",
                             "mknod node c 1 3", "test -w /proc/sys/kernel/core_pattern", "test -r /proc/vmallocinfo",
                             "test -O /dev/null", "test -O /usr/bin/env", "bash -c 'ulimit -Sx 5'"}) {
    CHECK(fails(session, script));
  }
  CHECK(::prctl(PR_GET_DUMPABLE) == 1);
}

TEST_CASE("An isolated command cannot leave a set-user-id file", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  run(session, "touch f && chmod 1755 f");
  CHECK(fails(session, "chmod u+s f"));
  if (::geteuid() == 0) CHECK(fails(session, "chmod g+s f"));
  for (const std::string call : {"chmod('f', 0o4755)", "fchmod(os.open('f', 0), 0o4755)", "mknod('n', 0o104755)",
                                 "open('g', os.O_CREAT, 0o4755)", "open('.', os.O_TMPFILE | os.O_RDWR, 0o4755)"}) {
    CHECK_THAT(run_python(session, "import os; os." + call).out.head, support::contains("Operation not permitted"));
  }
}

TEST_CASE("A command that is starting shows nothing of the harness, and cannot be held up", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  need_program(session, "python3");
  require_own_pids(session);
  session.write("watch.py", R"(
import glob, os, signal
print('ready', flush=True)
while not os.path.exists('enough'):
    for path in glob.glob('/proc/[0-9]*/c[mo][dm]*'):
        try:
            if b'test_isolated' in open(path, 'rb').read(): print('saw', path)
        except OSError: pass
    for sent in signal.SIGSTOP, signal.SIGCONT:
        try: os.kill(-1, sent)
        except OSError: pass
)");
  auto watcher = session.spawn({.argv = {"python3", "watch.py"}});
  pd::detail::conformance::read_until(watcher, "ready\n");
  for (int round = 0; round < 200; ++round) REQUIRE(session.exec(pd::Command{.argv = {"true"}}).ok());
  session.write("enough", "");
  const auto result = watcher.wait();
  CHECK(result.ok());
  CHECK(result.out.head.empty());
}

TEST_CASE("Commands of one sandbox share its processes, /tmp and loopback", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  need_program(session, "python3");
  run(session, "echo shared > /tmp/page; python3 -m http.server 8000 -b 127.0.0.1 -d /tmp & echo $! > pid");
  const std::string fetch = "import urllib.request as r; print(r.urlopen('http://localhost:8000/page').read())";
  support::wait_until([&] { return run_python(session, fetch).out.head == "b'shared\\n'\n"; });
  CHECK(fails(pd::Session::create(pd::Isolated{}), "ls /tmp/page"));

  run(session, "kill $(cat pid)");
  support::wait_until([&] { return fails(session, "kill -0 $(cat pid)"); });  // so orphans are reaped
}

TEST_CASE("Folders in memory and the number of processes are bounded", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  const auto too_big = std::to_string(pd::limits::isolated_tmp_bytes + 1);
  for (const std::string folder : {"/tmp", "/dev/shm"}) {
    CHECK_THAT(session.exec(pd::Command{.argv = {"fallocate", "-l", too_big, folder + "/big"}}).err.head,
               support::contains("No space left"));
    CHECK(std::stoul(run(session, "stat -f -c %c " + folder)) == pd::limits::isolated_tmp_entries);
  }
  CHECK(std::stoul(run(session, "bash -c 'ulimit -Hu'")) <= pd::limits::isolated_processes);
  CHECK(fails(session, "bash -c 'ulimit -u " + std::to_string(pd::limits::isolated_processes + 1) + "'"));
}

TEST_CASE("No signal from inside ends the sandbox", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  require_own_pids(session);
  run(session, "touch /tmp/same; for signal in INT TERM STOP KILL; do kill -$signal 1; done; true");
  run(session, "ls /tmp/same");
}

TEST_CASE("A detached child is gone after kill -9 of the harness", "[any-user][no-sanitizer]") {
  const support::TempDir folder;
  const std::string nap = harness::long_nap();
  harness::OtherHarness other([&](const auto& report) {
    const auto session = pd::Session::create(pd::Isolated({.folder = folder.path()}));
    require_own_pids(session);
    session.exec("(setsid sleep " + nap + " > /dev/null 2>&1 &); kill -STOP 1");
    const auto running = session.spawn({.argv = {"sleep", nap}});
    report("ready");
  });
  REQUIRE(other.report() == "ready");
  support::wait_until([&] { return harness::count_processes(nap) == 2; });
  other.kill();
  support::wait_until([&] { return harness::count_processes(nap) == 0; });
}

TEST_CASE("Sandboxes start while other threads of the program fork", "[any-user][no-sanitizer]") {
  const std::jthread forker([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::array<pid_t, 20> children{};
      for (pid_t& child : children) {
        child = ::fork();
        if (child == 0) ::_exit(::usleep(10'000));
      }
      for (const pid_t child : children) {
        if (child > 0) ::waitpid(child, nullptr, 0);
      }
    }
  });
  for (int round = 0; round < 50; ++round) REQUIRE_NOTHROW(pd::Session::create(pd::Isolated()));
}

TEST_CASE("Python, a virtual environment, git and g++ work inside", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{});
  for (const char* program : {"python3", "git", "g++"}) need_program(session, program);
  session.write("main.cpp", "extern \"C\" int puts(const char*); int main() { puts(\"built\"); }");
  CHECK(run(session, "g++ main.cpp && ./a.out") == "built\n");
  CHECK(run(session,
            "git init -q && git config --global user.email a@example.com && git add main.cpp && "
            "git commit -q -m first && git log --format=%an") == "agent\n");
  CHECK(run(session, "python3 -m venv --without-pip v && v/bin/python -c 'import sys; print(sys.prefix)'") ==
        "/workspace/v\n");
  CHECK(run_python(session, "import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))").out.head == "[1]\n");
}

TEST_CASE("A missing or failing bubblewrap is named, with a remedy") {
  const support::TempDir folder;
  const auto create = [&](const fs::path& program) {
    return pd::Session::create(pd::Isolated({.folder = folder / "sandboxes", .bubblewrap = program}));
  };
  CHECK_ERROR(create(folder / "absent"), pd::SandboxUnavailableError, "cannot run bubblewrap at");

  support::write_file(folder / "refusing", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\n");
  fs::permissions(folder / "refusing", fs::perms::owner_all);
  CHECK_ERROR(create(folder / "refusing"), pd::SandboxUnavailableError, "No permissions to create new namespace");
  CHECK_ERROR(create(folder / "refusing"), pd::SandboxUnavailableError, "user.max_user_namespaces");
#ifndef PADDOCK_BWRAP_PATH
  const support::ScopedVariable path("PATH", folder.path());
  CHECK_ERROR(create({}), pd::SandboxUnavailableError, "apt-get install bubblewrap");
#endif
  CHECK(fs::is_empty(folder / "sandboxes"));
}

TEST_CASE("A bubblewrap that fails once its namespaces exist is quoted") {
  const support::TempDir folder;
  const std::string real = support::bwrap;
  support::write_file(folder / "failing", "#!/bin/sh\nexec '" + real + "' --ro-bind /absent /absent \"$@\"\n");
  fs::permissions(folder / "failing", fs::perms::owner_all);
  CHECK_ERROR(pd::Session::create(pd::Isolated({.folder = folder / "sandboxes", .bubblewrap = folder / "failing"})),
              pd::SandboxUnavailableError, "/absent");
  CHECK(fs::is_empty(folder / "sandboxes"));
}

TEST_CASE("A bubblewrap that never answers is given up", "[long]") {
  const support::TempDir folder;
  support::write_file(folder / "silent", "#!/bin/sh\nexec /bin/sleep 600\n");
  fs::permissions(folder / "silent", fs::perms::owner_all);
  CHECK_ERROR(pd::Session::create(pd::Isolated({.bubblewrap = folder / "silent"})), pd::SandboxUnavailableError,
              "no answer within a minute");
}

TEST_CASE("A sandbox that an earlier version kept still opens") {
  const support::TempDir folder;
  fs::copy(PADDOCK_SOURCE_DIR "/tests/backends/golden/sandboxes-1", folder.path(), fs::copy_options::recursive);
  const pd::SessionState state{.backend = "isolated", .id = "0123456789abcdef01234567"};
  fs::create_directory(folder / ("isolated-" + state.id) / "workspace/.env");  // its placeholder, which git cannot hold
  const auto session = pd::Session::attach(pd::Isolated({.folder = folder.path()}), state, {.users = {"reviewer"}});
  CHECK(run(session, "ls -A; cat note ~/note") == "note\nworkspace\nhome\n");
  CHECK(run(session.as("reviewer"), "cat ~/note") == "reviewer's home\n");
}

TEST_CASE("The cgroups that an earlier version noted are removed") {
  // Plain folders stand for them, since both go by `rmdir`.
  const support::TempDir folder;
  std::string record = support::read_file(PADDOCK_SOURCE_DIR "/tests/backends/golden/cgroups-1");
  record = std::regex_replace(record, std::regex("/sys/fs/cgroup"), folder.path().native());
  support::write_file(folder / "cgroups", record);
  for (const char* controller : {"memory", "pids"})
    fs::create_directories(folder / controller / "paddock-isolated-0123456789abcdef01234567");
  pd::detail::remove_cgroups_of(folder.path());
  CHECK((fs::is_empty(folder / "memory") && fs::is_empty(folder / "pids")));
}

TEST_CASE("A failure to attach leaves the sandbox kept") {
  const support::TempDir folder;
  const pd::Isolated backend({.folder = folder.path()});
  const auto state = pd::Session::create(backend).persist();
  CHECK_THROWS_AS(pd::Session::attach(pd::Isolated({.folder = folder.path(), .bubblewrap = "/absent"}), state),
                  pd::SandboxUnavailableError);
  CHECK(pd::Session::attach(backend, state).id() == state.id);
}
