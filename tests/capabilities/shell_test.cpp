#include <fstream>

#include <paddock/detail/capabilities/live_commands.hpp>

#include "capabilities/bench.hpp"
#include "support/local_service.hpp"

namespace shell_test {

using bench::Bench;
using support::contains;

constexpr int patient = 120'000;

std::string output_of(const std::string& frame) { return frame.substr(frame.find("Output:\n") + 8); }

int session_of(const std::string& frame) {
  REQUIRE_THAT(frame, contains("Process running with session ID "));
  return std::stoi(frame.substr(frame.find("session ID ") + 11));
}

std::string exec(const Bench& bench, const std::string& command, pd::Json more = pd::Json::object()) {
  more["cmd"] = command;
  more.emplace("yield_time_ms", patient);
  return bench.call("exec_command", more);
}

std::string type(const Bench& bench, int session, const std::string& chars, int wait = patient) {
  return bench.call("write_stdin", {{"session_id", session}, {"chars", chars}, {"yield_time_ms", wait}});
}

/// Polls until the output, joined to `seen`, holds `text`.
std::string await(const Bench& bench, int session, std::string seen, const std::string& text) {
  support::wait_until(
      [&] { return (seen += output_of(type(bench, session, "", 20))).find(text) != std::string::npos; });
  return seen;
}

bool is_gone(const std::string& pid) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(std::stoi(pid)) + "/stat"), status);
  return status.empty() || status.find(") Z") != std::string::npos;
}

struct WithoutTerminals {
  static constexpr std::string_view name = "plain";
  static constexpr pd::Feature features = pd::Feature::none;
  [[nodiscard]] static auto create(const pd::ManifestSpec& manifest, const std::stop_token& stop) {
    return pd::UnixLocal{}.create(manifest, stop);
  }
};

TEST_CASE("a command's result has the frame that models know") {
  const Bench bench({lower(pd::Shell{})}, {},
                    GENERATE(pd::AnySandboxClient(pd::UnixLocal{}), pd::AnySandboxClient(pd::Isolated{})));
  CHECK_THAT(exec(bench, "echo one; echo two >&2; printf 'a\\377b'; exit 3"),
             Catch::Matchers::Matches("Chunk ID: [0-9a-f]{6}\nWall time: [0-9]+\\.[0-9]{4} seconds\n"
                                      "Process exited with code 3\nOutput:\none\ntwo\na\uFFFDb"));
  CHECK_THAT(
      exec(bench, "seq 1000", {{"max_output_tokens", 30}}),
      contains("Original token count: 974\nOutput:\nTotal output lines: 1000\n\n1\n2\n") && contains("999\n1000\n"));
  CHECK_THAT(exec(bench, "seq 2000000"), contains("Total output lines: 2000000\n"));
  CHECK_THAT(exec(bench, "cat", {{"workdir", nullptr}, {"shell", nullptr}, {"tty", nullptr}}), contains("code 0"));
  bench.sandbox.make_dir("a folder");
  CHECK(output_of(exec(bench, "pwd", {{"workdir", "a folder"}})) == bench.sandbox.root() + "/a folder\n");
}

TEST_CASE("bad arguments to the shell go back to the model") {
  const Bench bench({lower(pd::Shell{})});
  CHECK_THAT(exec(bench, " "), contains("cmd must not be empty"));
  CHECK_THAT(exec(bench, "true", {{"yield_time_ms", -1}}), contains("yield_time_ms"));
  CHECK_THAT(exec(bench, "touch here", {{"workdir", ".."}}), contains("Error"));
  CHECK_THAT(exec(bench, "true", {{"workdir", "absent"}}), contains("absent"));
  CHECK_THAT(exec(bench, "true", {{"shell", "no-such-shell"}}), contains("code 127"));
  CHECK_THAT(type(bench, 7, "x"), contains("code 1\nOutput:\nThere is no session 7"));
  CHECK_ERROR(lower(pd::Shell{.command_timeout = pd::Duration(0)}), pd::UserError, "command_timeout");
  CHECK_ERROR(lower(pd::Shell{.max_output_tokens = 0}), pd::UserError, "max_output_tokens");
}

TEST_CASE("one call waits no longer than the limit, whatever the model asks") {
  constexpr auto longest = static_cast<std::uint32_t>(pd::Duration(pd::limits::yield_time).count());
  CHECK(pd::detail::time_to_wait(longest - 1, {}) == pd::Duration(longest - 1));
  CHECK(pd::detail::time_to_wait(longest + 1, {}) == pd::limits::yield_time);
}

TEST_CASE("a profile is read only on request, and does not lose the manifest's PATH") {
  const Bench bench({lower(pd::Shell{})}, pd::Manifest{pd::env("PATH", "/tools/bin:/usr/bin:/bin")}, pd::Isolated{});
  REQUIRE(bench.sandbox.exec("echo 'PATH=/usr/bin:/bin; SEEN=yes' > ~/.profile").ok());
  CHECK(output_of(exec(bench, "echo $SEEN $PATH")) == "/tools/bin:/usr/bin:/bin\n");
  CHECK_THAT(exec(bench, "echo $SEEN $PATH", {{"login", true}, {"shell", GENERATE("sh", "bash")}}),
             contains("yes /tools/bin:/usr/bin:/bin"));
}

TEST_CASE("the shell is bash, unless another is named") {
  const Bench bench({lower(pd::Shell{})}, {}, pd::Isolated{});
  CHECK(output_of(exec(bench, "mkdir -p src/{a,b}; source /dev/null && [[ -d src/b ]] && ls src")) == "a\nb\n");
  CHECK(output_of(exec(bench, "echo $0", {{"shell", "sh"}})) == "sh\n");
}

TEST_CASE("no pager, editor or prompt waits for a person") {
  const Bench bench({lower(pd::Shell{})}, {}, pd::Isolated{});
  REQUIRE(bench.sandbox
              .exec("git init -q && git config user.name t && git config user.email t@example.com && "
                    "git config core.pager 'sleep 600' && git config core.editor 'sleep 600' && "
                    "seq 200 > f && git add f && git commit -qm one")
              .ok());
  const pd::Json terminal{{"tty", true}};
  CHECK_THAT(exec(bench, "git log -p", terminal), contains("code 0") && contains("\n+199\n+200\n"));
  CHECK_THAT(exec(bench, "git commit --amend", terminal), contains("code 0"));
  CHECK_THAT(exec(bench, "echo url=https://a.invalid | git credential fill", terminal), contains("prompts disabled"));
}

TEST_CASE("a manifest's own pager and editor win") {
  const Bench bench({lower(pd::Shell{})},
                    pd::Manifest{pd::env("PAGER", "more"), pd::env("EDITOR", "ed"), pd::env("PIP_NO_INPUT", "")});
  CHECK(output_of(exec(bench, "echo $PAGER $GIT_PAGER $EDITOR $VISUAL $GIT_EDITOR $PIP_NO_INPUT")) == "more ed\n");
}

TEST_CASE("the model and the events get plain text") {
  Bench bench({lower(pd::Shell{})});
  std::string live;
  bench.options.on_event = [&](const pd::Event& event) {
    if (const auto* output = std::get_if<pd::CommandOutput>(&event)) live += output->text;
  };
  const auto frame =
      exec(bench, R"(printf '\033[3'; sleep 0.05; printf '2mok\033[0m\n10%%'; sleep 0.05; printf '\r100%%')",
           {{"tty", GENERATE(false, true)}});
  CHECK(output_of(frame) == "ok\n100%");
  CHECK(live == "ok\n100%");
}

TEST_CASE("a patch that is sent to the shell is not run") {
  const Bench bench({lower(pd::Shell{.exec_command = {.needs_approval = [](const pd::Shell::Exec& args) {
                                       return !args.cmd.starts_with("cat >");
                                     }}})});
  const std::string patch = "*** Begin Patch\n*** Update File: f\n touch ran\n*** End Patch\n";
  for (const auto& command : {patch, "cd .\n" + patch, "apply_patch <<'EOF'\n" + patch + "EOF\ntouch ran",
                              "touch ran && apply_patch<<EOF\n" + patch + "EOF", "echo '" + patch + "' | applypatch",
                              "bash -lc 'apply_patch \"" + patch + "\"'", std::string("apply_patch < my.patch")}) {
    CHECK_THAT(exec(bench, command), contains("code 1") && contains("Call the apply_patch tool"));
  }
  CHECK_FALSE(bench.sandbox.stat("ran"));
  CHECK_THAT(exec(bench, "cat > apply_patch.txt <<'EOF'\n" + patch + "EOF"), contains("code 0"));
  CHECK(bench.sandbox.read("apply_patch.txt") == patch);
}

TEST_CASE("a terminal takes input and Ctrl-C") {
  const Bench bench({lower(pd::Shell{})}, {},
                    GENERATE(pd::AnySandboxClient(pd::UnixLocal{}), pd::AnySandboxClient(pd::Isolated{})));
  const pd::Json terminal{{"tty", true}, {"yield_time_ms", 0}};
  const int reader = session_of(exec(bench, "test -t 0 && read name && echo \"hello $name\"", terminal));
  CHECK_THAT(type(bench, reader, "world\n"), contains("code 0") && contains("hello world"));
  CHECK_THAT(type(bench, reader, ""), contains("There is no session"));

  const bool tty = GENERATE(true, false);
  // bash drops an interrupt that comes as a child ends, so the program that waits is the one to say that it is ready.
  const int sleeper =
      session_of(exec(bench, "mkfifo never; exec tee ready never", {{"tty", tty}, {"yield_time_ms", 0}}));
  support::wait_until([&] { return bench.sandbox.stat("ready").has_value(); });
  if (!tty) CHECK_THAT(type(bench, sleeper, "x"), contains("tty=true"));
  CHECK_THAT(type(bench, sleeper, "\x03"), contains("code 130"));
}

TEST_CASE("a character that is split between polls arrives whole") {
  const Bench bench({lower(pd::Shell{})});
  const auto first = exec(bench, "printf 'x\\303'; until test -e go; do sleep 0.02; done; printf '\\251'",
                          {{"tty", true}, {"yield_time_ms", 0}});
  const auto seen = await(bench, session_of(first), output_of(first), "x");
  bench.sandbox.write("go", "");
  CHECK(seen + output_of(type(bench, session_of(first), "")) == "xé");
}

TEST_CASE("the deadline kills a whole pipeline, even one that nobody waits for") {
  const bool waits = GENERATE(true, false);
  // On a loaded machine the deadline may pass before the pipeline has started. Then a longer one is tried.
  for (pd::Duration deadline(500);; deadline *= 2) {
    const Bench bench({lower(pd::Shell{.command_timeout = deadline})});
    std::string told = exec(bench, "echo early; sh -c 'echo $$ > new; mv new pid; exec sleep 600' | cat",
                            {{"yield_time_ms", waits ? patient : 0}});
    if (told.find("session ID") != std::string::npos) {
      const auto give_up = std::chrono::steady_clock::now() + deadline;
      support::wait_until([&] {
        return bench.sandbox.stat("pid") ? is_gone(bench.sandbox.read("pid"))
                                         : std::chrono::steady_clock::now() > give_up;
      });
      told += type(bench, session_of(told), "");
    }
    REQUIRE_THAT(told, contains("timed out"));
    if (!bench.sandbox.stat("pid")) continue;
    CHECK_THAT(told, contains("early"));
    CHECK(is_gone(bench.sandbox.read("pid")));
    break;
  }
}

TEST_CASE("output is seen while a command runs, and cancelling kills the command") {
  Bench bench({lower(pd::Shell{})});
  std::stop_source cancel;
  std::string live;
  bench.options.stop = cancel.get_token();
  bench.options.on_event = [&](const pd::Event& event) {
    if (const auto* output = std::get_if<pd::CommandOutput>(&event)) live += output->text;
    if (live.ends_with('\n')) cancel.request_stop();
  };
  CHECK_THROWS_AS(exec(bench, "sleep 600 & echo $!; wait"), pd::CancelledError);
  CHECK(is_gone(live));
}

TEST_CASE("a gigabyte of output costs little memory, and the model gets its head and tail", "[no-sanitizer]") {
  const auto peak_bytes = [] {
    const auto status = support::read_file("/proc/self/status");
    return std::stoull(status.substr(status.find("VmHWM:") + 6)) * 1024;
  };
  Bench bench({lower(pd::Shell{})}, {}, pd::Isolated{});
  std::size_t streamed = 0;
  bench.options.on_event = [&](const pd::Event& event) {
    if (const auto* output = std::get_if<pd::CommandOutput>(&event)) streamed += output->text.size();
  };
  std::ofstream("/proc/self/clear_refs") << "5";
  const auto before = peak_bytes();
  const auto frame = exec(bench, "echo first; head -c 1G /dev/zero; echo last", {{"max_output_tokens", 1'000'000}});
  CHECK(peak_bytes() - before < 32 * pd::limits::mib);
  CHECK_THAT(frame, contains("Original token count: 268435459\n") && contains("lines: 2\n\nfirst\n") &&
                        contains("tokens truncated"));
  CHECK(frame.ends_with("last\n"));
  CHECK(output_of(frame).size() <= pd::limits::command_output_tokens * 4);
  CHECK(streamed < pd::limits::streamed_output_bytes + 100);
}

TEST_CASE("past the limit of live commands, an ended one makes room, else the least recently used") {
  const Bench bench({lower(pd::Shell{})});
  const auto start = [&] { return exec(bench, "exec sleep 600", {{"yield_time_ms", 0}}); };
  std::vector<int> sessions(pd::limits::live_commands);
  for (int& session : sessions) session = session_of(start());
  type(bench, sessions[0], "", 0);
  CHECK_THAT(start(), contains("session " + std::to_string(sessions[1]) + " was killed"));
  CHECK_THAT(type(bench, sessions[1], "", 0), contains("There is no session"));
  CHECK_THAT(type(bench, sessions[0], "", 0), contains("running"));

  bench.sandbox.stop();
  CHECK_THAT(type(bench, sessions[0], "", 0), contains("There is no session"));
}

TEST_CASE("approval for commands cannot be avoided by typing them or by naming a shell") {
  const auto removes = [](const pd::Shell::Exec& args) { return args.cmd.starts_with("rm"); };
  const Bench bench({lower(pd::Shell{.exec_command = {.needs_approval = removes}})});
  const auto pauses = [&](const std::string& tool, const pd::Json& arguments) {
    return bench.play(pd::script::call(tool, arguments.dump())).paused();
  };
  CHECK(pauses("exec_command", {{"cmd", "rm x"}}));
  CHECK(pauses("exec_command", {{"cmd", "true"}, {"shell", "./sh"}}));
  CHECK_FALSE(pauses("exec_command", {{"cmd", "true"}, {"shell", "/bin/bash"}}));
  const int session = session_of(exec(bench, "sh", {{"tty", true}, {"yield_time_ms", 0}}));
  CHECK(pauses("write_stdin", {{"session_id", session}, {"chars", "r"}}));
  CHECK_FALSE(pauses("write_stdin", {{"session_id", session}, {"yield_time_ms", 0}}));
  CHECK_FALSE(pauses("write_stdin", {{"session_id", session}, {"chars", "\x03"}, {"yield_time_ms", 0}}));
}

TEST_CASE("a guardrail on a built-in tool stops the call") {
  const pd::ToolGuardrail never{.name = "never",
                                .before = [](pd::ToolContext&) { return pd::Verdict::reject("Not today."); }};
  const Bench bench({lower(pd::Shell{.exec_command = {.guardrails = {never}}}),
                     lower(pd::Filesystem{.apply_patch = {.guardrails = {never}}})});
  CHECK_THAT(exec(bench, "touch made"), contains("Not today."));
  bench.play(pd::script::custom_call("apply_patch", "*** Begin Patch\n*** Add File: made\n*** End Patch"));
  CHECK_FALSE(bench.sandbox.stat("made"));
}

TEST_CASE("a guardrail on a command's output also sees what arrives after the first wait") {
  const pd::ToolGuardrail no_keys{.name = "no_keys", .after = [](pd::ToolContext&, const std::string& output) {
                                    return output.find("KEY") == std::string::npos ? pd::Verdict::allow()
                                                                                   : pd::Verdict::reject("Withheld.");
                                  }};
  const Bench bench({lower(pd::Shell{.exec_command = {.guardrails = {no_keys}}})});
  const int session = session_of(exec(bench, "read line; echo KEY", {{"tty", true}, {"yield_time_ms", 0}}));
  CHECK(type(bench, session, "\n") == "Withheld.");
}

TEST_CASE("without terminals there is no write_stdin, and the wait is the time limit") {
  const Bench bench({lower(pd::Shell{})}, {}, WithoutTerminals{});
  const pd::ScriptedModel model{pd::script::say("Done.")};
  bench.run(model);
  CHECK(model.requests()[0].tool_names() == std::vector<std::string>{"exec_command"});
  CHECK_THAT(exec(bench, "echo hi", {{"tty", true}}), contains("code 0\nOutput:\nhi\n"));
  CHECK_THAT(exec(bench, "sleep 600", {{"yield_time_ms", 50}}), contains("timed out"));
}

}  // namespace shell_test
