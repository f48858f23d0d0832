#include <grp.h>
#include <sys/prctl.h>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/sandbox/conformance.hpp>
#include <paddock/stores/local_runs.hpp>

#include "../backends/bounds_checks.hpp"

namespace isolated_bounds_test {

namespace fs = std::filesystem;
using namespace bounds_checks;

pd::Session open_limited(const pd::ResourceLimits& limits, const pd::ManifestSpec& manifest = {}) {
  return pd::open_sandbox(pd::Isolated({.limits = limits}), manifest);
}

pd::Command python(const std::string& code) { return {.argv = {"python3", "-c", "import mmap, os, time\n" + code}}; }

/// Runs `body` in another process, in a folder that is a small file system, and returns what it returns or throws.
std::string on_small_disk(const std::string& options, bool as_root, const std::function<std::string()>& body) {
  const support::TempDir folder;
  if (::geteuid() != 0) support::missing("root, to mount a small file system");
  const harness::OtherHarness other([&](const auto& report) {
    try {
      mount_small_disk(folder.path(), options);
      fs::current_path(folder.path());
      constexpr unsigned user = 54321;
      if (!as_root && (::setgroups(0, nullptr) != 0 || ::setgid(user) != 0 || ::setuid(user) != 0)) std::abort();
      ::prctl(PR_SET_DUMPABLE, 1UL);
      report(body());
    } catch (const std::exception& error) {
      report(std::string("failed: ") + error.what());
    }
  });
  return other.report();
}

std::string describe_end(const pd::ExecResult& result) { return result.limit == Limit::disk_bytes ? "met " : "free "; }

TEST_CASE("Isolated stops every way of passing the limit on disk space, and nothing else", "[any-user]") {
  every_way_of_filling_is_stopped(open_limited);
  holes_and_links_take_no_space(open_limited);
  a_background_filler_is_stopped(open_limited);
}

TEST_CASE("A command that only makes entries is stopped too", "[any-user]") {
  support::require_program("python3");
  const auto session = open_limited({.disk_bytes = mib});
  const auto result =
      session.exec(python("for i in range(20000):\n os.mkdir(str(i))\n"
                          " end = time.process_time() + 0.001\n"
                          " while time.process_time() < end: pass"));
  CHECK(result.exit_code == 137);
  CHECK(result.limit == Limit::disk_bytes);
}

TEST_CASE("A workspace that starts above its limit can be worked in, but cannot grow", "[any-user]") {
  const auto session = open_limited({.disk_bytes = mib}, pd::Manifest{pd::file("given", std::string(3 * mib, 'x'))});
  CHECK(!session.exec("wc -c given > count").limit);
  CHECK(session.exec("cat given > copy").limit == Limit::disk_bytes);
}

TEST_CASE("Limits on memory and disk space conform, with or without a cgroup", "[any-user][cgroup]") {
  const auto checks = pd::conformance_checks();
  const auto check = std::ranges::find(checks, "limits end a command, and are named", &pd::ConformanceCheck::name);
  const auto result = check->run(pd::Isolated({.limits = {.memory_bytes = 32 * mib, .disk_bytes = 4 * mib}}));
  INFO(result.reason);
  CHECK(result.outcome == pd::ConformanceResult::Outcome::passed);
}

TEST_CASE("A memory hog is stopped, the model is told, and the run completes", "[any-user][cgroup]") {
  support::require_program("python3");
  const pd::ScriptedModel model{patient_call("python3 -c 'import time; x = b\"x\" * (128 << 20); time.sleep(100)'"),
                                patient_call("echo fine"), script::say("done")};
  const pd::Runner runner{model, pd::Isolated({.limits = {.memory_bytes = 64 * mib}})};
  CHECK(runner.run(pd::sandbox_agent<"a">(), "go").final_output == "done");
  const auto told = model.requests().back().tool_results();
  CHECK_THAT(told.at(0), contains("code 137") && contains("limit of 64 MiB of memory") && contains("Use less"));
  CHECK(told.at(1).ends_with("Output:\nfine\n"));
}

TEST_CASE("Memory counts shared pages once, files in memory too, and address space not at all", "[any-user]") {
  support::require_program("python3");
  const auto session = open_limited({.memory_bytes = 96 * mib});
  CHECK(session
            .exec(python("x = b'x' * (40 << 20); wide = mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, 0)\n"
                         "for i in range(8):\n if os.fork() == 0: time.sleep(1); os._exit(0)\n"
                         "for i in range(8): assert os.wait()[1] == 0"))
            .ok());
  CHECK(run(session, "ulimit -v") == "unlimited\n");

  const auto is_stopped = [&](const std::string& code) {
    const auto result = session.exec(python(code + "; time.sleep(100)"));
    return result.exit_code == 137 && result.limit == Limit::memory_bytes;
  };
  CHECK(is_stopped("m = mmap.mmap(-1, 128 << 20); [m.write(b'x' * 4096) for i in range(32768)]"));
  CHECK(is_stopped("f = os.memfd_create('m'); [os.write(f, b'x' * 4096) for i in range(32768)]"));
  run(session, "head -c 20M /dev/zero > /tmp/a; head -c 20M /dev/zero > /dev/shm/a");
  CHECK(is_stopped("x = b'x' * (64 << 20)"));
  run(session, "rm /tmp/a /dev/shm/a");
  CHECK(session.exec(python("x = b'x' * (64 << 20); time.sleep(0.3)")).ok());
}

TEST_CASE("The model hears of a background process that was stopped", "[any-user]") {
  const pd::ScriptedModel model{
      patient_call("mkfifo go; (read x < go; exec > big; head -c 12M /dev/zero; sleep 100) & echo $! > pid"),
      patient_call("echo > go; while kill -0 $(cat pid); do sleep 0.05; done"), script::say("done")};
  pd::Runner{model, pd::Isolated({.limits = {.disk_bytes = 8 * mib}})}.run(pd::sandbox_agent<"a">(), "go");
  CHECK_THAT(model.requests()[0].instructions, contains("8 MiB of disk space"));
  CHECK_THAT(model.requests().back().tool_results().at(1),
             contains("code 0") && contains("was stopped, because the sandbox passed its limit of 8 MiB of disk"));
}

TEST_CASE("Isolated has bounds by default, which no command can raise", "[any-user][cgroup]") {
  const auto session = open_limited({});
  const pd::ResourceLimits& bounds = session.driver().identity().default_limits;
  CHECK(bounds.memory_bytes >= pd::limits::min_memory_bytes);
  CHECK(session.resource_limits() == pd::ResourceLimits());
  CHECK(std::stoull(run(session, "grep 'Max processes' /proc/self/limits | awk '{print $4}'")) <= bounds.processes);
}

TEST_CASE("The watchdog's thread ends when no sandbox has a process") {
  const auto session = open_limited({});
  run(session, "sleep 600 >/dev/null 2>&1 & echo $! > pid");
  const auto has_watchdog = [&] {
    return std::ranges::any_of(fs::directory_iterator("/proc/self/task"), [](const fs::directory_entry& task) {
      std::string name;
      std::getline(std::ifstream(task.path() / "comm"), name);
      return name == "paddock-watch";
    });
  };
  support::wait_until(has_watchdog);
  run(session, "kill $(cat pid)");
  support::wait_until([&] { return !has_watchdog(); });
}

TEST_CASE("A filler on a small disk, which holds the run's state too, leaves a run that completes") {
  const bool as_root = GENERATE(true, false);
  check_told_of_full_disk(on_small_disk("size=48m", as_root, [] {
    const pd::ScriptedModel model = disk_filling_model();
    const pd::Runner runner{model, pd::Isolated({.folder = "sandboxes"})};
    runner.run(pd::sandbox_agent<"a">(), "go", {.store = pd::local_run_store("state")});
    const auto told = model.requests().back().tool_results();
    return told.at(0) + told.at(1);
  }));
}

TEST_CASE("A disk that is filled in one call, or runs out of inodes, still has room for the harness") {
  const auto [options, filler] = GENERATE(table<std::string, std::string>({
      {"size=48m", "fallocate -l $(($(stat -f -c '%a * %S' .))) big"},
      {"size=48m,nr_inodes=3000", "mkdir big; cd big; seq 4000 | xargs touch"},
  }));
  CHECK(on_small_disk(options, true, [script = filler] {
          const auto session = pd::open_sandbox(pd::Isolated({.folder = "sandboxes"}));
          const std::string end = describe_end(session.exec(script));
          return end + (fs::space(".").available > mib ? "room " : "full ") + describe_end(session.exec("rm -r big"));
        }) == "met room free ");
}

TEST_CASE("A disk that others have filled still runs small commands, and stops only a large one") {
  CHECK(on_small_disk("size=64m", true, [] {
          support::write_file("./theirs", std::string(50 * mib, 'x'));
          const auto session = pd::open_sandbox(pd::Isolated({.folder = "sandboxes"}));
          std::string ends = describe_end(session.exec("head -c 100000 /dev/zero > small"));
          pd::Process logger = session.spawn({.argv = {"sh", "-c", "cat > log"}, .interactive = true});
          logger.write("a line\n");
          support::write_file("./more of theirs", std::string(6 * mib, 'x'));
          ends += describe_end(session.exec("cat small > copy; false"));
          ends += describe_end(session.exec("head -c 16M /dev/zero > big"));
          logger.close_input();
          return ends + (logger.wait().ok() ? "alive" : "killed");
        }) == "free free met alive");
}

TEST_CASE("A sandbox that grows large gets a cgroup for its default bound") {
  support::require_program("python3");
  if (open_limited({.memory_bytes = 64 * mib}).driver().identity().memory_is_watched ||
      fs::exists("/sys/fs/cgroup/cgroup.controllers")) {
    SKIP("it needs a memory cgroup of version 1 to write to");
  }
  const auto session = open_limited({});
  const std::string moved = "[l for l in open('/proc/self/cgroup') if 'paddock-' in l]";
  CHECK(session.exec(python("assert not " + moved)).ok());
  // Pages that many processes share look large, and take little.
  pd::Command large = python("x = b'x' * (32 << 20)\nfor i in range(9):\n if os.fork() == 0: break\nwhile not " +
                             moved + ": time.sleep(0.1)");
  large.timeout = std::chrono::minutes(1);
  CHECK(session.exec(large).ok());
}

}  // namespace isolated_bounds_test
