#include "approvals.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "display/calls.hpp"

namespace program {
namespace {

using Writer = void (Console::*)(std::string_view, Style);

/// Nothing is left out, and the bar sets the model's text apart from the program's. Returns the number of lines.
std::size_t show_request(Console& console, Writer write, const pd::PendingApproval& call) {
  const CallView view = view_call(call.tool, call.arguments);
  const auto lines = lines_of(view.whole);
  const std::string heading = call.hosts.empty() ? call.tool + " needs approval (" + call.id + "):"
                                                 : "Connecting to " + on_one_line(host_list(call.hosts)) +
                                                       " needs approval (" + call.id + "). It was refused during:";
  (console.*write)(heading, Style::yellow);
  for (const auto line : lines) {
    (console.*write)("  | " + std::string(line), view.is_patch ? patch_style(line) : Style::plain);
  }
  if (!call.hosts.empty())
    (console.*write)("An address such as 127.0.0.1 means this machine or its network, not the sandbox.", Style::yellow);
  return lines.size();
}

}  // namespace

std::string current_user() {
  const passwd* account = ::getpwuid(::getuid());
  return account != nullptr ? account->pw_name : "uid " + std::to_string(::getuid());
}

std::string host_list(const std::vector<std::string>& hosts) {
  std::string text;
  for (const auto& host : hosts) text.append(text.empty() ? "" : ", ").append(host);
  return text;
}

void show_pending(Console& console, const std::vector<pd::PendingApproval>& calls) {
  for (const auto& call : calls) show_request(console, &Console::say, call);
}

bool ask_about_next(Console& console, pd::RunState& run, const std::stop_token& stop) {
  constexpr std::size_t lines_on_a_screen = 20;
  const pd::PendingApproval call = run.pending().front();
  const std::size_t lines = show_request(console, &Console::note, call);
  const bool is_call = call.hosts.empty();
  std::string extent = lines > lines_on_a_screen ? " all " + counted(lines, "line") : "";
  if (!is_call) extent = " " + on_one_line(host_list(call.hosts));
  while (const auto answer = console.ask("Allow" + extent + "? [y]es, [n]o [REASON], [a]lways, [l]ater:", stop)) {
    std::istringstream words(*answer);
    std::string word;
    std::string reason;
    std::getline(words >> word >> std::ws, reason);
    std::ranges::transform(word, word.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    if (word.ends_with(',')) word.pop_back();
    const auto is = [&](std::string_view choice) { return word == choice || word == choice.substr(0, 1); };

    if (is("no")) {
      run.reject(call.id, {.message = reason, .by = current_user()});
      return true;
    }
    // "a better way is…" must not count as consent.
    if (reason.empty() && (is("yes") || is("always"))) {
      run.approve(call.id, {.always = is("always"), .by = current_user()});
      return true;
    }
    if (is("later")) break;
    console.note(std::string(is_call ? "y runs it" : "y allows it") +
                 ". n refuses, and tells the model any words that follow. a allows every " +
                 (is_call ? call.tool : "host name") + " of this run. l pauses the run.");
  }
  return false;
}

}  // namespace program
