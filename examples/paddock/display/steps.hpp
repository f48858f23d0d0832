#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/run/options.hpp>

#include "console.hpp"

namespace program {

/// Shows a step's output under its heading: the first lines as they come, and the last ones at the end.
class OutputPane {
 public:
  static constexpr std::size_t head_lines = 20;
  static constexpr std::size_t tail_lines = 10;
  static constexpr std::size_t line_bytes = 300;

  explicit OutputPane(Console& console) : console_(console) {}

  [[nodiscard]] bool has_output() const { return lines_ > 0 || !line_.empty(); }
  void add(std::string_view text);
  /// `kept` is the output as the model gets it, which has the true end even of one that was too long to stream.
  void finish(std::string_view kept);

 private:
  Console& console_;
  std::string line_;
  std::size_t lines_ = 0;
};

/// Shows a run as numbered steps: each tool call, and each final answer.
class Steps {
 public:
  explicit Steps(Console& console) : console_(console) {}

  /// Shows what a stored run has done.
  void replay(const pd::RunState& run);
  /// Counts it instead, so that the numbers go on from there.
  void skip(const pd::RunState& run);
  /// Shows the run that is given these options, as it goes. This object must outlive it.
  void watch(pd::RunOptions& options);

 private:
  /// A call has its number from its place in the model's reply, whenever it runs.
  struct NumberedCall {
    int number = 0;
    pd::ToolCall call{};
  };

  [[nodiscard]] std::deque<NumberedCall>::iterator find_unanswered(const std::string& call_id);
  void on_event(const pd::Event& event);
  void add_all(const pd::RunState& run);
  void add(const pd::Item& item);
  void add_message(const pd::Message& message);
  void add_result(const pd::ToolResult& result);
  void begin(const NumberedCall& step);
  void show_remark();
  void show_answer();
  void show_sources(const std::vector<pd::Citation>& citations);
  void show_draft(std::string_view label, std::string_view more);
  void say(std::string_view start, std::string_view text, Style style);

  Console& console_;
  bool silent_ = false;
  int number_ = 0;
  std::deque<NumberedCall> unanswered_;
  std::optional<std::string> begun_;    ///< The id of the call whose heading stands last.
  std::optional<pd::Message> message_;  ///< The model's latest; what follows tells a remark from an answer.
  std::string draft_;
  OutputPane pane_{console_};
};

}  // namespace program
