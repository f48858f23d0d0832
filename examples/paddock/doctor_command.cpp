// `doctor`.

#include "assembly.hpp"
#include "context.hpp"

namespace program {

Outcome perform(const Doctor& command, const Context& context) {
  Outcome outcome;
  try {
    context.console.say("The model is " + make_model(command.flags).traits().name);
  } catch (const UsageError& error) {
    context.console.error(error.what());
    outcome.fail(error.what());
  }
  return outcome;
}

}  // namespace program
