#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/detail/platform/cgroups.hpp>
#include <paddock/sandbox/conformance.hpp>

#include "../backends/harness.hpp"
#include "support/agents.hpp"

namespace isolated_limits_test {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using harness::count_entries;
using harness::run;
using pd::Limit;
using pd::detail::CgroupFolder;
using pd::detail::Controller;
using pd::detail::find_cgroup;
using pd::limits::mib;
using support::contains;
using support::read_file;
using support::write_file;

constexpr pd::ResourceLimits small{.memory_bytes = 32 * mib, .processes = 16};
constexpr const char* hog = "dd if=/dev/zero of=/dev/null count=1 bs=64M";
constexpr const char* burst = "for i in $(seq 32); do sleep 60 & done";

void need_cgroups() {
  try {
    const auto session = pd::open_sandbox(pd::Isolated({.limits = small}));
    if (session.driver().identity().memory_is_watched) support::missing("a cgroup to write to");
  } catch (const pd::SandboxUnavailableError& error) {
    support::missing(std::string("a cgroup to write to: ") + error.what());
  }
}

void conform(const pd::Isolated& backend, std::string_view name) {
  const auto checks = pd::conformance_checks();
  const auto check = std::ranges::find(checks, name, &pd::ConformanceCheck::name);
  REQUIRE(check != checks.end());
  const auto result = check->run(backend);
  INFO(result.reason);
  CHECK(result.outcome == pd::ConformanceResult::Outcome::passed);
}

std::vector<fs::path> cgroups_of(const fs::path& sandbox_folder) {
  std::vector<fs::path> paths;
  std::ifstream record(sandbox_folder / "cgroups");
  for (std::string line; std::getline(record, line);) paths.emplace_back(line);
  REQUIRE(!paths.empty());
  return paths;
}

TEST_CASE("Isolated conforms with an allowlist, and with limits that need no cgroup", "[any-user]") {
  conform(pd::Isolated({.network = pd::Network::ask()}), "an allowlist opens one server and reports the other");
  conform(pd::Isolated({.limits = {.cpu_time = 500ms, .file_bytes = mib}}), "limits end a command, and are named");
  conform(pd::Isolated({.limits = {.wall_time = 3s}}), "limits end a command, and are named");
}

TEST_CASE("Limits in cgroups conform", "[cgroup]") {
  need_cgroups();
  conform(pd::Isolated({.limits = small}), "limits end a command, and are named");
}

TEST_CASE("Isolated conforms inside cgroups") {
  need_cgroups();
  for (const auto& check : pd::conformance_checks()) {
    const auto result = check.run(pd::Isolated({.limits = {.memory_bytes = 1024 * mib, .processes = 1024}}));
    CAPTURE(check.name(), result.reason);
    CHECK(result.outcome != pd::ConformanceResult::Outcome::failed);
  }
}

TEST_CASE("A memory hog and a burst of processes hit their limits, and the run goes on", "[cgroup]") {
  need_cgroups();
  const auto shell = [](const std::string& command) {
    return script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
  };
  const pd::ScriptedModel model{shell(hog), shell(burst), shell("echo fine"), script::say("done")};
  CHECK(pd::Runner{model, pd::Isolated({.limits = small})}.run(pd::sandbox_agent<"a">(), "go").final_output == "done");
  CHECK_THAT(model.requests()[0].instructions, contains("32 MiB of memory; 16 processes"));
  const auto told = model.requests().back().tool_results();
  CHECK_THAT(told.at(0), contains("code 137") && contains("limit of 32 MiB of memory"));
  CHECK_THAT(told.at(1), contains("limit of 16 processes"));
  CHECK(told.at(2).ends_with("Output:\nfine\n"));
}

TEST_CASE("Limits cover all users together, and files in memory", "[cgroup]") {
  need_cgroups();
  const auto session = pd::open_sandbox(pd::Isolated({.limits = small}), pd::Manifest{pd::user("other")});
  for (const auto& view : {session, session.as("other")}) {
    for (const std::string folder : {"/tmp", "/dev/shm"}) {
      CHECK_THAT(view.exec("head -c 64M /dev/zero > " + folder + "/big").err.text(), contains("No space left"));
    }
  }
  CHECK(run(session, "rm /tmp/big; ls /proc/self/fd") == "0\n1\n2\n3\n");
  CHECK(session.exec(burst).limit == Limit::processes);
  CHECK(session.as("other").exec("true & wait").limit == Limit::processes);
}

TEST_CASE("A process that ignores SIGXCPU is killed, and the limit is named", "[any-user]") {
  const auto session = pd::open_sandbox(pd::Isolated({.limits = {.cpu_time = 1s}}));
  const auto result = session.exec("trap '' XCPU; while :; do :; done");
  CHECK(result.exit_code == 137);
  CHECK(result.limit == Limit::cpu_time);
  CHECK(!session.exec("kill -9 $$").limit);
}

TEST_CASE("A command's own time-out is no limit, and file calls keep to the file size") {
  const auto session = pd::open_sandbox(pd::Isolated({.limits = {.file_bytes = 4, .wall_time = 1h}}));
  const auto result = session.exec(pd::Command{.argv = {"sleep", "60"}, .timeout = 1ms});
  CHECK(result.timed_out);
  CHECK(!result.limit);
  session.write("fits", "1234");
  CHECK_ERROR(session.write("big", "12345"), pd::SandboxError, "limit of 4 bytes");
}

TEST_CASE("Without a cgroup, a limit on memory is an error, and one on processes still holds", "[any-user]") {
  const support::TempDir folder;
  const support::TempDir no_cgroup;
  const auto open = [&](const pd::ResourceLimits& limits, const pd::ManifestSpec& manifest = {}) {
    return pd::open_sandbox(pd::Isolated({.folder = folder.path(), .limits = limits, .cgroup = no_cgroup.path()}),
                            manifest);
  };
  CHECK_ERROR(open(small), pd::SandboxUnavailableError, "cannot enforce the limit of 32 MiB of memory");
  CHECK_ERROR(open({.processes = 16}, {.users = {"other"}}), pd::SandboxUnavailableError, "Delegate=yes");
  CHECK(fs::is_empty(folder.path()));
  const auto result = open({.processes = 8}).exec("for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 60 & echo $i; done");
  CHECK(!result.ok());
  CHECK(std::ranges::count(result.out.head, '\n') <= 7);
  CHECK_THAT(result.out.head, contains("6\n"));

  CHECK_ERROR(open({.memory_bytes = pd::limits::min_memory_bytes - 1}), pd::UserError, "counts bytes");
  CHECK_ERROR(open({.memory_bytes = UINT64_MAX}), pd::UserError, "negative");
  CHECK_ERROR(open({.processes = 0}), pd::UserError, "processes");
  CHECK_ERROR(open({.processes = pd::limits::max_processes + 1}), pd::UserError, "processes");
  CHECK_ERROR(open({.cpu_time = 0s}), pd::UserError, "positive");
}

TEST_CASE("Cgroups are removed at the end, and after a crash", "[cgroup]") {
  need_cgroups();
  const support::TempDir folder;
  const pd::Isolated backend({.folder = folder.path(), .limits = small});
  const auto start = [&] {
    auto session = pd::open_sandbox(backend);
    session.exec("sleep 600 &");
    return session;
  };
  std::vector<fs::path> made;
  SECTION("closed") {
    const auto session = start();
    made = cgroups_of(session.host_path()->parent_path());
    CHECK(fs::exists(made[0]));
  }
  SECTION("crashed") {
    harness::OtherHarness other([&](const auto& report) { report(start().host_path()->parent_path()); });
    made = cgroups_of(other.report());
    other.kill();
    CHECK(fs::exists(made[0]));
    support::wait_until([&] { return backend.sweep() == 1; });
  }
  for (const auto& cgroup : made) CHECK(!fs::exists(cgroup));
}

TEST_CASE("A process's cgroup is found in either version, and inside a container") {
  const std::string unified = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
  CHECK(find_cgroup(Controller::memory, "0::/user.slice/a:b.scope\n", unified) ==
        CgroupFolder{"/sys/fs/cgroup/user.slice/a:b.scope", true});
  CHECK(find_cgroup(Controller::processes, "0::/\n", unified) == CgroupFolder{"/sys/fs/cgroup", true});
  CHECK(!find_cgroup(Controller::memory, "0::/../outside\n", unified));
  CHECK(!find_cgroup(Controller::memory, "0::/\n", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"));
  const std::string hybrid = unified +
                             "31 1 0:27 /docker/1 /cg/pids rw - cgroup cgroup rw,pids\n"
                             "32 1 0:28 /docker/1 /cg/both rw - cgroup cgroup rw,cpu,memory\n";
  const char* membership = "0::/x\n4:cpu,memory:/docker/1/job\n3:pids:/docker/2\n";
  CHECK(find_cgroup(Controller::memory, membership, hybrid) == CgroupFolder{"/cg/both/job", false});
  CHECK(!find_cgroup(Controller::processes, membership, hybrid));
  CHECK(find_cgroup(Controller::processes, R"(0::/a\x2db.scope/job)",
                    R"(30 1 0:26 /a\134x2db.scope /my\040cg\040 rw - cgroup2 cgroup2 rw)") ==
        CgroupFolder{"/my cg /job", true});
}

// Plain files stand in for the kernel's, as its cgroup-v2 manual gives them.
TEST_CASE("The files of cgroup version 2 are read and written") {
  const support::TempDir folder;
  for (const char* name : {"memory.max", "memory.swap.max", "pids.max", "cgroup.subtree_control"})
    write_file(folder / name, "");
  write_file(folder / "cgroup.type", "domain\n");
  write_file(folder / "cgroup.controllers", "cpu memory\n");
  write_file(folder / "cgroup.procs", "12\n");
  CHECK(!pd::detail::enable_cgroup_controller(folder.path(), Controller::memory));
  write_file(folder / "cgroup.procs", "");
  CHECK(!pd::detail::enable_cgroup_controller(folder.path(), Controller::processes));
  CHECK(pd::detail::enable_cgroup_controller(folder.path(), Controller::memory));
  CHECK(read_file(folder / "cgroup.subtree_control") == "+memory");

  write_file(folder / "memory.events", "low 0\nhigh 0\nmax 90\noom 3\noom_kill 2\noom_group_kill 0\n");
  write_file(folder / "pids.events", "max 5\n");
  for (const auto& [limit, count] : {std::pair(Controller::memory, 2U), {Controller::processes, 5U}}) {
    CHECK(count_cgroup_events(set_cgroup_limit(CgroupFolder{folder.path(), true}, limit, 1000 + count), limit) ==
          count);
  }
  CHECK(read_file(folder / "memory.max") == "1002");
  CHECK(read_file(folder / "memory.swap.max") == "0");
  CHECK(read_file(folder / "pids.max") == "1005");
}

TEST_CASE("200 live sandboxes leak no descriptor, thread, process, folder or cgroup") {
  const bool everything = GENERATE(false, true);
  if (everything) need_cgroups();
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  if (::setrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur < 4096) support::missing("4,096 descriptors");

  const support::TempDir folder;
  const pd::Isolated backend({.folder = folder.path(),
                              .network = everything ? pd::Network::ask() : pd::Network(),
                              .limits = everything ? small : pd::ResourceLimits()});
  const std::string nap = harness::long_nap();
  const auto descriptors = count_entries("/proc/self/fd");
  const auto threads = count_entries("/proc/self/task");
  std::vector<pd::Session> sessions;
  std::vector<fs::path> cgroups;
  while (sessions.size() < 200) {
    const auto& session = sessions.emplace_back(pd::open_sandbox(backend, pd::Manifest{pd::expose(8000)}));
    run(session, "sleep " + nap + " &");
    if (!everything) continue;
    (void)session.port(8000);
    std::ranges::copy(cgroups_of(session.host_path()->parent_path()), std::back_inserter(cgroups));
  }
  support::wait_until([&] { return harness::count_processes(nap) == 200; });
  for (const auto& session : sessions) session.close();

  CHECK(count_entries("/proc/self/fd") == descriptors);
  support::wait_until([&] { return count_entries("/proc/self/task") <= threads + 1; });  // a sanitizer may add one
  CHECK(harness::count_processes(nap) == 0);
  CHECK(::waitpid(-1, nullptr, WNOHANG | __WALL) == -1);
  CHECK(fs::is_empty(folder.path()));
  CHECK(std::ranges::none_of(cgroups, [](const fs::path& cgroup) { return fs::exists(cgroup); }));
}

}  // namespace isolated_limits_test
