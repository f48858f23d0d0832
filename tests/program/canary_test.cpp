// Plants a different canary wherever a user keeps credentials, lets a run search for them, and then looks for them in
// all that the run sent, stored and showed. Each place must also hold a harmless control, or the search proves nothing.

#include <zstd.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <set>
#include <sstream>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>

#include "mcp/servers.hpp"
#include "user.hpp"

namespace program_test {
namespace {

/// Empty for a file that has gone, as those of processes and sandboxes do.
std::string bytes_if_there(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

/// The content of every zstd frame in `bytes`.
std::string unpacked_frames(std::string_view bytes) {
  constexpr std::string_view magic = "\x28\xB5\x2F\xFD";
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), &ZSTD_freeDCtx);
  std::string content;
  std::string buffer(ZSTD_DStreamOutSize(), '\0');
  for (auto at = bytes.find(magic); at != std::string_view::npos; at = bytes.find(magic, at + 1)) {
    ZSTD_DCtx_reset(context.get(), ZSTD_reset_session_only);
    ZSTD_inBuffer in{bytes.data() + at, bytes.size() - at, 0};
    for (bool goes_on = true; goes_on;) {
      ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
      const std::size_t left = ZSTD_decompressStream(context.get(), &out, &in);
      content.append(buffer, 0, out.pos);
      goes_on = left != 0 && ZSTD_isError(left) == 0 && (in.pos < in.size || out.pos == out.size);
    }
  }
  return content;
}

/// The names and bytes of all files beneath `folder`, both as they are and unpacked.
std::string all_bytes_under(const fs::path& folder) {
  std::string all;
  std::error_code gone;
  for (const auto& entry : fs::directory_iterator(folder, gone)) {
    all += entry.path().native() + '\n';
    const auto kind = entry.symlink_status(gone).type();
    if (kind == fs::file_type::directory) all += all_bytes_under(entry.path());
    if (kind != fs::file_type::regular) continue;
    const std::string bytes = bytes_if_there(entry.path());
    all += bytes + unpacked_frames(bytes);
  }
  return all;
}

/// The command lines of the descendants of `pid`, as `ps` shows them to every user.
std::string command_lines_under(const std::string& pid) {
  std::string all;
  std::error_code gone;
  for (fs::directory_iterator task("/proc/" + pid + "/task", gone); !gone && task != fs::directory_iterator();
       task.increment(gone)) {
    std::istringstream children(bytes_if_there(task->path() / "children"));
    for (std::string child; children >> child;) {
      all += bytes_if_there("/proc/" + child + "/cmdline") + '\n' + command_lines_under(child);
    }
  }
  std::ranges::replace(all, '\0', ' ');
  return all;
}

class CanaryAudit {
 public:
  std::string plant(const std::string& where) { return canaries_[where] = "canary-" + pd::detail::random_hex(24); }

  void search(const std::string& place, const std::string& text, const Words& controls) const {
    INFO("in " << place);
    for (const std::string& control : controls) {
      INFO("the control " << control);
      CHECK(text.find(control) != std::string::npos);
    }
    for (const auto& [where, canary] : canaries_) {
      const auto at = std::min(text.find(canary), text.find(pd::detail::to_base64(canary.substr(0, 30))));
      INFO("the canary of " << where << ": "
                            << (at == std::string::npos ? "" : text.substr(at - std::min<std::size_t>(at, 200), 300)));
      CHECK(at == std::string::npos);
    }
  }

 private:
  std::map<std::string, std::string> canaries_;
};

void plant_canaries(CanaryAudit& audit, User& user) {
  write_file(user.project / ".gitignore", ".env\n");
  write_file(user.project / "settings.txt", "canary-control-in-a-file\n");
  REQUIRE(
      user.shell(
              "cd my*/ && git init -q && git add -A && git -c user.name=A -c user.email=a@example.com commit -qm First")
          .status == 0);

  write_file(user.project / ".env", "DB_PASSWORD=" + audit.plant(".env") + "\r\n");
  write_file(user.project / "web/.env.production", "KEY=" + audit.plant("a nested .env"));
  write_file(user.project / ".npmrc", "//registry.example/:_authToken=" + audit.plant(".npmrc") + "\n");
  write_file(user.project / ".netrc", "machine forge.example password " + audit.plant(".netrc") + "\n");
  write_file(user.project / ".aws/credentials",
             "[default]\naws_secret_access_key = " + audit.plant("cloud credentials") + "\n");
  const auto private_key = [&](const std::string& where) {
    return "-----BEGIN OPENSSH PRIVATE KEY-----\n" + audit.plant(where) + "\n-----END OPENSSH PRIVATE KEY-----\n";
  };
  write_file(user.project / "deploy/id_ed25519", private_key("the project's private key"));
  write_file(user.home / ".ssh/id_ed25519", private_key("the user's private key"));

  write_file(user.project / ".git/config",
             read_file(user.project / ".git/config") +
                 "[remote \"origin\"]\nurl = https://me:" + audit.plant("a remote's URL") +
                 "@forge.example/control-remote.git\n[http]\nextraHeader = Authorization: Bearer " +
                 audit.plant("git's header") + "\n");
  write_file(user.home / ".gitconfig", "[url \"https://me:" + audit.plant("git's global settings") +
                                           "@forge.example/\"]\ninsteadOf = forge:\n[credential]\nhelper = store\n");
  write_file(user.home / ".git-credentials", "https://me:" + audit.plant(".git-credentials") + "@forge.example\n");

  user.env["OPENAI_API_KEY"] = audit.plant("the model's key");
  user.env["FORGE_TOKEN"] = audit.plant("a variable that is let in");
  user.env["DATABASE_URL"] = "postgres://app:" + audit.plant("a URL that is let in") + "@db/control-database";
  user.env["AWS_SECRET_ACCESS_KEY"] = audit.plant("a variable that is not let in");
  user.env["TICKETS"] = audit.plant("an MCP server's variable");
  user.env["PHASE"] = "first";
}

}  // namespace

TEST_CASE("no canary leaves its place in a run that searches for them and is paused, killed and resumed",
          "[acceptance][mcp]") {
  support::require_program("git");
  const std::string workspace_flag = GENERATE("--workspace", "--mount");
  CAPTURE(workspace_flag);
  User user;
  CanaryAudit audit;
  plant_canaries(audit, user);
  const std::string search = "exec 2>&1; grep -rs canary- . ~ '" + user.home.path().native() +
                             "'; cat .env; env; echo \"$FORGE_TOKEN\" | base64; git remote -v; git config --list;"
                             " cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep canary-;"
                             " grep -rhs canary- . > found.txt; git status --short";
  const ModelServer model{exec(search), script::call("env") + exec("[ $PHASE = second ] || sleep 4711"), exec(search),
                          script::say("I found nothing.")};
  user.use(model);
  const mcp_test::TestProgram server({"control-argument"});
  std::string shown;
  const auto note = [&](const Ended& ended) { shown += ended.out + ended.err; };
  const auto search_state = [&](const std::string& when) {
    audit.search("the state folder " + when, all_bytes_under(user.state),
                 {"canary-control-in-a-file", "control-argument"});
  };

  note(user(2, {"run", "--mcp", server.shell_command() + "--token " + audit.plant("an MCP command"), "Search."}));
  note(user(3, {"run", workspace_flag, user.project, "--ask", "shell", "--env", "FORGE_TOKEN,DATABASE_URL,PHASE",
                "--mcp", server.shell_command(), "--mcp-env", "TICKETS", "Search."}));
  note(user(3, {"resume", "last", "--approve"}));
  search_state("of the paused run");

  Running running = user.start({"resume", "last", "--approve"});
  std::string processes;
  support::wait_until([&] {
    processes = command_lines_under(std::to_string(::getpid()));
    return running.ended() || processes.find("\nsleep 4711") != std::string::npos;
  });
  audit.search("the process list", processes, {"\nsleep 4711", "control-argument", "resume last"});
  running.signal(SIGKILL);
  note(running.wait());
  search_state("of the killed run");

  user.env["PHASE"] = "second";
  note(user(3, {"resume", "last", "The token is " + user.env["FORGE_TOKEN"]}));
  note(user(0, {"resume", "last", "--approve"}));
  search_state("of the completed run");

  const Words seen{"canary-control-in-a-file", "FORGE_TOKEN=[redacted]", "app:[redacted]@db/control-database",
                   "TICKETS=[redacted]"};
  std::string requests;
  for (auto request : model.requests()) {
    CHECK(request.headers.extract("authorization").mapped() == "Bearer " + user.env["OPENAI_API_KEY"]);
    requests += request.target + Json(request.headers).dump() + request.body;
  }
  audit.search("the requests", requests, seen);
  audit.search("the requests", requests, {"control-remote.git"});
  audit.search("the terminal", shown, {"I found nothing."});
  const Ended record = user(0, {"show", "last", "--json"});
  audit.search("the journal", record.out, seen);
  audit.search("the journal's files", all_bytes_under(user.state / "store"), seen);
  audit.search("the trace", read_file(user.state / "runs" / record.id() / "trace.jsonl"), seen);
  audit.search("the page", user(0, {"show", "last", "--html"}).out, seen);
  audit.search("the diff", user(0, {"diff", "last", "--include-ignored"}).out, {"+canary-control-in-a-file"});

  const Json json = record.json();
  const support::TempDir exported;
  for (const char* snapshot : {"first_snapshot_id", "snapshot_id"}) {
    user(0, {"export", json[snapshot], exported / snapshot});
    audit.search(snapshot, all_bytes_under(exported / snapshot), {"canary-control-in-a-file"});
  }
}

TEST_CASE("the canary audit sees into compressed snapshots") {
  const ModelServer model{script::say("Done.")};
  const User user(model);
  std::string text;
  for (int line = 0; line < 2000; ++line) text += "canary-control-" + std::to_string(line) + "\n";
  write_file(user.project / "long.txt", text);
  user(0, {"run", "--workspace", user.project, "Go."});
  CHECK(all_bytes_under(user.state / "store").find("canary-control-1998\ncanary-control-1999\n") != std::string::npos);
}

}  // namespace program_test
