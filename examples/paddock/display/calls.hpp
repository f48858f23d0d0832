#pragma once

#include <string>
#include <string_view>

#include <paddock/core/item.hpp>

#include "text.hpp"

namespace program {

/// A tool call as a person wants to read it.
struct CallView {
  std::string summary{};  ///< What it does; for a step's heading.
  std::string whole{};    ///< Every argument; for a decision.
  bool is_patch = false;
};

CallView view_call(std::string_view tool, const std::string& arguments);

/// A tool's result, taken out of the frame that the model reads.
struct ResultView {
  std::string_view output{};
  std::string_view ending{};  ///< Of a command, unless it exited with 0.
  bool is_command = false;
};

ResultView view_result(const pd::ToolResult& result);

}  // namespace program
