#include "../program/user.hpp"
#include "stand_in.hpp"

namespace hosted_test {

TEST_CASE("The program runs, pauses, resumes and forgets on each hosted backend", "[hosted]") {
  using namespace program_test;
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  const ModelServer server({exec("echo two >> notes.txt"), script::say("Done."), exec("true")});
  User user(server);
  for (const auto& [name, value] : provider.variables(service.settings.url)) user.env[name] = value;
  const Words run{"run", "--json", "--backend", provider.name, "--workspace", user.project, "--ask", "shell", "Add."};

  const std::string id = user(3, run).id();
  CHECK(service["running"] == (provider.pauses ? 0 : 1));
  CHECK((last_request(server).find("Commands have no network") != std::string::npos) == provider.denies_egress);
  user(0, {"resume", id, "--approve"});
  CHECK(service["created"] == 1);
  CHECK(service["sandboxes"] == 0);
  user(0, {"apply", id});
  CHECK(read_file(user.project / "notes.txt") == "one\ntwo\n");

  const std::string abandoned = user(3, run).id();
  CHECK(user.shell("grep -rl " + right_key + " " + user.state.native()).out.empty());
  user(0, {"gc", "--forget", abandoned});
  CHECK(service["sandboxes"] == 0);

  CHECK_THAT(user(2, {"run", "--backend", provider.name, "--env", provider.key_variable, "Go."}).err,
             contains("never enters the sandbox"));
  user.env.erase(provider.key_variable);
  CHECK_THAT(user(2, run).err, contains(provider.key_variable));
}

}  // namespace hosted_test
