#include "capabilities/learner.hpp"
#include "support/model_server.hpp"
#include "support/support.hpp"

namespace examples_test {

namespace script = pd::script;
using support::contains;

std::string run_example(const std::string& name, const support::ModelServer& server) {
  const auto result = pd::open_sandbox(pd::UnixLocal{})
                          .exec({.argv = {PADDOCK_BINARY_DIR "/bin/" + name},
                                 .env = {{"OPENAI_BASE_URL", server.url()}, {"OPENAI_API_KEY", "test-key"}},
                                 .merge_output = true});
  INFO(result.out.text());
  REQUIRE(result.ok());
  return result.out.text();
}

/// Learns a numbered lesson from each conversation, and answers a task with the lessons that it was given.
support::ModelServer learning_server() {
  return support::ModelServer(
      [count = std::make_shared<std::atomic<int>>()](const support::ReceivedRequest& request) -> support::ServerStep {
        const std::string schema = request.json().value("text", pd::Json()).dump();
        if (learner::extracts(schema)) return learner::answer(schema, "LESSON-" + std::to_string(++*count));
        if (learner::consolidates(schema)) return learner::answer(schema, request.body);
        return script::say("I know:\n" + learner::lessons_in(request.body) + "That is all.");
      });
}

TEST_CASE("the example's second run starts with the first one's lesson") {
  CHECK_THAT(run_example("memory_second_run", learning_server()),
             contains("I know:\nThat") && contains("I know:\n- LESSON-1\nThat"));
}

TEST_CASE("the example's two agents each recall only their own lesson") {
  CHECK_THAT(run_example("memory_two_agents", learning_server()),
             contains("engineer: I know:\n- LESSON-1\nThat") && contains("seller: I know:\n- LESSON-2\nThat"));
}

TEST_CASE("the example's capability adds a tool, instructions and a reminder") {
  const support::ModelServer server{script::call("run_checks"), script::say("It fails.")};
  CHECK_THAT(run_example("custom_capability", server), contains("the checks were failing"));
  CHECK_THAT(server.requests().at(0).body, contains("Call run_checks"));
  CHECK_THAT(server.requests().at(1).body, contains("The checks fail") && contains("Helo"));
}

}  // namespace examples_test
