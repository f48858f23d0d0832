#pragma once

#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <functional>
#include <string>

#include <paddock/compose/sandbox_agent.hpp>

#include "harness.hpp"
#include "support/agents.hpp"

// What Isolated and Docker both do about a command that takes too much. Every filler ends by itself at a modest size,
// and then waits to be stopped, so that nothing depends on how soon the watchdog looks.
namespace bounds_checks {

using harness::run;
using pd::Limit;
using pd::limits::mib;
using support::contains;

using Open = std::function<pd::Session(const pd::ResourceLimits&, const pd::ManifestSpec&)>;

inline script::Reply patient_call(const std::string& command) {
  return script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
}

inline pd::Overrun await_overrun(const pd::Session& session) {
  std::vector<pd::Overrun> overruns;
  support::wait_until([&] { return !(overruns = session.driver().take_overruns()).empty(); });
  return overruns.front();
}

/// Gives this thread, and what it starts, mounts of their own, with a small file system at `folder`. It needs root.
inline void mount_small_disk(const std::filesystem::path& folder, const std::string& options) {
  const bool mounted = ::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0 &&
                       ::mount("small", folder.c_str(), "tmpfs", 0, options.c_str()) == 0;
  pd::detail::os_check(mounted ? 0 : -1, "cannot mount a small file system");
}

inline void every_way_of_filling_is_stopped(const Open& open) {
  const support::TempDir mounted;
  std::filesystem::permissions(mounted.path(), std::filesystem::perms::all);
  const auto session =
      open({.disk_bytes = 8 * mib}, pd::Manifest{pd::mount("out", mounted.path(), {.writable = true})});
  pd::Process bystander = session.spawn(pd::Command::shell("exec 3>>log; while :; do echo . >&3; sleep 1; done"));
  for (const std::string filler : {
           "head -c 12000000 /dev/zero > big",
           "head -c 12000000 /dev/zero > $HOME/big",
           "head -c 12000000 /dev/zero > out/big",
           "mkdir big; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do head -c 1000000 /dev/zero > big/$i; done",
           "exec 3>big; rm big; head -c 12000000 /dev/zero >&3",
       }) {
    CAPTURE(filler);
    const auto result = session.exec(filler + "; sleep 100");
    CHECK(result.exit_code == 137);
    CHECK(result.limit == Limit::disk_bytes);
    const pd::Overrun overrun = await_overrun(session);
    CHECK(overrun.stopped);
    CHECK(overrun.bound_bytes == 8 * mib);
    CHECK(overrun.used_bytes > 8 * mib);

    const auto tidied = session.exec("echo note > small; du -s . && rm -rf big $HOME/big out/big");
    CHECK(tidied.ok());
    CHECK(!tidied.limit);
  }
  CHECK(!bystander.exit_code());
}

inline void holes_and_links_take_no_space(const Open& open) {
  const auto session = open({.disk_bytes = 8 * mib}, {});
  CHECK(!session.exec("dd if=/dev/zero of=holes bs=1 count=1 seek=1000000000").limit);
  CHECK(!session.exec("head -c 5000000 /dev/zero > one; ln one two; ln -s one three").limit);
  CHECK(session.exec("cat one > copy").limit == Limit::disk_bytes);  // however soon it ends
  CHECK_ERROR(session.write("whole", std::string(9 * mib, 'x')), pd::SandboxError, "limit of 8 MiB of disk space");
}

inline void a_background_filler_is_stopped(const Open& open) {
  const auto session = open({.disk_bytes = 8 * mib}, {});
  run(session,
      "(until [ -e go ]; do sleep 0.1; done; exec >big; head -c 12000000 /dev/zero; sleep 100) >/dev/null 2>&1 &"
      "echo $! > pid");
  session.write("go", "");
  CHECK(await_overrun(session).stopped);
  support::wait_until([&] { return !session.exec("kill -0 $(cat pid)").ok(); });
}

/// The replies of a model that fills a disk of less than 128 MB, frees it, and writes again.
inline pd::ScriptedModel disk_filling_model() {
  return pd::ScriptedModel{patient_call("echo kept > work; head -c 128000000 /dev/urandom > big; sleep 1"),
                           patient_call("rm big; head -c 1000000 /dev/zero > fits && cat work"), script::say("done")};
}

/// What that model was told. If it had the disk to itself, the filler may have ended before the watchdog looked.
inline void check_told_of_full_disk(const std::string& results) {
  CHECK_THAT(results, contains("the machine is running out of disk space") && contains("with rm"));
  CHECK(results.ends_with("Output:\nkept\n"));
}

}  // namespace bounds_checks
