#pragma once

#include <cstddef>
#include <sstream>
#include <string>

#include <paddock/models/scripted.hpp>

namespace fleet {

/// Stands in for a model. Each line of the task is a tool's name, a space and its arguments; it makes one of those
/// calls a turn, and then says "Done". It keeps no state, so any worker can take any turn.
struct ObedientModel {
  [[nodiscard]] static paddock::ModelResponse respond(const paddock::ModelRequest& request) {
    std::istringstream task(request.input.items().front().as<paddock::Message>()->text);
    std::string line;
    for (std::size_t turn = 0; turn <= request.input.size() / 2; ++turn) {
      if (!std::getline(task, line)) return paddock::script::say("Done").response;
    }
    const std::size_t space = line.find(' ');
    const std::string id = "call_" + std::to_string(request.input.size() / 2);
    return paddock::script::call(line.substr(0, space), line.substr(space + 1), id).response;
  }
};

/// A line of such a task, which runs a command to its end.
inline std::string shell(const std::string& command) {
  return "exec_command " + paddock::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump() + "\n";
}

}  // namespace fleet
