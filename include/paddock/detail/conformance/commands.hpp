#pragma once

#include <array>
#include <future>
#include <vector>

#include <paddock/detail/conformance/assertions.hpp>

namespace paddock::detail::conformance {

inline void exit_codes(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const auto result = session.exec("echo out; echo err > /dev/stderr; exit 3");
  expect_same(result.out.head, "out\n");
  expect_same(result.err.head, "err\n");
  expect(result.exit_code == 3 && !result.timed_out, "exit code 3");
  expect(session.exec("kill -TERM $$; sleep 5").exit_code == 143, "128 + the number of the signal");
  expect(session.exec(Command{.argv = {"no-such-program"}}).exit_code == 127, "127 for a missing program");

  Command merged = Command::shell("echo 1; echo 2 >&2; echo 3");
  merged.merge_output = true;
  expect_same(session.exec(merged).out.head, "1\n2\n3\n");
}

inline void arguments_stay_text(const AnySandboxClient& client) {
  const auto session = Session::create(client, {.environment = {{"A", "manifest"}, {"B", "manifest"}}});
  const std::string odd = "it's \"$(echo x)\" `y` \\ * ;\n-é";
  expect_same(session.exec(Command{.argv = {"printf", "%s|%s|", odd, ""}}).out.head, odd + "||");

  session.make_dir(odd);
  Command command = Command::shell(R"(printf '%s|%s|' "$A" "$B"; pwd)");
  command.env["B"] = command.cwd = odd;
  expect_same(session.exec(command).out.head, concat({"manifest|", odd, "|", session.root(), "/", odd, "\n"}));

  command.cwd = "missing";
  expect_error<FileNotFoundError>([&] { session.exec(command); }, "FileNotFoundError for a missing folder");
}

inline void home_is_outside_workspace(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  run(session, R"(echo x > "$HOME/.conformance" && rm "$HOME/.conformance")");
  expect(!is_within(run(session, "printf %s \"$HOME\""), session.root()), "HOME outside the workspace");
}

inline void raw_bytes(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const auto result = session.exec(R"(printf 'a\377b\000\r\n\303')");
  expect_same(result.out.head, std::string_view("a\377b\0\r\n\303", 7));
  expect(result.out.text().starts_with("a\uFFFDb"), "U+FFFD in the text");

  expect_same(run(session, "cat"), "");
  Command copy{.argv = {"cat"}};
  for (std::size_t i = 0; i < 300'000; ++i) copy.input.push_back(static_cast<char>(i * 7));
  expect_same(session.exec(copy).out.head, copy.input);
  copy.argv = {"true"};
  expect(session.exec(copy).ok(), "no harm from input that is never read");
}

inline void bounded_output(const AnySandboxClient& client) {
  Command command = Command::shell("printf start; head -c 20000000 /dev/zero; printf end");
  command.max_output_bytes = 1000;
  const auto result = Session::create(client).exec(command);
  expect(result.ok() && result.out.size() == 20'000'008, "every byte to be counted");
  expect(result.out.head.starts_with("start") && result.out.tail.ends_with("end"), "the head and the tail");
}

/// A pipeline, and an orphan with a session of its own.
inline constexpr const char* process_tree_script = "(setsid sleep $NAP &); echo started; sleep $NAP | cat";

inline void timeout_kills_tree(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const Sleepers sleepers;
  Command command = sleepers.command(process_tree_script);
  ExecResult result;
  for (Duration limit{200}; result.out.empty() && limit < max_wait; limit *= 4) {
    command.timeout = limit;
    result = session.spawn(command).wait(limit + max_wait);
    expect(result.timed_out && result.exit_code && !result.ok(), "a time-out");
  }
  expect_same(result.out.head, "started\n");
  expect(sleepers.count(session) == 0, "no descendant to survive the time-out");

  // The time-out must also apply when nobody waits for the command.
  const Process unwatched = session.spawn(command);
  expect_soon([&] { return unwatched.exit_code().has_value(); }, "the deadline to hold");
}

inline void cancellation_kills_tree(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const Sleepers sleepers;
  const auto start = [&] {
    Process process = session.spawn(sleepers.command(process_tree_script));
    read_until(process, "started");
    expect_soon([&] { return sleepers.count(session) == 2; }, "the descendants to start");
    return process;
  };
  Process process = start();
  std::stop_source stop;
  const std::jthread canceller([&] { stop.request_stop(); });
  expect_error<CancelledError>([&] { process.wait(max_wait, stop.get_token()); }, "CancelledError");
  expect(sleepers.count(session) == 0, "no descendant to survive cancellation");

  start();
  expect(sleepers.count(session) == 0, "no descendant to survive its Process");
}

inline void background_lives_until_stop(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const Sleepers sleepers;
  // It writes more than a pipe holds, after its command has finished.
  const char* server = "(until [ -e go ]; do sleep 0.02; done; head -c 300000 /dev/zero && : > done && sleep $NAP) &";
  expect(session.spawn(sleepers.command(server)).wait(max_wait).ok(), "the command to finish before its child");

  Command other = Command::shell("sleep 600");
  other.timeout = Duration(20);
  expect(session.exec(other).timed_out, "a time-out");
  session.write("go", "");
  expect_soon([&] { return sleepers.count(session) == 1; }, "the background process to go on");

  Process running = session.spawn(Command::shell("sleep 600"));
  session.stop();
  expect(running.wait(max_wait).exit_code.has_value(), "stop to end a running command");
  expect(sleepers.count(session) == 0, "stop to end background processes");
  expect_same(run(session, "ls"), "done\ngo\n");
}

inline void concurrent_commands(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  std::vector<std::future<void>> workers;
  for (const std::string name : {"a", "b", "c", "d"}) {
    workers.push_back(std::async(std::launch::async, [&session, name] {
      for (std::string text = name; text.size() < 5; text += name) {
        session.write("shared/" + name, text);
        expect_same(run(session, "cat shared/" + name), text);
      }
    }));
  }
  for (auto& worker : workers) worker.get();
}

inline void interactive_pipes(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  Process cat = session.spawn({.argv = {"cat"}, .interactive = true});
  cat.write("a\303");
  expect_same(read_until(cat, "a"), "a");
  cat.write("\251");
  expect_same(read_until(cat, "é"), "é");
  cat.close_input();
  expect(cat.wait(max_wait).ok(), "cat to exit at the end of its input");

  Process waiting = session.spawn({.argv = {"cat"}, .input = "ready", .interactive = true});
  read_until(waiting, "ready");
  waiting.interrupt();
  expect(waiting.wait(max_wait).exit_code == 130, "an interrupt to give 130");
}

inline void terminals(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  Command command = Command::shell(R"(tty > /dev/tty && stty size && read -r x && echo "got $x" && exec cat)");
  command.terminal = Terminal{.columns = 101, .rows = 33};
  Process process = session.spawn(command);
  read_until(process, "33 101");
  process.write("word\n");
  read_until(process, "got word\r\n");  // or the next echo could come before the end of this line
  process.write("echoed\n");
  read_until(process, "echoed\r\nechoed");
  process.interrupt();
  expect(process.wait(max_wait).exit_code == 130, "Ctrl-C to give 130");

  command.argv.back() = "head -c 100000 /dev/zero; echo last";
  expect(session.exec(command).out.size() == 100'006, "all that was written before the exit");
}

inline constexpr std::array command_checks{
    Check{"exit codes and streams", exit_codes},
    Check{"arguments, variables and folders stay text", arguments_stay_text},
    Check{"HOME is writable and outside the workspace", home_is_outside_workspace},
    Check{"input and output are raw bytes", raw_bytes},
    Check{"output is bounded", bounded_output},
    Check{"a time-out kills every descendant", timeout_kills_tree},
    Check{"cancellation kills every descendant", cancellation_kills_tree},
    Check{"background processes live until stop", background_lives_until_stop},
    Check{"calls may come from several threads", concurrent_commands},
    Check{"interactive commands", interactive_pipes, Feature::terminals},
    Check{"terminals", terminals, Feature::terminals},
};

}  // namespace paddock::detail::conformance
