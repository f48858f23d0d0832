#pragma once

#include <array>
#include <string>

#include <paddock/detail/conformance/assertions.hpp>
#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail::conformance {

/// Commands and file calls must agree on what `view` may do with `folder` and the file `note` in it.
inline void expect_right(const Session& view, const std::string& folder, Right right) {
  const std::string note = folder + "/note";
  const std::string added = concat({folder, "/by-", view.user()});
  const auto agree = [&](Right needed, const std::string& script, const auto& call) {
    const bool may = right >= needed;
    const std::string what = concat({view.user(), may ? " to be able to `" : " not to be able to `", script, "`"});
    expect(view.exec(script).ok() == may, what);
    expect(ignoring_errors(call) == may, what + " by a file call");
  };
  agree(Right::read, "cat " + note, [&] { (void)view.read(note); });
  agree(Right::read, "ls " + folder, [&] { (void)view.list(folder); });
  agree(Right::write, "echo 1 > " + added, [&] { view.write(added, "2"); });
  agree(Right::write, concat({"echo 3 >> ", added, " && mv ", added, " ", added, "-2"}),
        [&] { view.remove(added + "-2"); });
  if (right == Right::write) return;
  for (const std::string attempt : {"echo x >> ", "chmod 666 ", "rm "}) {
    agree(Right::write, attempt + note + " < /dev/null", [&] { view.write(note, "x"); });
  }
}

inline void users(const AnySandboxClient& client) {
  const Session agent = open_sandbox(
      client, Manifest{user("reviewer"), user("guest"), group("staff", {"agent", "reviewer"}), file("src/note", "1"),
                       dir("review", {.owner = "reviewer"}), file("review/note", "2"),
                       dir("private", {.permissions = 0700}), file("private/note", "3"),
                       dir("shared", {.permissions = 0770, .group = "staff"}), file("shared/note", "4")});
  using enum Right;
  for (const auto& [name, rights] : {std::pair("agent", std::array{write, read, write, write}),
                                     {"reviewer", {read, write, none, write}},
                                     {"guest", {read, read, none, none}}}) {
    const Session view = agent.as(name);
    expect_same(run(view, "id -un; touch ~/own /tmp/$(id -un)"), concat({name, "\n"}));
    for (std::size_t i = 0; const char* folder : {"src", "review", "private", "shared"}) {
      expect_right(view, folder, rights.at(i++));
    }
  }
  expect_same(agent.exec(Command{.argv = {"id", "-un"}, .user = "guest"}).out.head, "guest\n");
  expect_same(run(agent, "cat src/note review/note private/note shared/note"), "1234");
}

/// Each test command stops by itself at twice the limit, so that a backend which enforces nothing does no harm.
inline void resource_limits(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const ResourceLimits& given = session.resource_limits();
  bool tried = false;
  const auto exceed = [&](Limit limit, const std::string& script) {
    tried = true;
    const ExecResult result = session.exec(script);
    expect(!result.ok() && result.limit == limit,
           "a report that the command met the limit of " + given.describe(limit));
    session.stop();
    const ExecResult next = session.exec("true");
    expect(next.ok() && !next.limit, "the next command to run");
  };
  const auto twice = [](auto most) { return std::to_string(2 * most); };
  const auto seconds = [](Duration time) { return std::chrono::ceil<std::chrono::seconds>(time).count(); };
  constexpr std::uint64_t small = 256;
  constexpr std::chrono::seconds brief(5);
  if (given.memory_bytes && given.memory_bytes <= small * limits::mib) {
    // A watchdog needs time to react, so `sleep` keeps `dd` blocked while it holds the memory.
    const std::string hog = "dd if=/dev/zero count=1 bs=" + twice(*given.memory_bytes);
    exceed(Limit::memory_bytes,
           hog + (session.driver().identity().memory_is_watched ? " | sleep 60" : " of=/dev/null"));
  }
  if (given.processes && given.processes <= small) {
    exceed(Limit::processes, "i=0; while [ $i -lt " + twice(*given.processes) + " ]; do sleep 60 & i=$((i+1)); done");
  }
  if (given.file_bytes && given.file_bytes <= small * limits::mib) {
    exceed(Limit::file_bytes, "dd if=/dev/zero of=big count=3 bs=" + std::to_string(*given.file_bytes / 2 + 1));
  }
  if (given.disk_bytes && given.disk_bytes <= small * limits::mib && !given.file_bytes) {
    exceed(Limit::disk_bytes, "head -c " + twice(*given.disk_bytes) + " /dev/urandom > full; sleep 60");
    expect(session.exec("rm full").ok(), "a command to free space in a sandbox that is past its limit");
  }
  if (given.cpu_time && given.cpu_time <= brief) {
    exceed(Limit::cpu_time,
           "while read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ < /proc/$$/stat; "
           "[ $((user + system)) -lt " +
               twice(100 * seconds(*given.cpu_time)) + " ]; do :; done");
  }
  if (given.wall_time && given.wall_time <= brief)
    exceed(Limit::wall_time, "sleep " + twice(seconds(*given.wall_time)));
  if (!tried) throw NotApplicable("the backend was given no limit that is small enough to try");
}

inline constexpr std::array confinement_checks{
    Check{"users have the rights that the manifest gives", users, Feature::users},
    Check{"limits end a command, and are named", resource_limits},
};

}  // namespace paddock::detail::conformance
