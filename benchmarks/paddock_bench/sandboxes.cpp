// Workloads of the isolated sandbox, and the operating system's floors for them.

#include "measure.hpp"

namespace bench {
namespace sandboxes {

Figures hello() {
  const pd::Runner<pd::Isolated> runner{served_model()};
  const auto agent = pd::sandbox_agent<"bench">({.settings = {.model = "hello"}}, pd::Filesystem{}, pd::Shell{});
  return measure_each(20, [&] {
    expect(runner.run(agent, "go").final_output.find("Hello, world!") != std::string::npos, "the script ran");
  });
}

Figures lifecycle(const pd::IsolatedOptions& options) {
  return measure_each(200, [&] {
    const pd::Session session = pd::open_sandbox(pd::Isolated(options));
    expect(session.exec("true").ok(), "the command succeeds");
    session.close();
  });
}

Figures exec(const pd::Command& command) {
  const pd::Session session = pd::open_sandbox(pd::Isolated());
  return measure_each(500, [&] { expect(session.exec(command).ok(), "the command succeeds"); });
}

Figures read_file() {
  const pd::Session session = pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::file("small", std::string(1024, 'x'))});
  return measure_each(50, [&] { expect(session.read("small").size() == 1024, "the file is whole"); });
}

Figures flood() {
  const pd::ScriptedModel model{
      pd::script::call("exec_command",
                       R"({"cmd":"echo first; yes | head -c 1000000000; echo last","yield_time_ms":30000})"),
      pd::script::say("done")};
  Figures figures = measure([&] { pd::Runner<pd::Isolated>{model}.run(pd::sandbox_agent<"bench">(), "go"); });
  const std::string seen = model.requests().back().tool_results().back();
  expect(seen.find("\nfirst\n") != std::string::npos && seen.ends_with("last\n"),
         "the model got the head and the tail");
  figures["bytes_to_model"] = seen.size();
  return figures;
}

Figures cancel_command() {
  const pd::Runner<pd::Isolated> runner{pd::ScriptedModel([](const pd::ModelRequest&) {
    return pd::script::call("exec_command", R"({"cmd":"setsid sleep 600 & echo up; sleep 600 | cat"})");
  })};
  return measure_waits(21, [&] {
    const auto run = runner.stream(pd::sandbox_agent<"bench">(), "go");
    for (const pd::Event& event : run) {
      if (std::holds_alternative<pd::CommandOutput>(event)) break;
    }
    return time_to_cancel(run);
  });
}

Figures floor_of(int times, const std::vector<std::string>& argv) {
  return measure_each(times, [&] { spawn(argv, false); });
}

}  // namespace sandboxes

Workloads sandbox_workloads() {
  return {{"hello", sandboxes::hello},
          {"sandbox", [] { return sandboxes::lifecycle({}); }},
          {"sandbox-allowlist", [] { return sandboxes::lifecycle({.network = pd::Network::ask()}); }},
          {"sandbox-limits",
           [] { return sandboxes::lifecycle({.limits = {.memory_bytes = 256 * pd::limits::mib, .processes = 256}}); }},
          {"exec", [] { return sandboxes::exec(pd::Command::shell("true")); }},
          {"exec-login", [] { return sandboxes::exec({.argv = {"/bin/bash", "-lc", "true"}}); }},
          {"read-file", sandboxes::read_file},
          {"flood", sandboxes::flood},
          {"cancel-command", sandboxes::cancel_command},
          {"floor-spawn", [] { return sandboxes::floor_of(500, {"/bin/sh", "-c", "true"}); }},
          {"floor-bwrap", [] {
             return sandboxes::floor_of(200, {"bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/",
                                              "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", "true"});
           }}};
}

}  // namespace bench
