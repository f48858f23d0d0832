#include <sys/stat.h>

#include <random>

#include <paddock/sandbox/manifest.hpp>
#include <paddock/sandbox/project_references.hpp>
#include <paddock/sandbox/workspace.hpp>

#include "../backends/harness.hpp"

namespace toolchains_test {

namespace fs = std::filesystem;
using harness::fails;
using harness::run;
using support::contains;
using support::write_file;

/// A user's machine: a home folder with a project, and the variables of their shell.
struct Machine {
  Machine() { write_file(project / "notes.txt", "one\n"); }

  /// Only its owner can run it.
  void program(std::string_view path, const std::string& script) const {
    write_file(home / path, "#!/bin/sh\n" + script + "\n");
    fs::permissions(home / path, fs::perms::owner_all);
  }

  void python(const std::string& prefix, const std::string& version) const {
    program(prefix + "/bin/python3", "echo " + version);
    write_file(home / prefix / "lib/python3.12/os.py", "");
  }

  void put_on_path(std::string_view bin) { env["PATH"].insert(0, (home / bin).native() + ":"); }

  [[nodiscard]] pd::ManifestSpec manifest() const {
    return pd::Manifest{pd::toolchains({.environment = env, .hidden = {home / "state"}}), pd::local_dir(".", project)};
  }

  [[nodiscard]] pd::Session open(const pd::Network& network = {}) const {
    return pd::Session::create(pd::Isolated({.network = network}), manifest());
  }

  /// The files of either home folder in which commands find the word `hunter2`.
  [[nodiscard]] std::string leaks() const {
    return run(open(), "env | grep hunter2; grep -Rls hunter2 '" + home.native() + "' ~; true");
  }

  support::TempDir folder;
  fs::path home = fs::canonical(folder.path()) / "ada б";
  fs::path project = home / "code/app";
  std::map<std::string, std::string> env{{"HOME", home}, {"PATH", "/usr/bin:/bin"}};
};

static_assert(decltype(pd::Manifest{pd::toolchains()})::needs == pd::Feature::mounts);

TEST_CASE("Toolchains are on the PATH in the user's order, without credentials", "[any-user]") {
  Machine machine;
  for (const char* tool : {".pyenv/shims", ".cargo/bin", ".nvm/versions/node/v22/bin",
                           ".local/share/fnm/node-versions/v20/installation/bin", ".volta/bin", ".asdf/shims",
                           ".local/share/mise/installs/node/22/bin", ".sdkman/candidates/maven/3/bin", "miniforge3/bin",
                           "sdk/go/bin", "go/bin"}) {
    machine.program(std::string(tool) + "/tool", std::string("echo ") + tool);
    machine.put_on_path(tool);
    for (const char* marker :
         {".pyenv/versions/3.12/x", ".rustup/toolchains/stable/x", ".volta/tools/image/x", ".asdf/installs/x",
          "miniforge3/conda-meta/x", "sdk/go/bin/go", "sdk/go/pkg/tool/x", "go/pkg/mod/cache/x"}) {
      write_file(machine.home / marker, "");
    }
    CHECK(run(machine.open(), "tool") == tool + std::string("\n"));
  }
  for (const char* secret : {".ssh/id",
                             ".npmrc",
                             ".condarc",
                             ".cargo/credentials.toml",
                             ".cargo/config.toml",
                             ".m2/settings.xml",
                             ".gradle/gradle.properties",
                             ".pyenv/.git/config",
                             ".pyenv/plugins/x/.git/config",
                             ".pyenv/versions/3.12/pip.conf",
                             ".pyenv/versions/conda/envs/a/conda-meta/a.json",
                             ".nvm/.git/config",
                             ".nvm/versions/node/v22/etc/npmrc",
                             ".asdf/plugins/x/.git/config",
                             ".sdkman/candidates/maven/3/conf/settings.xml",
                             "miniforge3/.condarc",
                             "miniforge3/conda-meta/history",
                             "miniforge3/etc/conda/activate.d/keys.sh",
                             "go/pkg/mod/cache/vcs/1/config",
                             "go/src/private/file",
                             ".npm/_logs/log",
                             ".local/bin/deploy",
                             ".local/share/uv/credentials/x"}) {
    write_file(machine.home / secret, "hunter2\n");
  }
  write_file(machine.home / ".config/mise/config.toml",
             "\xEF\xBB\xBF[tools]\r\nnode = \"22\" # hunter2\r\nx = { token = 'hunter2' }\r\n[env]\r\nA = 'hunter2'");
  write_file(machine.home / ".gitconfig", "[user]\nname = Ada\n[http]\nextraHeader = hunter2\n");
  machine.put_on_path(".local/bin");
  machine.env.insert({{"NPM_TOKEN", "hunter2"}, {"LC_PASSWORD", "hunter2"}});
  CHECK(machine.leaks().empty());

  const pd::Session session = machine.open();
  CHECK(run(session, "cat ~/.config/mise/config.toml") == "[tools]\nnode = \"22\"\n");
  CHECK(fails(session, "touch \"$CARGO_HOME/bin/new\""));
  CHECK(fails(session, "touch \"$PYENV_ROOT/versions/new\""));
  CHECK_THAT(machine.manifest().describe(), contains("read-only: pyenv, rustup, cargo, nvm,") && !contains("ada"));
}

TEST_CASE("A tool reads its cache and adds to it, and the host's stays as it was", "[any-user]") {
  Machine machine;
  write_file(machine.home / ".cargo/registry/cache/a.crate", "crate\n");
  write_file(machine.home / ".npm/_cacache/index", "index\n");
  fs::permissions(machine.home / ".npm/_cacache/index", fs::perms::owner_read | fs::perms::owner_write);
  const pd::Session session = machine.open();
  CHECK(run(session, R"(cat "$CARGO_HOME/registry/cache/a.crate" ~/.npm/_cacache/index; echo $CARGO_NET_OFFLINE)") ==
        "crate\nindex\ntrue\n");
  run(session, R"(mkdir "$CARGO_HOME/git" ~/.npm/_logs)");

  const pd::Session online = machine.open(pd::Network::allow({"pkg.test"}));
  run(online, "echo new >> ~/.npm/_cacache/index; test -z \"$CARGO_NET_OFFLINE\"");
  online.stop();
  CHECK_THAT(run(online, "cat ~/.npm/_cacache/index"), contains("new\n"));
  CHECK(support::read_file(machine.home / ".npm/_cacache/index") == "index\n");
  CHECK_FALSE(fs::exists(machine.home / ".cargo/git"));
}

TEST_CASE("A project's files only select among the user's environments", "[any-user]") {
  Machine machine;
  machine.python("miniconda3/envs/app", "chosen");
  machine.python("miniconda3/envs/other", "hunter2");
  machine.python("private", "hunter2");
  for (const char* name : {"app", "other"})
    fs::create_directory(machine.home / "miniconda3/envs" / name / "conda-meta");
  write_file(machine.home / ".ssh/bin/id", "hunter2\n");
  const auto made_from = [&](const std::string& home) {
    write_file(machine.project / ".venv/pyvenv.cfg", "\xEF\xBB\xBFHome = " + (machine.home / home).native() + "\r\n");
  };

  SECTION("by pyvenv.cfg") {
    made_from("miniconda3/envs/app/bin");
    CHECK(run(machine.open(), "'" + machine.home.native() + "/miniconda3/envs/app/bin/python3'") == "chosen\n");
    CHECK(machine.manifest().toolchains.warnings.empty());
    for (const char* hostile : {".ssh/bin", ".ssh", "miniconda3/envs/app/../../../.ssh/bin", "private/bin"}) {
      made_from(hostile);
      CHECK(machine.leaks().empty());
    }
    CHECK_THAT(machine.manifest().toolchains.warnings.at(0), contains("/private', which commands do not see"));
  }
  SECTION("by a link, even one that the user's variables lead through") {
    machine.env["VIRTUAL_ENV"] = machine.project / ".venv";
    machine.put_on_path("code/app/.venv/bin");
    fs::create_directory_symlink(machine.home / "miniconda3/envs/app", machine.project / ".venv");
    CHECK(run(machine.open(), "'" + machine.home.native() + "/miniconda3/envs/app/bin/python3'") == "chosen\n");
    fs::remove(machine.project / ".venv");
    fs::create_directory_symlink(machine.home / "private", machine.project / ".venv");
    CHECK(machine.leaks().empty());
  }
  SECTION("never by a pipe or by any bytes") {
    fs::create_directories(machine.project / "venv");
    REQUIRE(::mkfifo((machine.project / "venv/pyvenv.cfg").c_str(), 0600) == 0);
    const std::array<std::string, 10> pieces{"home", " = ", machine.home, "/.ssh", "/private",
                                             "/bin", "/..", "\n",         "=",     {'\0'}};
    const std::size_t without_any = machine.manifest().toolchains.paths.size();
    std::mt19937 random(15);  // NOLINT(cert-msc32-c,cert-msc51-cpp): failures must repeat
    for (int round = 0; round < 50; ++round) {
      std::string text = round % 2 == 0 ? "home = " + machine.home.native() : "";
      for (auto count = random() % 6; count > 0; --count) text += pieces.at(random() % pieces.size());
      write_file(machine.project / ".venv/pyvenv.cfg", text);
      CHECK(machine.manifest().toolchains.paths.size() == without_any);
    }
  }
}

TEST_CASE("A virtual environment is activated without what the user added to its scripts") {
  Machine machine;
  const fs::path environment = machine.home / ".virtualenvs/it's";
  machine.program(".virtualenvs/it's/bin/tool", "echo ran");
  write_file(environment / "pyvenv.cfg", "home = /usr/bin\n");
  for (const char* script : {"activate", "activate.fish", "predeactivate"}) {
    write_file(environment / "bin" / script, "export KEY=hunter2\n");
  }
  machine.env["VIRTUAL_ENV"] = environment;
  CHECK(machine.leaks().empty());
  CHECK(run(machine.open(), ". \"$VIRTUAL_ENV/bin/activate\" && tool") == "ran\n");

  machine.env.erase("VIRTUAL_ENV");
  write_file(machine.project / ".venv/pyvenv.cfg", "home = " + (environment / "bin").native());
  CHECK(machine.manifest().toolchains.names.empty());
}

TEST_CASE("A project that the user reaches through a link has that name too") {
  Machine machine;
  fs::create_directory_symlink("code", machine.home / "work");
  const fs::path typed = machine.home / "work/app";
  machine.env["PWD"] = typed;
  write_file(machine.project / "build/CMakeCache.txt", "CMAKE_HOME_DIRECTORY:INTERNAL=" + typed.native() + "\n");
  CHECK(pd::project_references(machine.project).size() == 1);
  const auto session = pd::open_sandbox(pd::Isolated(), machine.manifest());
  run(session, "echo two >> '" + typed.native() + "/notes.txt'");
  CHECK(session.read("notes.txt") == "one\ntwo\n");
  CHECK(support::read_file(machine.project / "notes.txt") == "one\n");
}

TEST_CASE("No toolchain shows the home folder, the project or a hidden folder") {
  Machine machine;
  for (const char* root : {".", "code/app/tools", "state", ".local"}) {
    machine.program(std::string(root) + "/bin/node", "hunter2");
    write_file(machine.home / root / "include/node/node.h", "");
    machine.put_on_path(std::string(root) + "/bin");
    machine.env["CARGO_HOME"] = machine.home / root;
    CHECK(machine.leaks().empty());
    for (const auto& shown : machine.manifest().toolchains.paths) CHECK_THAT(shown.path, !contains("code/app"));
  }
}

TEST_CASE("A copy can have its host path, unless the sandbox needs that") {
  for (const char* project : {"/tmp/app", "/usr/src/app", "/home/agent/app", "/workspace"}) {
    CHECK(pd::Isolated::has_room_for(project));
  }
  for (const char* project : {"/usr/lib/app", "/home/agent", "/workspace/app"}) {
    CHECK_FALSE(pd::Isolated::has_room_for(project));
  }
}

TEST_CASE("Links to toolchains work, and so do version files above the project", "[any-user]") {
  Machine machine;
  machine.python("disk/uv/python/cpython-3.12", "3.12");
  machine.program(".local/bin/uv", "echo uv");
  fs::create_directory_symlink(machine.home / "disk", machine.home / ".local/share");
  fs::create_symlink("../share/uv/python/cpython-3.12/bin/python3", machine.home / ".local/bin/python3.12");
  machine.put_on_path(".local/bin");
  write_file(machine.home / "code/.python-version", "3.12\n");
  const pd::Session session = machine.open();
  CHECK(run(session, R"(uv; python3.12; "$UV_PYTHON_INSTALL_DIR"/*/bin/python3)") == "uv\n3.12\n3.12\n");
  CHECK(run(session, "cat '" + machine.home.native() + "/code/.python-version'") == "3.12\n");
}

TEST_CASE("Commands get the user's harmless settings, unless the manifest has its own", "[any-user]") {
  support::require_program("git");
  Machine machine;
  machine.env.insert({{"TZ", "JST-9"}, {"LANG", "POSIX"}, {"PYENV_VERSION", "3.12.1"}});
  write_file(machine.home / ".gitconfig", "[include]\npath = identity\n");
  write_file(machine.home / "identity", "[user]\r\nname = \"Ада \\\\ \\\"L\\\" K\"\r\nemail = ada@example.org");
  pd::ManifestSpec manifest = machine.manifest();
  manifest.environment["LANG"] = "C";
  const pd::Session session = pd::Session::create(pd::Isolated(), manifest);
  CHECK(run(session, "date +%z; echo $LANG $PYENV_VERSION") == "+0900\nC 3.12.1\n");
  CHECK(run(session, "git init -q && git commit -q --allow-empty -m x && git log --format='%an %ae'") ==
        "Ада \\ \"L\" K ada@example.org\n");
  CHECK(run(session, "git config --global user.name B && git config user.name") == "B\n");
}

TEST_CASE("A sandbox opens again after a toolchain has gone, or a command has put a link in its way", "[any-user]") {
  Machine machine;
  machine.program(".cargo/bin/cargo", "");
  write_file(machine.home / ".npm/_cacache/index", "");
  const pd::Session session = machine.open();
  const std::string hash = machine.manifest().hash();
  run(session, "mv ~/.npm ~/old && ln -s /workspace ~/.npm");
  fs::remove_all(machine.home / ".cargo");
  CHECK(machine.manifest().hash() == hash);
  CHECK(pd::Manifest{pd::local_dir(".", machine.project)}.spec().hash() != hash);
  session.stop();
  CHECK(run(session, "ls -A /workspace; ls -A \"$CARGO_HOME/bin\" 2>/dev/null; true").empty());
}

}  // namespace toolchains_test
