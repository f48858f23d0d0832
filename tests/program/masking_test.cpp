#include <atomic>

#include "mcp/servers.hpp"
#include "support/openapi.hpp"
#include "user.hpp"

namespace program_test {
namespace {

const std::string forge_token = "forge-9f3a7c1d5e8b2046";

}  // namespace

TEST_CASE("the value of a credential that --env lets in is used by commands and shown to nobody", "[acceptance]") {
  const ModelServer model{exec("env; echo postgres is up; printf %s \"$FORGE_TOKEN\" | wc -c"), script::say("Done.")};
  User user(model);
  user.env.insert({{"FORGE_TOKEN", forge_token}, {"DB_PASSWORD", "postgres"}, {"REGION", "north-west-17"}});
  const Ended run = user(0, {"run", "--env", "FORGE_TOKEN,DB_PASSWORD,REGION", "Use " + forge_token});
  CHECK_THAT(last_request(model), contains("FORGE_TOKEN=[redacted]") && contains("DB_PASSWORD=[redacted]") &&
                                      contains("REGION=north-west-17") && contains("postgres is up\\n22\\n"));
  CHECK_THAT(last_request(model) + run.out + run.err + user(0, {"runs"}).out + user(0, {"show", "last", "--json"}).out,
             !contains(forge_token));
}

TEST_CASE("apply writes a file that holds a credential as it is, and names it, even without the variable") {
  const ModelServer model{exec("echo \"token=$FORGE_TOKEN\" > deploy.cfg; echo two >> notes.txt"),
                          script::say("Done.")};
  User user(model);
  user.env["FORGE_TOKEN"] = forge_token;
  const std::string warning = "'deploy.cfg' holds the value of FORGE_TOKEN";
  const Ended run = user(0, {"run", "--workspace", user.project, "--env", "FORGE_TOKEN", "Go."});
  CHECK_THAT(run.out + run.err, contains(warning));
  user.env.erase("FORGE_TOKEN");
  const Ended applied = user(0, {"apply", "last", "--json"});
  CHECK_THAT(applied.err, contains(warning) && !contains(forge_token));
  CHECK(applied.json()["credentials"] == R"([{"path":"deploy.cfg","names":["FORGE_TOKEN"],"overwritten":false}])"_json);
  CHECK(read_file(user.project / "deploy.cfg") == "token=" + forge_token + "\n");
}

TEST_CASE("apply never replaces a credential with the mask that the model saw") {
  const ModelServer model{exec("printf 'token=[redacted]\\nport=2\\n' > deploy.cfg; echo two >> notes.txt"),
                          script::say("Done.")};
  User user(model);
  const std::string settings = "token=" + forge_token + "\nport=1\n";
  write_file(user.project / "deploy.cfg", settings);
  user.env["FORGE_TOKEN"] = forge_token;
  user(0, {"run", "--workspace", user.project, "--env", "FORGE_TOKEN", "Go."});
  user.env.erase("FORGE_TOKEN");
  CHECK_THAT(user(2, {"apply", "last"}).err, contains("Set FORGE_TOKEN"));
  user.env["FORGE_TOKEN"] = forge_token;
  CHECK_THAT(user(1, {"apply", "last", "--skip-conflicts"}).err, contains("deploy.cfg: the agent wrote [redacted]"));
  CHECK(read_file(user.project / "deploy.cfg") == settings);
  CHECK(read_file(user.project / "notes.txt") == "one\ntwo\n");
}

TEST_CASE("the program asks the provider to store nothing, and carries reasoning along, after a resume too") {
  const script::Reply thought = script::think("First I look.");
  const ModelServer model{thought + exec("true"), script::say("Done.")};
  const User user(model);
  user(3, {"run", "--ask", "shell", "Go."});
  user(0, {"resume", "last", "--approve"});
  REQUIRE(model.requests().size() == 2);
  CHECK(model.requests()[1].json()["input"][1] == Json::parse(thought.response.items.front().json()));
  CHECK(model.requests()[1].json()["input"][1].contains("encrypted_content"));
  for (const auto& request : model.requests()) {
    CHECK(request.json()["store"] == false);
    CHECK(request.json()["include"] == Json::array({"reasoning.encrypted_content"}));
    CHECK(support::openai_request_fault(request) == support::no_fault);
  }
}

TEST_CASE("a Chat Completions server that does not know the field store is asked again without it") {
  const ModelServer model{support::fault::status(400, "property 'store' is unsupported"), script::say("Done.")};
  const User user(model);
  user(0, {"run", "--api", "chat", "Go."});
  CHECK(model.requests().at(0).json()["store"] == false);
  CHECK_FALSE(model.requests().at(1).json().contains("store"));
}

TEST_CASE("with --ask shell an MCP tool that may change something asks, and with --ask mcp every tool does", "[mcp]") {
  const mcp_test::TestProgram program({"pair"});
  const ModelServer model{script::call("read") + script::call("delete"), script::say("Done."), script::call("read")};
  const User user(model);
  const Json paused = user(3, {"run", "--json", "--ask", "shell", "--mcp", program.shell_command(), "Go."}).json();
  REQUIRE(paused["pending"].size() == 1);
  CHECK(paused["pending"][0]["tool"] == "delete");
  CHECK(program.calls() == Words{"read"});
  user(0, {"resume", "last", "--approve"});
  CHECK(program.calls() == Words{"read", "delete"});

  CHECK(user(3, {"run", "--json", "--ask", "mcp", "--mcp", program.shell_command(), "Go."})
            .json()["pending"][0]["tool"] == "read");
  CHECK(program.calls().size() == 2);
}

TEST_CASE("a variable of --mcp-env goes to its own server alone, and is read afresh by resume", "[mcp]") {
  const mcp_test::TestProgram first;
  const mcp_test::TestProgram second;
  const ModelServer model{script::call("mcp_test_server__env") + script::call("mcp_test_server2__env"),
                          script::say("Done.")};
  User user(model);
  user.env["TICKETS"] = forge_token;
  user(3, {"run", "--ask", "mcp", "--mcp", first.shell_command(), "--mcp", second.shell_command(), "--mcp-env",
           "TICKETS", "Go."});
  user.env.erase("TICKETS");
  CHECK_THAT(user(2, {"resume", "last", "--approve"}).err, contains("--mcp-env 'TICKETS': no such variable"));
  user.env["TICKETS"] = forge_token;
  user(0, {"resume", "last", "--approve"});
  const Json input = model.requests().back().json()["input"];
  CHECK_THAT(input[input.size() - 2].dump(), contains("HOME=") && !contains("TICKETS"));
  CHECK_THAT(input.back().dump(), contains("TICKETS=[redacted]"));
}

TEST_CASE("a server at a URL gets the variable of --mcp-env as its bearer token", "[mcp]") {
  std::atomic<bool> authorised = false;
  const mcp_test::WebServer web([&](const mcp_test::Exchange& exchange) {
    authorised = exchange.header("authorization") == "Bearer " + forge_token;
    return false;
  });
  const ModelServer model{script::call("act"), script::say("Done.")};
  User user(model);
  user.env["TICKETS"] = forge_token;
  user(0, {"run", "--mcp-env", "TICKETS", "--mcp", web.http().url, "Act"});
  CHECK(authorised);
}

TEST_CASE("a token that is typed in an --mcp command is refused, and neither stored nor shown", "[mcp]") {
  const ModelServer model{script::say("Done.")};
  const User user(model);
  for (const std::string& command : {"server --token " + forge_token, "env API_KEY=" + forge_token + " server",
                                     "http://me:" + forge_token + "@127.0.0.1:1/mcp"}) {
    CHECK_THAT(user(2, {"run", "--mcp", command, "Go."}).err, contains("--mcp-env") && !contains(forge_token));
  }
  CHECK_THAT(user(2, {"run", "--mcp", "server", "--mcp-env", "T=" + forge_token, "Go."}).err,
             contains("only a name") && !contains(forge_token));
  CHECK_THAT(user(2, {"run", "--mcp-env", "HOME", "Go."}).err, contains("needs --mcp"));
  CHECK_FALSE(fs::exists(user.state / "runs"));

  const mcp_test::TestProgram program;
  const Ended run = user(0, {"run", "--mcp", program.shell_command() + "--password short", "Go."});
  CHECK_THAT(run.out + run.err, contains("--password") && contains("is stored"));
}

}  // namespace program_test
