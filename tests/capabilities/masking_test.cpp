#include <paddock/run/limits.hpp>

#include "bench.hpp"
#include "support/local_service.hpp"

namespace {

const std::string masked_token = "forge-9f3a7c1d5e8b2046-0d4e6f81a2";

struct MaskingBench : bench::Bench {
  MaskingBench()
      : Bench({pd::lower(pd::Shell{}), pd::lower(pd::Filesystem{})},
              pd::Manifest{pd::env("FORGE_TOKEN", masked_token)}) {
    options.on_event = [this](const pd::Event& event) {
      if (const auto* output = std::get_if<pd::CommandOutput>(&event)) streamed += output->text;
      if (const auto* progress = std::get_if<pd::ToolProgress>(&event)) streamed += progress->text;
    };
  }

  std::string exec(const std::string& command) const {
    return call("exec_command", {{"cmd", command}, {"yield_time_ms", 120'000}});
  }

  std::string patch(const std::string& body) const {  // NOLINT(*-nodiscard)
    return bench::results_of(
               play(pd::script::custom_call("apply_patch", "*** Begin Patch\n" + body + "*** End Patch\n")))
        .at(0);
  }

  std::string streamed;
};

bool holds_part_of_token(const std::string& text) {
  constexpr std::size_t part_bytes = 7;
  for (std::size_t at = 0; at + part_bytes <= masked_token.size(); ++at) {
    if (text.find(masked_token.substr(at, part_bytes)) != std::string::npos) return true;
  }
  return false;
}

}  // namespace

TEST_CASE_METHOD(MaskingBench, "a credential is masked though colours or a terminal break it up") {
  CHECK_THAT(exec("env | grep --color=always 9f3a"), support::contains("FORGE_TOKEN=[redacted]\n"));
  CHECK(streamed == "FORGE_TOKEN=[redacted]\n");
  CHECK_THAT(exec("printf %s \"$FORGE_TOKEN\" | base64"), support::contains("Output:\n[redacted]\n"));
  CHECK_THAT(exec("printf forge-9f"), support::contains("Output:\nforge-9f"));
}

TEST_CASE_METHOD(MaskingBench, "no cut of a long output leaves a part of a credential") {
  // Each shift puts the cuts elsewhere. The larger output also loses its middle before the shell tool sees it.
  for (const int shift : {0, 11, 23}) {
    for (const int bytes : {100'000, 5'000'000}) {
      const std::string result = exec("printf %" + std::to_string(shift) + "s ''; yes \"$FORGE_TOKEN\" | head -n " +
                                      std::to_string(bytes / 34));
      CHECK_THAT(result.substr(0, 400), support::contains("[redacted]\n[redacted]\n"));
      CHECK_FALSE(holds_part_of_token(result + std::exchange(streamed, {})));
    }
  }
  CHECK(holds_part_of_token(exec("echo \"$FORGE_TOKEN\" | cut -c 5-15")));
}

TEST_CASE_METHOD(MaskingBench, "a credential that is split between two polls is masked") {
  const std::string started = call(
      "exec_command", {{"cmd", "printf 'a %.15s' \"$FORGE_TOKEN\"; read _; echo \"${FORGE_TOKEN#???????????????} z\""},
                       {"tty", true},
                       {"yield_time_ms", 1}});
  const int id = std::stoi(started.substr(started.find("session ID ") + 11));
  std::string results = started;
  support::wait_until([&] {
    results += call("write_stdin", {{"session_id", id}, {"yield_time_ms", 1}});
    return streamed == "a ";
  });
  CHECK_FALSE(holds_part_of_token(results));
  // Ctrl-D ends the input, and is not echoed.
  results += call("write_stdin", {{"session_id", id}, {"chars", "\x04"}, {"yield_time_ms", 120'000}});
  CHECK(streamed == "a [redacted] z\n");
  CHECK_THAT(results, support::contains("[redacted] z"));
  CHECK_FALSE(holds_part_of_token(results));
}

TEST_CASE_METHOD(MaskingBench, "a patch that is written from a masked file keeps the real value") {
  const std::string line = "token = " + masked_token + "\r\n";
  sandbox.write("a.cfg", "[forge]\r\n" + line + "port = 1\r\n");
  CHECK_THAT(exec("cat a.cfg"), support::contains("token = [redacted]\n"));
  patch("*** Update File: a.cfg\n@@\n token = [redacted]\n-port = 1\n+port = 2\n");
  CHECK(sandbox.read("a.cfg") == "[forge]\r\n" + line + "port = 2\r\n");

  CHECK_THAT(patch("*** Update File: a.cfg\n@@\n-token = [redacted]\n+secret = [redacted]\n"),
             support::contains("would lose it") && support::contains("No file was changed"));
  patch("*** Delete File: a.cfg\n*** Add File: a.cfg\n+port = 3\n+  token = [redacted]\n");
  CHECK(sandbox.read("a.cfg") == "port = 3\n  token = " + masked_token + "\n");

  sandbox.write("log.py", "pass\n");
  patch("*** Update File: log.py\n@@\n-pass\n+print('[redacted]')\n");
  CHECK(sandbox.read("log.py") == "print('[redacted]')\n");
}

TEST_CASE_METHOD(MaskingBench, "input, instructions, progress, failures and rejections enter a run masked") {
  const support::ScopedVariable variable("HOST_PASSWORD", "host-7c1d5e8b");
  const std::string both = masked_token + " host-7c1d5e8b";
  const auto leak = pd::tool<"leak">("", [&](pd::ToolContext& context) -> int {
    context.progress(both);
    context.warn(both);
    throw std::runtime_error(both);
  });
  const auto ask = pd::tool<"ask">("", [] { return 0; }, {.needs_approval = true});
  const auto teller = pd::sandbox_agent<"teller">({.instructions = both}, leak, ask);
  sandbox.write("AGENTS.md", "Deploy with " + both);
  const pd::ScriptedModel model{pd::script::call("leak") + pd::script::call("ask"), pd::script::say("It is " + both)};
  const pd::Runner<pd::UnixLocal> runner(model);
  auto paused = runner.run(teller, std::string(pd::limits::run_title_bytes - 10, '.') + both, options);
  paused.reject(paused.pending().at(0).id, {.message = both, .always = true});
  paused.add_input(both);
  const auto done = runner.resume(teller, paused, options);

  CHECK(done.final_output == "It is [redacted] [redacted]");
  CHECK(streamed == "[redacted] [redacted]");
  CHECK(paused.warnings().at(0) == streamed);
  std::string all = done.to_json() + pd::to_json(paused.trace()) + pd::to_json(done.trace());
  for (const auto& request : model.requests()) {
    all += request.instructions;
    for (const pd::Item& item : request.input) all += item.json();
  }
  CHECK_THAT(all, support::contains("Deploy with [redacted] [redacted]") && !support::contains("host-7c"));
  CHECK_FALSE(holds_part_of_token(all));
}
