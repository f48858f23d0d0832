#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/trees.hpp"

// What a backend with mounts must do for the credential files in them. The commands need only BusyBox.
namespace withheld_checks {

namespace fs = std::filesystem;
using support::contains;
using support::read_file;
using support::shell;
using support::shell_in;
using support::write_file;
using Paths = std::vector<std::string>;

inline pd::ManifestSpec mounting(const fs::path& folder) {
  return {.entries = {pd::mount(".", folder, {.writable = true})}};
}

/// All that commands can read in the workspace.
inline std::string all_text(const pd::Session& session) {
  return session.exec("find . ! -type d -exec cat {} + 2>/dev/null").out.text();
}

inline void check_covers(const pd::AnySandboxClient& backend) {
  const support::TempDir host;
  shell_in(host.path(),
           "mkdir -p a/b conf; echo A=s3cret | tee .env a/b/.ENV.Local conf/prod; echo plain > a/b/other;"
           "ln .env twin; ln -s .env pointer; ln -s ../conf/prod a/.env");
  const auto session = pd::open_sandbox(backend, mounting(host.path()));
  CHECK(pd::withheld_files(session) == Paths{".env", "a/.env", "a/b/.ENV.Local", "conf/prod", "twin"});
  CHECK_THAT(all_text(session), contains("plain") && !contains("s3cret"));
  CHECK(shell(session, ". ./.env; . a/.env; cat twin pointer; echo started") == "started\n");
  for (const char* attempt : {"echo x > .env", "rm -f .env", "mv .env x", "touch x && mv x .env", "ln .env y",
                              "chmod 777 .env", "mv a/b a/c", "mv a c", "rm -rf conf"}) {
    CAPTURE(attempt);
    CHECK_FALSE(session.exec(attempt).ok());
  }

  CHECK(session.read("pointer").empty());
  CHECK(session.stat(".env"));
  CHECK_ERROR(session.write("pointer", "x"), pd::PathError, "withheld");
  CHECK_ERROR(session.remove(".env"), pd::PathError, "withheld");
  CHECK_ERROR(session.rename("twin", "z"), pd::PathError, "withheld");
  CHECK_ERROR(session.rename("x", ".env"), pd::PathError, "withheld");
  CHECK_ERROR(session.rename("a", "c"), pd::PathError, "holds the withheld file");
  CHECK_ERROR(session.remove_all("conf"), pd::PathError, "holds the withheld file");
  const support::TempDir out;
  CHECK_ERROR(session.copy_out(".env", out / "one"), pd::PathError, "withheld");
  session.copy_out(".", out / "all");
  CHECK_THAT(shell_in(out.path(), "find . -type f -exec cat {} +"), contains("plain") && !contains("s3cret"));

  session.stop();
  CHECK_THAT(all_text(session), contains("plain") && !contains("s3cret"));
  session.close();
  CHECK(shell_in(host.path(), "cat .env twin a/.env a/b/.ENV.Local | uniq -c | tr -d ' '") == "4A=s3cret\n");
}

inline void check_changes_between_commands(const pd::AnySandboxClient& backend) {
  const support::TempDir host;
  shell_in(host.path(), "echo A=s3cret > .env; echo registry=x > .npmrc");
  auto session = pd::open_sandbox(backend, mounting(host.path()));
  shell(session, "mkdir own; echo A=mine | tee own/.env own/.env.test");
  session.write("own/.netrc", "machine mine\n");
  shell_in(host.path(),
           "echo A=s3cret2 > draft; mv draft .env; mkdir -p new/er; echo s3cret3 > new/er/id_rsa;"
           "echo _authToken=s3cret4 >> .npmrc; echo B=s3cret5 >> own/.env.test");
  CHECK(session.read("new/er/id_rsa").empty());
  CHECK_THAT(all_text(session), contains("A=mine") && contains("machine mine") && !contains("s3cret"));
  const Paths withheld{".env", ".npmrc", "new/er/id_rsa", "own/.env.test"};
  CHECK(pd::withheld_files(session) == withheld);

  // The agent's files stay its own in another process.
  const pd::SessionState state = session.persist();
  session.close();
  session = pd::Session::attach(backend, state, mounting(host.path()));
  session.release();
  CHECK(pd::withheld_files(session) == withheld);
  CHECK(shell(session, "echo B=more >> own/.env; cat own/.env .env; rm own/.netrc") == "A=mine\nB=more\n");

  // Once the user has removed theirs, the name is free.
  fs::remove(host / ".env");
  CHECK(shell(session, "echo A=new > .env; cat .env") == "A=new\n");
  CHECK(session.read(".env") == "A=new\n");
}

inline void check_read_only_and_revealed(const pd::AnySandboxClient& backend) {
  const support::TempDir host;
  shell_in(
      host.path(),
      "mkdir -p open in/.git/objects; echo A=s3cret | tee .env in/.env in/.git/objects/x; echo A=sh0wn > open/.env");
  const auto session = pd::open_sandbox(backend, pd::Manifest{pd::mount("data", host.path()), pd::reveal("data/open")});
  CHECK(pd::withheld_files(session) == Paths{"data/.env", "data/in/.env"});
  CHECK_THAT(all_text(session), contains("sh0wn") && !contains("s3cret"));
}

}  // namespace withheld_checks
