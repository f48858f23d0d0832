// Prints each span as it ends, and writes the whole trace to trace.html.

#include <fstream>
#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main() try {
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env()};
  const auto result = runner.run(pd::sandbox_agent<"coder">(), "Create hello.py that prints 'hi', then run it.",
                                 {.tracing = {.workflow = "Greeting", .exporters = {pd::console_exporter()}}});
  if (!(std::ofstream("trace.html") << pd::to_html(result.trace())))
    throw std::runtime_error("cannot write trace.html");
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
