#pragma once

#include <paddock/capabilities/shell.hpp>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/capabilities/live_commands.hpp>
#include <paddock/detail/capabilities/output_window.hpp>
#include <paddock/detail/capabilities/shell_command.hpp>
#include <paddock/detail/capabilities/tokens.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock {
namespace detail {

inline constexpr std::string_view control_c = "\x03";

inline constexpr std::string_view patch_refusal =
    "Nothing was run: the shell does not take patches, and apply_patch is not a program. Call the apply_patch tool, "
    "with the text from '*** Begin Patch' to '*** End Patch' as its input. If you have no such tool, edit the files "
    "with ordinary commands.";

/// Returns the notes that follow a command's output. They report the limit that the command hit, and any process that
/// the sandbox has stopped since the last result, including background ones.
inline std::string limit_notes(SessionDriver& sandbox, std::optional<Limit> hit) {
  std::vector<Overrun> overruns;
  // The output is still useful if the sandbox has closed, so errors are ignored.
  ignoring_errors([&] { overruns = sandbox.take_overruns(); });
  std::string notes;
  for (const Overrun& overrun : overruns) notes += concat({"\n[", overrun.describe(), "]"});
  if (!hit || std::ranges::count(overruns, *hit, &Overrun::limit) != 0) return notes;

  std::string bound = sandbox.identity().limits.describe(*hit);
  if (bound.empty()) bound = sandbox.identity().default_limits.describe(*hit);
  return concat({notes, "\n[The command ran into the sandbox's limit",
                 !bound.empty()              ? " of "
                 : *hit == Limit::disk_bytes ? " on disk space"
                                             : "",
                 bound, *hit == Limit::memory_bytes ? ". Use less at once, as with fewer parallel jobs]" : "]"});
}

/// One call of a shell tool. It collects the command's output and formats the result for the model.
class ShellCall {
 public:
  ShellCall(ToolContext& call, std::optional<std::uint32_t> asked_tokens, std::size_t max_tokens)
      : call_(call), window_(std::clamp<std::size_t>(asked_tokens.value_or(max_tokens), 1, max_tokens)) {}

  /// Collects output until the command ends or `time` passes. Returns whether it ended.
  bool watch(ShellProcess& shell, Duration time) {
    try {
      read_until(shell, Clock::now() + time);
    } catch (const Error&) {
      ignoring_errors([&] { collect(shell, shell.process.wait(Duration::zero()).out); });
      flush(shell);
      call_.output_so_far(window_.text().text);
      throw;
    }
    flush(shell);
    return last_.exit_code.has_value();
  }

  [[nodiscard]] ToolOutput ended() const {
    ToolOutput output = format_result(last_.timed_out ? "Process timed out and was killed"
                                                      : "Process exited with code " + std::to_string(*last_.exit_code),
                                      last_.exit_code, last_.timed_out);
    output.text += limit_notes(call_.sandbox().driver(), last_.limit);
    return output;
  }

  [[nodiscard]] ToolOutput running(int id) const {
    ToolOutput output = format_result("Process running with session ID " + std::to_string(id), std::nullopt, false);
    output.text += limit_notes(call_.sandbox().driver(), std::nullopt);
    return output;
  }

  [[nodiscard]] ToolOutput refused(std::string_view reason) const {
    ToolOutput output = format_result("Process exited with code 1", std::nullopt, true);
    output.text += reason;
    return output;
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// Output is saved to the journal `gap` after it arrives, in case this process dies. The gap grows, so that a command
  /// that prints for an hour does not fill the journal.
  void read_until(ShellProcess& shell, Clock::time_point end) {
    constexpr Duration max_gap = std::chrono::seconds(30);
    Duration gap(300);
    auto due = Clock::time_point::max();
    do {
      const auto left = std::max(std::chrono::ceil<Duration>(std::min(end, due) - Clock::now()), Duration::zero());
      // Once the streaming limit is reached, there is no need to wake up for each chunk.
      const bool wakes = streamed_ < limits::streamed_output_bytes || due == Clock::time_point::max();
      last_ = wakes ? shell.process.read(left, call_.stop()) : shell.process.wait(left, call_.stop());
      collect(shell, last_.out);
      const auto now = Clock::now();
      if (!last_.out.empty()) due = std::min(due, now + gap);
      if (last_.exit_code || now < due || now >= end) continue;
      save_partial_output(shell);
      gap = std::min(gap + gap / 4, max_gap);
      due = Clock::time_point::max();
    } while (!last_.exit_code && Clock::now() < end);
  }

  /// Flushes copies of the buffers, because the command may still redraw the buffered lines.
  void save_partial_output(ShellProcess& shell) {
    OutputWindow so_far = window_;
    {
      const std::lock_guard lock(shell.text_mutex);
      so_far.append(OutputFilter(shell.for_model).flush(false));
    }
    call_.output_so_far(so_far.text().text);
  }

  void flush(ShellProcess& shell) {
    const std::lock_guard lock(shell.text_mutex);
    window_.append(shell.for_model.flush(last_.exit_code.has_value()));
    stream(shell.for_events.flush(last_.exit_code.has_value()));
  }

  void collect(ShellProcess& shell, const Output& output) {
    const std::lock_guard lock(shell.text_mutex);
    const auto add = [&](std::string_view bytes) {
      window_.append(shell.for_model.add(bytes));
      stream(shell.for_events.add(bytes));
    };
    add(output.head);
    if (output.dropped == 0) return;
    window_.append(shell.for_model.flush_before_gap());
    window_.skip(output.dropped, output.dropped_lines);
    stream(concat({shell.for_events.flush_before_gap(), "\n[", std::to_string(output.dropped), " bytes left out]\n"}));
    add(output.tail);
  }

  void stream(std::string_view bytes) {
    if (bytes.empty() || streamed_ >= limits::streamed_output_bytes) return;
    const std::string text = to_utf8(bytes);
    call_.command_output(utf8_head(text, limits::streamed_output_bytes - streamed_));
    streamed_ += text.size();
    if (streamed_ >= limits::streamed_output_bytes) call_.command_output("\n[further output is not shown]\n");
  }

  [[nodiscard]] ToolOutput format_result(std::string_view status, std::optional<int> exit_code, bool failed) const {
    std::array<char, 32> buffer{};
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const char* end =
        std::to_chars(buffer.data(), buffer.data() + buffer.size(), seconds, std::chars_format::fixed, 4).ptr;
    const auto [text, tokens] = window_.text();
    return {.text = concat({"Chunk ID: ", random_hex(6), "\nWall time: ", std::string_view(buffer.data(), end),
                            " seconds\n", status, tokens ? "\nOriginal token count: " + std::to_string(*tokens) : "",
                            "\nOutput:\n", text}),
            .failed = failed,
            .exit_code = exit_code};
  }

  ToolContext& call_;
  OutputWindow window_;
  Clock::time_point start_ = Clock::now();
  ExecResult last_;
  std::size_t streamed_ = 0;
};

struct ShellTools {
  Duration command_timeout;
  std::size_t max_tokens;
  std::function<bool(RunContext&)> is_stdin_enabled;

  [[nodiscard]] ToolOutput exec(const Shell::Exec& args, ToolContext& context) const {
    if (lines::trim(args.cmd).empty()) throw ArgumentsError("cmd must not be empty");
    ShellCall call(context, args.max_output_tokens, max_tokens);
    if (is_patch_for_shell(args.cmd)) return call.refused(patch_refusal);
    const Session& sandbox = context.sandbox();
    const bool can_yield = is_stdin_enabled(context);
    const bool terminal = can_yield && args.tty.value_or(false);
    const bool is_offline = sandbox.network().mode() == Network::Mode::none;
    Command command{.argv = shell_argv(args.shell.value_or(""), args.login.value_or(false), is_offline, args.cmd),
                    .cwd = args.workdir.value_or(""),
                    .merge_output = true,
                    .timeout = command_timeout};
    command.max_output_bytes = std::max(command.max_output_bytes, 4 * max_tokens * bytes_per_token);
    if (terminal) command.terminal = Terminal{};
    // Without write_stdin the model cannot return to the command, so its waiting time becomes the time-out.
    if (!can_yield && args.yield_time_ms) command.timeout = std::min(command_timeout, Duration(*args.yield_time_ms));

    const auto process =
        std::make_shared<ShellProcess>(sandbox.spawn(std::move(command)), whole_masker(sandbox.manifest()));
    if (call.watch(*process, can_yield ? time_to_wait(args.yield_time_ms, std::chrono::seconds(10)) : longest_wait)) {
      return call.ended();
    }
    const auto added = sandbox.local<LiveCommands>()->add(process, terminal);
    ToolOutput output = call.running(added.id);
    if (added.killed) {
      output.text +=
          concat({"\n[Too many commands are running, so session ", std::to_string(*added.killed), " was killed]"});
    }
    return output;
  }

  [[nodiscard]] ToolOutput write(const Shell::Input& args, ToolContext& context) const {
    ShellCall call(context, args.max_output_tokens, max_tokens);
    const auto commands = context.sandbox().local<LiveCommands>();
    const auto command = commands->use(args.session_id);
    if (!command) {
      return call.refused(concat({"There is no session ", std::to_string(args.session_id),
                                  ". Its command has ended, or the sandbox has restarted."}));
    }
    const std::string chars = args.chars.value_or("");
    if (is_patch_for_shell(chars)) return call.refused(patch_refusal);
    if (chars == control_c && !command->terminal) {
      command->shell->process.interrupt();
    } else if (!chars.empty() && !command->terminal) {
      return call.refused("Nothing was typed: the command has no terminal. Start it with tty=true to send it input.");
    } else if (!chars.empty()) {
      command->shell->process.write(chars);
    }
    if (!call.watch(*command->shell, time_to_wait(args.yield_time_ms, Duration(chars.empty() ? 5000 : 250)))) {
      return call.running(command->id);
    }
    commands->remove(command->id);
    return call.ended();
  }
};

}  // namespace detail

PADDOCK_INLINE std::tuple<Tool<"exec_command">, Tool<"write_stdin">> Shell::tools() const {
  if (command_timeout <= Duration::zero()) throw UserError("Shell's command_timeout must be positive");
  if (max_output_tokens == 0 || max_output_tokens > limits::tool_output_bytes / detail::bytes_per_token) {
    throw UserError("Shell's max_output_tokens must be from 1 to " +
                    std::to_string(limits::tool_output_bytes / detail::bytes_per_token));
  }
  auto exec_options = exec_command;
  auto input_options = write_stdin;
  if (exec_options.effect == Effect::unknown) exec_options.effect = Effect::workspace;
  if (input_options.effect == Effect::unknown) input_options.effect = Effect::workspace;
  if (!exec_command.needs_approval.never()) {
    exec_options.needs_approval = [ask = exec_command.needs_approval](RunContext& run, const Exec& args) {
      if (detail::is_patch_for_shell(args.cmd)) return false;  // The call is refused anyway.
      return !detail::is_common_shell(args.shell.value_or("")) || ask(run, args);
    };
    // A command can be typed one letter at a time, so the predicate for commands cannot be applied to input.
    if (write_stdin.needs_approval.never()) {
      input_options.needs_approval = [](const Input& args) {
        return args.chars && args.chars->find_first_not_of(detail::control_c) != std::string::npos;
      };
    }
  }
  // Later output of a command arrives through write_stdin, so it must pass the same guardrails.
  for (const ToolGuardrail& guardrail : exec_command.guardrails) {
    if (guardrail.after && std::ranges::count(write_stdin.guardrails, guardrail.name, &ToolGuardrail::name) == 0) {
      input_options.guardrails.push_back({.name = guardrail.name, .after = guardrail.after});
    }
  }
  input_options.is_enabled = [enabled = write_stdin.is_enabled](RunContext& run) {
    return has(run.sandbox().features(), Feature::terminals) && (!enabled || enabled(run));
  };

  const detail::ShellTools shell{command_timeout, max_output_tokens, input_options.is_enabled};
  return {
      tool<"exec_command">(
          "Runs a shell command and returns its output and exit code. Each call starts a new shell. Long output "
          "loses its middle, so filter it or read a range. If the result gives a session ID, the command is still "
          "running: wait for it with write_stdin, and do not start it again.",
          [shell](const Exec& args, ToolContext& call) { return shell.exec(args, call); }, std::move(exec_options)),
      tool<"write_stdin">(
          "Types into a running command, or just waits for it, and returns the output that is new.",
          [shell](const Input& args, ToolContext& call) { return shell.write(args, call); }, std::move(input_options))};
}

}  // namespace paddock
