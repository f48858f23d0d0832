#include <paddock/sandbox/workspace.hpp>

#include "harness.hpp"

using harness::fails;
using harness::run;

namespace {

pd::ManifestSpec review_manifest() {
  using pd::source::File;
  return {.entries = {{"src/a.c", File{"code"}},
                      {"notes/review.md", File{""}, {.permissions = 0644, .owner = "reviewer"}},
                      {"keys", File{"secret"}, {.permissions = 0600}},
                      {"deep/shared", pd::source::Dir{}, {.permissions = 0770, .group = "team"}}},
          .users = {"reviewer"},
          .groups = {{"team", {"reviewer"}}}};
}

}  // namespace

TEST_CASE("In Docker, a reviewer reads what it cannot change, by commands and file calls alike", "[docker]") {
  const auto agent = pd::open_sandbox(harness::docker(), review_manifest());
  const auto reviewer = agent.as("reviewer");
  CHECK(run(agent, "echo $(id -un) $HOME $(cat keys); echo mine > ~/note") == "agent /home/agent secret\n");
  CHECK(run(reviewer, "echo $(id -Gn) $HOME $(cat src/a.c) $(ls -A ~)") == "reviewer team /home/reviewer code\n");
  for (const char* script : {"echo x > src/a.c", "chmod 777 src/a.c", ": > new", "cat keys", "ln src/a.c deep/shared/a",
                             "cat /home/agent/note", "echo x >> /etc/passwd"}) {
    CHECK(fails(reviewer, script));
  }
  CHECK_THROWS_AS(reviewer.write("src/a.c", ""), pd::PathError);
  CHECK_THROWS_AS(reviewer.read("keys"), pd::PathError);

  run(reviewer, "echo one > notes/review.md; echo both > deep/shared/f");
  CHECK(run(agent, "cat notes/review.md; echo too >> deep/shared/f") == "one\n");
  reviewer.write("notes/review.md", "two\n");
  CHECK(run(agent, "cat notes/review.md") + run(reviewer, "cat deep/shared/f") == "two\nboth\ntoo\n");
  // The agent may write in `deep/shared`, but a link in its place would lead the reviewer's mount astray.
  for (const char* script : {"echo x > notes/review.md", "mv notes other", "mv deep/shared x", "mv deep x"}) {
    CHECK(fails(agent, script));
  }
  agent.close();
  CHECK(support::docker_engine().objects() == 0);
}

TEST_CASE("Docker's users share a loopback address, but no processes", "[docker]") {
  const auto agent = harness::docker_session({.users = {"reviewer"}});
  run(agent, "echo served > page; httpd -p 127.0.0.1:8080");
  const auto reviewer = agent.as("reviewer");
  CHECK(run(reviewer, "wget -qO- http://127.0.0.1:8080/page") == "served\n");
  CHECK(fails(reviewer, "pidof httpd"));
  agent.stop();
  CHECK(fails(agent, "pidof httpd"));
}
