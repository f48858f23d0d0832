#include <fcntl.h>

#include <thread>

#include <catch2/catch_template_test_macros.hpp>

#include "harness.hpp"

namespace fs = std::filesystem;
using harness::run;

#define BOTH_BACKENDS(name, tags) TEMPLATE_TEST_CASE(name, tags, pd::Isolated, pd::UnixLocal)

TEST_CASE("UnixLocal runs commands in its true root") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  CHECK(session.root() == session.host_path());
  CHECK(run(session, "pwd") == session.root() + "\n");
  CHECK_FALSE(session.contained());
  CHECK_ERROR(pd::Session::create(pd::UnixLocal{}, {.grants = {{"/usr"}}}), pd::UserError, "needs mounts");
}

BOTH_BACKENDS("A command inherits no variable, descriptor or signal setting", "[any-user]") {
  const support::ScopedVariable secret("DEMO_SECRET", "1");
  const pd::detail::Fd inheritable(::open("/dev/zero", O_RDONLY));
  sigset_t blocked;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGUSR1);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  const auto before = std::signal(SIGUSR2, SIG_IGN);

  const auto session = pd::Session::create(TestType{});
  CHECK(session.exec("printenv DEMO_SECRET").exit_code == 1);
  CHECK(session.exec(pd::Command{.argv = {"ls", "/proc/self/fd"}}).out.head == "0\n1\n2\n3\n");  // 3 is the folder
  CHECK(session.exec(pd::Command{.argv = {"grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"}}).out.head ==
        "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
  CHECK(harness::fails(session, "echo x > /dev/tty"));

  (void)std::signal(SIGUSR2, before);
  ::pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

BOTH_BACKENDS("A detached child is gone after close", "[any-user]") {
  const std::string nap = harness::long_nap();
  const auto session = pd::Session::create(TestType{});
  run(session, "(env -i setsid sleep " + nap + " > /dev/null 2>&1 &)");
  support::wait_until([&] { return harness::count_processes(nap) == 1; });
  session.close();
  CHECK(harness::count_processes(nap) == 0);
  CHECK_FALSE(fs::exists(*session.host_path()));
}

BOTH_BACKENDS("A sandbox outlives the thread that made it", "") {
  std::optional<pd::Session> session;
  std::optional<pd::Process> cat;
  std::jthread([&] {
    session = pd::Session::create(TestType{});
    cat = session->spawn({.argv = {"cat"}, .interactive = true});
  }).join();
  run(*session, "true");
  cat->write("alive");
  cat->close_input();
  CHECK(cat->wait().out.head == "alive");
}

BOTH_BACKENDS("A command that prints 1 GB leaves the harness under 64 MB", "[no-sanitizer]") {
  const harness::OtherHarness other([](const auto& report) {
    std::ofstream("/proc/self/clear_refs") << 5;  // forgets the peak of earlier tests
    const auto out = pd::Session::create(TestType{}).exec("printf head; head -c 1G /dev/zero; printf tail").out;
    report(out.head.substr(0, 4) + std::to_string(out.size()) + out.tail.substr(out.tail.size() - 4));
  });
  CHECK(other.report() == "head1073741832tail");
  const auto status = support::read_file("/proc/" + std::to_string(other.pid()) + "/status");
  CHECK(std::stol(status.substr(status.find("VmHWM:") + 6)) < 64'000);
}

BOTH_BACKENDS("What a dead harness left is swept up, unless it was persisted", "[any-user][no-sanitizer]") {
  const support::TempDir folder;
  const auto backend = [&] { return TestType({.folder = folder.path()}); };
  support::write_file(folder / "unrelated/file", "");
  const std::string nap = harness::long_nap();
  harness::OtherHarness other([&](const auto& report) {
    const auto lost = pd::Session::create(backend());
    const auto kept = pd::Session::create(backend());
    for (const auto& session : {lost, kept}) session.exec("echo work > file; setsid sleep " + nap + " &");
    report(kept.persist().to_json().dump());
  });
  const auto state = pd::SessionState::from_json(pd::Json::parse(other.report()));
  CHECK_ERROR(pd::Session::attach(backend(), state), pd::SandboxBusyError, state.id);
  CHECK(pd::AnySandboxClient(backend()).sweep() == 0);

  other.kill();
  pd::Session::create(backend());
  CHECK(harness::count_entries(folder.path()) == 2);
  const auto session = pd::Session::attach(backend(), state);
  CHECK(harness::count_processes(nap) == 0);
  CHECK(run(session, "cat file") == "work\n");
  session.discard();
  CHECK(harness::count_entries(folder.path()) == 1);
}

BOTH_BACKENDS("What a person edits on the host, commands can edit too", "[any-user]") {
  const auto session = pd::Session::create(TestType{});
  support::write_file(*session.host_path() / "notes/a", "person\n");
  session.stop();
  CHECK(run(session, "echo agent >> notes/a && mv notes/a notes/b && cat notes/b") == "person\nagent\n");
}

BOTH_BACKENDS("Closing deletes a workspace of any depth and modes", "[any-user]") {
  const auto session = pd::Session::create(TestType{});
  std::string deep = "d";
  while (deep.size() < 2 * (pd::limits::walk_depth + 1) - 1) deep += "/d";
  run(session, "mkdir -p shut/in " + deep + " && chmod 000 shut/in && chmod 500 shut .");
  CHECK_ERROR(session.driver().walk(".", [](const auto&) { return true; }), pd::SandboxError, "more than 512 deep");
  if (::geteuid() != 0) CHECK(session.list("shut").at(0).unlistable);
  session.close();
  CHECK_FALSE(fs::exists(session.host_path()->parent_path()));
}

BOTH_BACKENDS("A write lands inside or fails while a folder flips to a link that leads outside", "") {
  const support::TempDir outside;
  const auto session = pd::Session::create(TestType{});
  const fs::path root = *session.host_path();
  fs::create_directory(root / "d");
  fs::create_directory_symlink(outside.path(), root / "other");
  const std::jthread flipper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      (void)::renameat2(AT_FDCWD, (root / "d").c_str(), AT_FDCWD, (root / "other").c_str(), RENAME_EXCHANGE);
    }
  });
  for (int written = 0, refused = 0; written < 100 || refused < 100;) {
    try {
      session.write("d/x", "data");
      ++written;
    } catch (const pd::PathError&) {
      ++refused;
    }
  }
  CHECK(fs::is_empty(outside.path()));
}

BOTH_BACKENDS("Many live sandboxes leak no descriptor, process or folder", "[no-sanitizer]") {
  const support::TempDir folder;
  const TestType backend({.folder = folder.path()});
  const auto descriptors = harness::count_entries("/proc/self/fd");
  const std::string nap = harness::long_nap();
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::min<rlim_t>(files.rlim_max, 4096);
  ::setrlimit(RLIMIT_NOFILE, &files);

  std::vector<pd::Session> sessions;
  while (sessions.size() < 200) run(sessions.emplace_back(pd::Session::create(backend)), "sleep " + nap + " &");
  for (const auto& session : sessions) session.close();
  CHECK(harness::count_entries("/proc/self/fd") == descriptors);
  CHECK(harness::count_processes(nap) == 0);
  CHECK(::waitpid(-1, nullptr, WNOHANG | __WALL) == -1);
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE("A folder that others could tamper with holds no sandbox", "[any-user]") {
  const support::TempDir temporary;
  const support::ScopedVariable variable("TMPDIR", temporary.path());
  const auto base = temporary / ("paddock-" + std::to_string(::geteuid()));
  const auto create = [] { return pd::Session::create(pd::UnixLocal{}); };
  const fs::path workspace = create().root();
  CHECK(workspace.parent_path().parent_path() == fs::canonical(base));
  CHECK(fs::status(base).permissions() == fs::perms::owner_all);

  fs::permissions(base, fs::perms::others_exec, fs::perm_options::add);
  CHECK_ERROR(create(), pd::SandboxUnavailableError, "open to other users");
  if (::chown(base.c_str(), ::geteuid() + 1, 0) == 0)
    CHECK_ERROR(create(), pd::SandboxUnavailableError, "another user");
  fs::remove(base);
  fs::create_directory_symlink(temporary.path(), base);
  CHECK_ERROR(create(), pd::SandboxUnavailableError, "not a folder");
}

TEST_CASE("A folder of the PATH that cannot be searched does not hide that a program is missing", "[any-user]") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  run(session, "mkdir -m 000 shut");
  CHECK(session.exec(pd::Command{.argv = {"absent"}, .env = {{"PATH", session.root() + "/shut"}}}).exit_code == 127);
}

TEST_CASE("A program that ignores SIGCHLD is told so") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  CHECK_ERROR(session.exec("true"), pd::SandboxError, "SIGCHLD");
  (void)std::signal(SIGCHLD, before);
}
