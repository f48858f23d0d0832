#include "calls.hpp"

#include <paddock/capabilities/patch.hpp>
#include <paddock/capabilities/shell.hpp>
#include <paddock/schema/codec.hpp>

namespace program {

/// How `apply_patch` is called on a server that has no tools of free text.
struct PatchArguments {
  std::string patch{};
};

namespace {

CallView view_patch(const std::string& arguments) {
  CallView view{.whole = arguments.starts_with('{') ? pd::decode<PatchArguments>(arguments).patch : arguments,
                .is_patch = true};
  for (const auto& operation : pd::Patch::parse(view.whole).operations) {
    view.summary += (view.summary.empty() ? "" : ", ") + operation.path;
  }
  return view;
}

CallView view_command(const pd::Shell::Exec& command) {
  std::string setting;
  const auto add = [&](const std::string& part) { setting += (setting.empty() ? "(" : ", ") + part; };
  if (command.workdir.value_or(".") != ".") add("in " + shell_word(*command.workdir));
  if (command.shell) add("by " + shell_word(*command.shell));
  if (command.login.value_or(false)) add("as a login shell");
  if (command.tty.value_or(false)) add("on a terminal");
  if (setting.empty()) return {command.cmd, command.cmd};
  return {command.cmd + "  " + setting + ")", setting + ")\n" + command.cmd};
}

CallView view_input(const pd::Shell::Input& input) {
  const std::string session = "session " + std::to_string(input.session_id);
  const std::string typed = input.chars.value_or("");
  if (typed.empty()) return {"(wait for " + session + ")"};
  return {"(type into " + session + ") " + typed, "(type into " + session + ")\n" + typed};
}

}  // namespace

CallView view_call(std::string_view tool, const std::string& arguments) {
  try {
    if (tool == "apply_patch") return view_patch(arguments);
    if (tool == "exec_command") return view_command(pd::decode<pd::Shell::Exec>(arguments));
    if (tool == "write_stdin") return view_input(pd::decode<pd::Shell::Input>(arguments));
  } catch (const pd::Error&) {
    return {arguments, arguments};  // the tool tells the model what is wrong
  }
  return {arguments, arguments};
}

ResultView view_result(const pd::ToolResult& result) {
  constexpr std::string_view output_mark = "\nOutput:\n";
  const std::string_view text = result.text;
  const auto output = text.find(output_mark);
  const auto frame = lines_of(text.substr(0, output));
  if (!text.starts_with("Chunk ID: ") || output == std::string_view::npos || frame.size() < 3) return {.output = text};
  return {.output = text.substr(output + output_mark.size()),
          .ending = frame[2] == "Process exited with code 0" ? "" : frame[2],
          .is_command = true};
}

}  // namespace program
