#include <paddock/paddock.hpp>
#include <paddock/stores/local_snapshots.hpp>

#include "workspace/project.hpp"

namespace workspace_test {
namespace {

using Withheld = std::vector<std::string>;

/// Prints every file of the workspace, and every object of each repository in it.
const std::string dump_everything = R"sh(find . -type f -exec cat {} + | tr -d '\0'
  find . -name .git | while read -r g; do git --git-dir="$g" --no-replace-objects cat-file --batch-all-objects --batch; done | tr -d '\0')sh";

pd::ManifestSpec copied_or_mounted(const fs::path& folder, bool is_mounted) {
  return is_mounted ? mounting(folder) : pd::Manifest{pd::local_dir(".", folder)}.spec();
}

/// A backend with mounts that knows nothing of credential files.
struct PlainMounts {
  static constexpr std::string_view name = "plain-mounts";
  static constexpr pd::Feature features = pd::Feature::mounts;

  [[nodiscard]] std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec&, const std::stop_token& stop) const {
    return pd::UnixLocal().create({}, stop);
  }
};

}  // namespace

TEST_CASE("well-known credential files are withheld, and examples and public files are not") {
  const std::string private_key = "-----BEGIN RSA PRIVATE KEY-----\ns3cret\n";
  const std::string certificate = "-----BEGIN CERTIFICATE-----\nx\n";
  std::map<std::string, std::string> withheld{{"both.pem", certificate + private_key},
                                              {"example.com.key", private_key},
                                              {"deploy_key", private_key},
                                              {".ssh/work", private_key},
                                              {"a/.npmrc", "\xEF\xBB\xBFregistry=x\r\n//host/:_authToken=s3cret"},
                                              {"b/.npmrc", "registry=https://me:s3cret@host/\n"},
                                              {"c/.npmrc", std::string("\xFF\xFE_\0a\0u\0t\0h\0=\0", 14) + "s3cret"},
                                              {".yarnrc.yml", "npmAuthToken: \"s3cret\"\n"}};
  for (const char* name : {".env",
                           "a/.ENV",
                           ".env.local",
                           ".env.production",
                           ".env~",
                           "prod.env",
                           ".envrc",
                           ".dev.vars",
                           ".netrc",
                           "id_rsa",
                           ".ssh/id_ed25519",
                           "config/master.key",
                           "store.P12",
                           ".pgpass",
                           ".pypirc",
                           ".git-credentials",
                           ".aws/credentials",
                           ".kube/config",
                           ".docker/config.json",
                           "credentials.json",
                           "serviceAccountKey.json",
                           "odd \n[name]/.env"}) {
    withheld[name] = "s3cret";
  }
  std::map<std::string, std::string> open{{"ca.pem", certificate},
                                          {"talk.key", "PK\x03\x04 slides"},
                                          {".npmrc", "registry=https://host/@scope\n//host/:_authToken=${TOKEN}\n"},
                                          {".env.empty", ""}};
  for (const char* name : {".env.example", ".env.local.Sample", ".env.template", ".env.dist", "example.env",
                           "id_rsa.pub", ".ssh/known_hosts", "venv/.env/bin/python", "node_modules/x/.env",
                           "config.json", "credentials", "src/environment.py", "cache_key"}) {
    open[name] = "plain";
  }
  const Host host;
  for (const auto* files : {&withheld, &open}) {
    for (const auto& [name, text] : *files) write_file(host.top / "p" / name, text);
  }
  const pd::AnySandboxClient backend =
      GENERATE(pd::AnySandboxClient(pd::UnixLocal{}), pd::AnySandboxClient(support::Remote{}));
  const auto session = pd::open_sandbox(backend, pd::Manifest{pd::local_dir(".", host.top / "p")}.spec());
  CHECK(pd::withheld_files(session).size() == withheld.size());
  for (const auto& file : withheld) CHECK((file.first + ": " + session.read(file.first)) == file.first + ": ");
  for (const auto& file : open)
    CHECK((file.first + ": " + session.read(file.first)) == file.first + ": " + file.second);
  CHECK_THAT(warnings_of(session), contains("'.env'") && contains("--reveal"));
  CHECK(pd::diff(session, {.include_ignored = true}).empty());
}

TEST_CASE("in a project of any shape, an untracked credential file reaches no sandbox, snapshot, commit or diff") {
  const auto& [shape, script] = GENERATE(from_range(shapes));
  const bool is_mounted = GENERATE(false, true);
  CAPTURE(shape, is_mounted);
  const Host host;
  host(script);
  host(R"sh(cd -P p; echo A=tracked > .env.test; echo '!.env' > .gitignore; git add .; git commit -qm more
    echo A=s3cret-old > .env; git add .env; git commit -qm oops; git rm -q --cached .env; git commit -qm mended
    echo A=s3cret-staged > .env; git add .env; git reset -q; echo A=s3cret > .env
    git init -q in; cd in; echo A=inner > .env.test; git add .; git commit -qm inner; echo A=s3cret > .env.local)sh");
  const auto manifest = copied_or_mounted(host.top / "p", is_mounted);
  const auto snapshots = pd::local_snapshots(host.top / "store");
  auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  const std::string first = snapshots.take(session).id;
  CHECK(pd::withheld_files(session) == Withheld{".env", "in/.env.local"});
  CHECK_THAT(shell(session, dump_everything), contains("A=tracked") && contains("A=inner") && !contains("s3cret"));
  CHECK_THAT(shell(session, "git log -p"), contains("oops") && contains("+A=tracked"));
  CHECK(shell(session,
              ". ./.env; echo fixed > a.txt; git add -A -- . :!in; git commit -qm fix; git show --name-only --format=;"
              "git -C in status -s") == "a.txt\n");
  const std::string last = snapshots.take(session).id;
  CHECK(summary(pd::changes(session, {.include_ignored = true})) == "M a.txt");
  session.close();

  session = snapshots.open(pd::Isolated{}, last, manifest, {.baseline = first});
  CHECK(pd::withheld_files(session) == Withheld{".env", "in/.env.local"});
  CHECK(shell(session, "cat .env in/.env.local").empty());
  snapshots.export_to(last, host.top / "out");
  CHECK_THAT(host("cd out; " + dump_everything), contains("A=tracked") && !contains("s3cret"));
  const auto report = snapshots.apply(first, last, manifest, {.include_ignored = true});
  CHECK(host("cd -P p; git show --format= --name-only --relative " + report.branches.at(0).name + "; cat .env a.txt") ==
        "a.txt\nA=s3cret\nfixed\n");
}

TEST_CASE("a repository that the agent makes gets no stand-in, and cannot pass a file off as tracked") {
  const Host host;
  host("mkdir -p p/app; echo A=s3cret | tee p/.env p/app/.env.local; echo 1 > p/app/a");
  const auto manifest = copied_or_mounted(host.top / "p", GENERATE(false, true));
  const auto snapshots = pd::local_snapshots(host.top / "store");
  auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  if (GENERATE(false, true)) session = snapshots.open(pd::Isolated{}, snapshots.take(session).id, manifest);
  CHECK(shell(session, "git init -q; git add -A; git ls-files; cd app; git init -q; git add -A; git ls-files") ==
        "app/a\na\n");
  shell(session, "git add -f .env; git commit -qm forced");
  session.close();
  CHECK(pd::withheld_files(pd::open_sandbox(pd::Isolated{}, manifest)) == Withheld{".env", "app/.env.local"});
}

TEST_CASE("an index that the agent wrote under a mount passes no file of the user's off as tracked") {
  const Host host;
  host("mkdir -p p/app; echo A=s3cret > p/app/.env");
  const auto manifest = mounting(host.top / "p");
  auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  CHECK(shell(session, R"sh(cd app; git init -q; echo A=mine > .env.test; git add .env.test
    for name in .env .env.late; do git update-index --add --cacheinfo "100644,$(git rev-parse :.env.test),$name"; done
    git ls-files)sh") == ".env\n.env.late\n.env.test\n");
  host("echo A=s3cret > p/app/.env.late");
  CHECK(shell(session, "cat app/.env*") == "A=mine\n");
  session.close();
  for (const bool is_mounted : {true, false}) {
    session = pd::open_sandbox(pd::Isolated{}, copied_or_mounted(host.top / "p", is_mounted));
    CHECK(pd::withheld_files(session) == Withheld{"app/.env", "app/.env.late"});
    CHECK(shell(session, "cat app/.env*") == "A=mine\n");
    session.close();
  }
}

TEST_CASE("git works in a repository that lacks the content of a withheld file") {
  const Host host;
  host(shapes.at("repository"));
  const bool was_committed = GENERATE(false, true);
  host("cd p; echo A=s3cret > .env; git add .env");
  if (was_committed) host("cd p; git commit -qm oops");
  host("cd p; git rm -q --cached .env; git commit -q --allow-empty -m mended");
  const auto session = copy_of(host.top / "p");
  CHECK(shell(session, R"sh(git config gc.auto; git status -s; git log -p > /dev/null
    echo 1 > a.txt; git commit -qam one; echo 2 > a.txt; git stash -qu; git gc -q --auto; git stash pop -q
    git clone -q . clone; cat a.txt clone/a.txt; rm -rf clone)sh") == "0\n2\n1\n");
  // Repacking needs every object that a commit names. Where it fails, it must lose nothing.
  CHECK_THAT(shell(session, was_committed ? "git gc -q || true; git log -p" : "git gc -q; git log -p"),
             contains("one") && contains("+20") && !contains("s3cret"));
  CHECK(pd::apply(session).branches.size() == 1);
}

TEST_CASE("a commit that was forced to hold a stand-in does not arrive, and the files do") {
  const Host host;
  host(shapes.at("repository"));
  host("echo A=s3cret > p/.env");
  const auto session = copy_of(host.top / "p");
  shell(session,
        "git switch -qc clean; touch empty; git add -f .; git commit -qm clean;"
        "git switch -qc forced; git add -f .; git commit -qnm forced");
  const auto report = pd::apply(session);
  REQUIRE(report.branches.size() == 1);
  CHECK(report.branches[0].name.ends_with("/clean"));
  CHECK_THAT(reasons(report.left_out), contains("'forced'") && contains("would replace your credential file"));
  CHECK(host("cd p; cat .env empty") == "A=s3cret\n");
}

TEST_CASE("the model is told, once, of a credential file that the user adds to a mount during the run") {
  const Host host;
  host("mkdir p; echo A=s3cret > p/.env");
  const auto wait = pd::tool<"wait">("Waits for the user", [&] {
    write_file(host.top / "p/.env.late", "A=s3cret");
    return std::string("done");
  });
  const auto cat = pd::script::call("exec_command", R"({"cmd": "cat .env*", "yield_time_ms": 120000})");
  const pd::ScriptedModel model{pd::script::call("wait", "{}"), cat, cat, pd::script::say("Done.")};
  const auto result = pd::Runner<pd::Isolated>(model, mounting(host.top / "p"))
                          .run(pd::sandbox_agent<"agent">({}, pd::Shell{}, wait), "Go.");
  const auto outputs = model.requests().back().tool_results();
  CHECK_THAT(outputs.at(1), contains("withheld: '.env.late'.") && !contains("s3cret"));
  CHECK_THAT(outputs.at(2), !contains("withheld"));
  CHECK_THAT(result.warnings().at(1), contains("'.env.late' is withheld"));
}

TEST_CASE("under a mounted root, no snapshot holds what a denied link leads to") {
  const Host host;
  host("mkdir p; cd p; echo s3cret > target; ln -s target link; echo plain > other");
  pd::ManifestSpec manifest = mounting(host.top / "p");
  manifest.policy.denied = {"link"};
  const auto snapshots = pd::local_snapshots(host.top / "store");
  snapshots.export_to(snapshots.take(pd::open_sandbox(pd::Isolated{}, manifest)).id, host.top / "out");
  CHECK(host("cat out/*") == "plain\n");
}

TEST_CASE("a stash gives no credential file away, and keeps the rest") {
  const Host host;
  host(shapes.at("repository"));
  host(R"sh(cd p; echo A=tracked > .env.test; echo A=example > .env.example; git add .; git commit -qm more
    echo A=s3cret > .env; echo //h/:_authToken=s3cret > .npmrc; cp .env.example .env.copy; echo draft > new; echo A=edited > .env.test)sh");
  const std::string how =
      GENERATE("git stash -qu", "echo .env > .git/info/exclude; git stash -qa; git gc -q",
               "git add .; git stash -q; git stash apply -q; git reset -q; git clean -qf; git checkout -q .");
  CAPTURE(how);
  host("cd p; " + how + "; echo later > a.txt; git stash -q; test ! -e .env");
  const auto session = pd::open_sandbox(pd::Isolated{}, copied_or_mounted(host.top / "p", GENERATE(false, true)));
  CHECK_THAT(shell(session, dump_everything), contains("draft") && !contains("s3cret"));
  CHECK(shell(session, "git show HEAD:.env.example; git stash pop -q 1; cat new .env.test .env") ==
        "A=example\ndraft\nA=edited\n");
}

TEST_CASE("when git fails, the store is left out and every credential file is withheld") {
  const Host host;
  host(shapes.at("repository"));
  host("cd p; echo A=s3cret > .env; git stash -qu");
  if (GENERATE(true, false)) host("cd p; git stash pop -q");
  const std::string failing = GENERATE("rev-list", "pack-objects", "config");
  CAPTURE(failing);
  const std::string git = host("command -v git | tr -d '\\n'");
  write_file(host.top / "bin/git", "#!/bin/sh\n[ \"$3\" != " + failing + " ] || exit 1\nexec " + git + " \"$@\"\n");
  host("chmod +x bin/git");
  const support::ScopedVariable path("PATH", (host.top / "bin").native() + ":" + std::getenv("PATH"));
  const auto session = copy_of(host.top / "p");
  CHECK(session.stat("a.txt"));
  CHECK_FALSE(session.stat(".git"));
  CHECK_THAT(warnings_of(session), contains("may hold a copy of a credential file"));
}

TEST_CASE("git is asked nothing more without a credential file, and never for the list of tracked files") {
  const Host host;
  host(shapes.at("repository"));
  const std::string git = host("command -v git | tr -d '\\n'");
  write_file(host.top / "bin/git",
             "#!/bin/sh\necho \"$3\" >> '" + (host.top / "log").native() + "'\nexec " + git + " \"$@\"\n");
  host("chmod +x bin/git");
  const auto calls = [&] {
    const support::ScopedVariable path("PATH", (host.top / "bin").native() + ":" + std::getenv("PATH"));
    write_file(host.top / "log", "");
    copy_of(host.top / "p").close();
    return read_file(host.top / "log");
  };
  const std::string plain = calls();
  CHECK_THAT(plain, !contains("rev-list") && !contains("pack-objects"));
  host("cd p; echo A=1 > .env.test; git add .; git commit -qm more");
  CHECK(calls() == plain);
  host("cd p; echo A=s3cret > .env");
  CHECK_THAT(calls(), contains("pack-objects") && !contains("ls-files"));
}

TEST_CASE("what git tracks is found in an index of any form") {
  const Host host;
  const std::string form = GENERATE("git init -q p; cd p", "git init -q --object-format=sha256 p; cd p",
                                    "git init -q p; cd p; git config index.version 4",
                                    "git init -q p; cd p; git config core.splitIndex true");
  CAPTURE(form);
  host(form +
       "; echo A=tracked > .env.test; echo A=s3cret > .env; seq 30 | xargs touch; git add .; git commit -qm first;"
       "git rm -q --cached .env; echo A=s3cret2 > .env.local; git add -N .env.local");
  const auto session = copy_of(host.top / "p");
  CHECK(pd::withheld_files(session) == Withheld{".env", ".env.local"});
  CHECK_THAT(shell(session, dump_everything), contains("A=tracked") && !contains("s3cret"));
}

TEST_CASE("links give no credential file away from a copy, nor does excluding it") {
  const Host host;
  host(shapes.at("repository"));
  host(R"sh(echo A=s3cret > outside; cd p; mkdir conf; echo A=s3cret | tee .env conf/prod; echo A=example > .env.example
    ln .env twin; ln -s .env pointer; ln -s conf/prod .env.prod; ln -s "$PWD/../outside" .env.far
    ln -s .env.example .env.demo; git add .env; git reset -q)sh");
  const auto session = copy_of(host.top / "p", {.exclude = {GENERATE("/nothing", "/.env")}});
  CHECK(shell(session, "cat twin conf/prod .env.prod .env.far .env.demo") == "A=example\n");
  CHECK_THAT(shell(session, dump_everything), !contains("s3cret"));
  CHECK(shell(session, "git status -s") == "?? .env.demo\n?? .env.example\n?? pointer\n");
}

TEST_CASE("apply and undo leave a withheld file alone, whatever the agent does to its stand-in") {
  const Host host;
  host(std::string("mkdir -p p/conf; cd p; echo A=s3cret > conf/.env; echo 1 > conf/a;") +
       GENERATE(":", "git init -q; git add conf/a; git commit -qm first"));
  const std::string action =
      GENERATE("echo A=mine > conf/.env", "rm conf/.env", "rm -r conf", "rm -r conf; echo x > conf",
               "rm -r conf; ln -s /tmp conf", "mv conf moved", "rm conf/.env; mkdir -p conf/.env/x");
  CAPTURE(action);
  const auto session = copy_of(host.top / "p");
  shell(session, action + "; echo new > new");
  CHECK_THAT(pd::diff(session, {.include_ignored = true}), contains("+new") && !contains(".env"));
  if (session.stat(".git"))
    CHECK_THAT(shell(session, "git add -A; git commit -qm all; git ls-files"), !contains(".env"));
  const auto report = pd::apply(session, {.include_ignored = true, .skip_conflicts = true});
  if (action.starts_with("echo"))
    CHECK_THAT(reasons(report.left_out), contains("conf/.env: on the host it is a credential"));
  CHECK(host("cd p; cat new; find . -name .env -exec cat {} +; find . -name .env") == "new\nA=s3cret\n./conf/.env\n");
  pd::undo(session);
  CHECK(host("cd p; cat conf/.env conf/a; ls") == "A=s3cret\n1\nconf\n");
}

TEST_CASE("a credential file that the agent makes is its own, until the user puts theirs there") {
  const Host host;
  host(shapes.at("repository"));
  const auto session = copy_of(host.top / "p");
  shell(session, "echo A=mine | tee .env .env.late .env.kept");
  host("echo A=s3cret > p/.env.late");
  CHECK_THAT(pd::diff(session), contains("+A=mine"));
  CHECK_THAT(reasons(pd::apply(session, {.mark_conflicts = true}).left_out),
             contains(".env.late: on the host it is a credential"));
  shell(session, "echo B=mine | tee -a .env .env.kept");
  pd::apply(session);
  CHECK(host("cat p/.env p/.env.late") == "A=mine\nB=mine\nA=s3cret\n");

  host("echo C=s3cret >> p/.env.kept");
  pd::undo(session);
  pd::undo(session);
  CHECK(host("cd p; cat .env*") == "A=mine\nB=mine\nC=s3cret\nA=s3cret\n");
}

TEST_CASE("under a mount, the agent's own credential file is in its snapshots, and undo leaves the user's") {
  const Host host;
  host("mkdir p; echo A=s3cret > p/.env");
  const auto manifest = mounting(host.top / "p");
  const auto snapshots = pd::local_snapshots(host.top / "store");
  auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  const std::string first = snapshots.take(session).id;
  shell(session, "mkdir made; echo A=mine > made/.env");
  host("echo A=s3cret > p/made/.env.local");
  const std::string last = snapshots.take(session).id;
  session.close();
  CHECK_THAT(snapshots.diff(first, last), contains("+A=mine") && !contains("s3cret"));

  session = snapshots.open(pd::Isolated{}, last, manifest);
  CHECK(shell(session, "cat .env made/.env made/.env.local") == "A=mine\n");
  session.close();
  if (GENERATE(true, false)) {
    snapshots.undo(first, last, manifest);
  } else {
    snapshots.open(pd::Isolated{}, first, manifest, {.roll_back_mount = true}).close();
    fs::remove(host.top / "p/made/.env");  // that snapshot does not know it for the agent's
  }
  CHECK(host("cd p; find . -type f | sort") == "./.env\n./made/.env.local\n");
}

TEST_CASE("revealing a credential file, or naming it in the manifest, lets it in") {
  const Host host;
  host(shapes.at("repository"));
  host("cd p; mkdir all; echo A=1 | tee .env .env.named .env.other all/.env; echo A=s3cret > .env.kept");
  const fs::path project = host.top / "p";
  const pd::Manifest manifest{pd::local_dir("r", project), pd::reveal("r/.env"), pd::reveal("./r/all/"),
                              pd::local_file("r/.env.named", project / ".env.named"),
                              pd::local_file(".env", project / ".env.other")};
  const auto session = pd::open_sandbox(pd::UnixLocal{}, manifest);
  CHECK(pd::withheld_files(session) == Withheld{"r/.env.kept", "r/.env.other"});
  CHECK(shell(session, "cat r/.env r/all/.env r/.env.named .env r/.env.kept") == "A=1\nA=1\nA=1\nA=1\n");
  shell(session, "sed -i s/1/2/ r/.env r/.env.named .env");
  pd::apply(session);
  CHECK(host("cd p; cat .env .env.named .env.other") == "A=2\nA=2\nA=2\n");
  CHECK(pd::Manifest{pd::reveal("a")}.spec().hash() != pd::ManifestSpec{}.hash());
  CHECK_ERROR(pd::ManifestSpec{.revealed = {"../a"}}.checked(), pd::PathError, "'..'");
}

TEST_CASE("a backend that cannot cover a credential file in a mount is refused") {
  const Host host;
  host("mkdir p; echo A=s3cret > p/.env");
  pd::ManifestSpec manifest = mounting(host.top / "p");
  CHECK_ERROR(pd::Session::create(PlainMounts{}, manifest), pd::SandboxUnavailableError, "credential file '.env'");
  manifest.revealed = {".env"};
  CHECK_NOTHROW(pd::Session::create(PlainMounts{}, manifest));
}

}  // namespace workspace_test
