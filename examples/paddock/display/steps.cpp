#include "steps.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "calls.hpp"

namespace program {
namespace {

/// Nothing but a heading starts at the margin, so no output can pass for a step.
std::string under_heading(std::string_view line) {
  // As on a terminal, a progress bar leaves only its last state.
  line = line.substr(0, line.find_last_not_of('\r') + 1);
  line.remove_prefix(line.rfind('\r') + 1);
  return line.empty() ? "" : "    " + first_line(line, OutputPane::line_bytes);
}

}  // namespace

void OutputPane::add(std::string_view text) {
  std::string latest;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    latest = std::exchange(line_, {}).append(text.substr(0, end));
    if (++lines_ <= head_lines) console_.say(under_heading(latest));
  }
  line_ += text;
  if (lines_ > head_lines) console_.status(under_heading(latest));
}

void OutputPane::finish(std::string_view kept) {
  if (!has_output()) add(kept);
  if (!line_.empty()) add("\n");
  const auto last = lines_of(kept);
  const std::size_t unseen = lines_ - std::min(lines_, head_lines);
  const std::size_t tail = std::min({unseen, tail_lines, last.size()});
  if (unseen > tail) console_.say("    …", Style::dim);
  for (const auto line : std::span(last).last(tail)) console_.say(under_heading(line));
  lines_ = 0;
}

void Steps::replay(const pd::RunState& run) {
  add_all(run);
  for (const NumberedCall& step : unanswered_) {
    begin(step);
    console_.say("    (no result yet)", Style::dim);
  }
}

void Steps::skip(const pd::RunState& run) {
  silent_ = true;
  add_all(run);
  message_.reset();  // one in the open turn is announced again if it is the answer
  silent_ = false;
}

void Steps::add_all(const pd::RunState& run) {
  for (const pd::Item& item : run.items()) add(item);
  show_answer();
  for (const pd::Item& item : run.open_turn()) add(item);
}

void Steps::watch(pd::RunOptions& options) {
  options.deltas = console_.watched();
  options.on_event = [this](const pd::Event& event) { on_event(event); };
  options.hooks.on_model_start = [this](pd::RunContext&, pd::Turn&) {
    draft_.clear();
    console_.status("Waiting for the model…");
  };
  options.hooks.on_agent_end = [this](pd::RunContext&, std::string_view) {
    show_answer();
    console_.status("Finishing…");
  };
  options.sandbox.progress = console_.progress();
}

void Steps::on_event(const pd::Event& event) {
  if (const auto* added = std::get_if<pd::ItemAdded>(&event)) return add(added->item);
  if (const auto* started = std::get_if<pd::ToolStarted>(&event)) {
    if (const auto step = find_unanswered(started->call.id); step != unanswered_.end()) begin(*step);
    return;
  }
  if (const auto* output = std::get_if<pd::CommandOutput>(&event)) return pane_.add(output->text);
  if (const auto* progress = std::get_if<pd::ToolProgress>(&event)) return console_.status(progress->text);
  if (const auto* delta = std::get_if<pd::TextDelta>(&event)) return show_draft("Writing", delta->text);
  if (const auto* delta = std::get_if<pd::ReasoningDelta>(&event)) return show_draft("Thinking", delta->text);
  if (const auto* delta = std::get_if<pd::ArgumentsDelta>(&event)) return show_draft(delta->tool, delta->text);
  if (const auto* warning = std::get_if<pd::Warning>(&event)) return console_.warn(warning->message);
  if (const auto* retry = std::get_if<pd::Retrying>(&event)) {
    draft_.clear();
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(retry->delay).count();
    console_.warn(retry->reason + "; trying again in " + std::to_string(seconds) + " s");
  }
}

void Steps::add(const pd::Item& item) {
  if (const auto* message = item.as<pd::Message>()) return add_message(*message);
  if (const auto* result = item.as<pd::ToolResult>()) return add_result(*result);
  if (const auto* call = item.as<pd::ToolCall>()) {
    show_remark();
    unanswered_.push_back({++number_, *call});
  }
}

void Steps::add_message(const pd::Message& message) {
  if (message.role != pd::Role::assistant) {
    show_answer();
    return say("> ", message.text, Style::bold);
  }
  show_remark();
  message_ = message;
  if (!unanswered_.empty()) show_remark();
}

std::deque<Steps::NumberedCall>::iterator Steps::find_unanswered(const std::string& call_id) {
  return std::ranges::find_if(unanswered_, [&](const NumberedCall& step) { return step.call.id == call_id; });
}

void Steps::add_result(const pd::ToolResult& result) {
  const auto step = find_unanswered(result.call_id);
  if (step == unanswered_.end()) return;
  if (begun_ != result.call_id) begin(*step);  // it never ran, or ran in another process
  begun_.reset();
  unanswered_.erase(step);
  if (silent_) return;
  const ResultView view = view_result(result);
  if (!view.is_command && pane_.has_output()) pane_.finish({});  // an interrupted command
  pane_.finish(view.output);
  if (!view.ending.empty()) console_.say("    (" + std::string(view.ending) + ")", Style::yellow);
}

void Steps::begin(const NumberedCall& step) {
  constexpr std::size_t summary_bytes = 200;
  const pd::ToolCall& call = step.call;
  begun_ = call.id;
  if (silent_) return;
  const std::string summary = view_call(call.name, call.arguments).summary;
  console_.say("[" + std::to_string(step.number) + "] " + first_line(call.name + " " + summary, summary_bytes),
               Style::bold);
}

void Steps::show_remark() {
  const auto remark = std::exchange(message_, {});
  if (remark && !remark->text.empty()) say("  · ", remark->text, Style::dim);
}

void Steps::show_answer() {
  if (const auto answer = std::exchange(message_, {})) {
    say("[" + std::to_string(++number_) + "] final ", answer->text, Style::plain);
    show_sources(answer->citations);
  }
}

/// Each source gets one line, however often it is cited.
void Steps::show_sources(const std::vector<pd::Citation>& citations) {
  constexpr std::size_t title_bytes = 200;
  constexpr std::size_t address_bytes = 2000;
  std::set<std::string_view> shown;
  for (const pd::Citation& citation : citations) {
    const std::string& address = citation.url.empty() ? citation.file_id : citation.url;
    const std::string& name = address.empty() ? citation.title : address;
    if (name.empty() || !shown.insert(name).second) continue;
    if (shown.size() == 1) say("    ", "Sources:", Style::dim);
    const char* between = citation.title.empty() || address.empty() ? "" : ": ";
    say("    - ", first_line(citation.title, title_bytes) + between + first_line(address, address_bytes), Style::dim);
  }
}

/// A reply in the making may yet be void, so it gets only the status line.
void Steps::show_draft(std::string_view label, std::string_view more) {
  constexpr std::size_t draft_bytes = 64;
  draft_ += more;
  if (draft_.size() > draft_bytes) draft_.erase(0, character_start(draft_, draft_.size() - draft_bytes));
  console_.status(std::string(label) + ": " + draft_);
}

void Steps::say(std::string_view start, std::string_view text, Style style) {
  if (silent_) return;
  if (text.empty()) return console_.say(start, style);
  for (const auto line : lines_of(text)) console_.say(std::string(std::exchange(start, "    ")).append(line), style);
}

}  // namespace program
