#include <paddock/sandbox/session.hpp>

#include <random>

#include <paddock/backends/unix_local.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

#include "support/support.hpp"

namespace fs = std::filesystem;

namespace {

struct Lasting {
  [[maybe_unused]] static constexpr bool outlives_stop = true;
  int value = 0;
};

pd::Session session_after(std::string_view script, const pd::ManifestSpec& manifest = {}) {
  auto session = pd::Session::create(pd::UnixLocal{}, manifest);
  REQUIRE(session.exec(script).ok());
  return session;
}

}  // namespace

TEST_CASE("A view starts its paths and commands in its folder") {
  const auto session = session_after("mkdir -p a/b");
  const auto view = session.in("a").in("./b/");
  CHECK(view.cwd() == "a/b");
  view.write("../f", "x");
  CHECK(session.read("a/f") == "x");
  CHECK(view.read(session.root() + "/a/f") == "x");
  CHECK(view.exec("pwd").out.head == session.root() + "/a/b\n");
  CHECK(view.in("../..") == session);
  CHECK_ERROR(view.in("../../.."), pd::PathError, "outside the workspace");
  CHECK_ERROR(session.read(session.root() + "-other/f"), pd::PathError, "outside the workspace");
}

TEST_CASE("Paths resolve as the kernel resolves them, in random trees of links") {
  std::mt19937 random(7);  // NOLINT(cert-msc*): seeded, so that a failure repeats
  const auto random_path = [&] {
    constexpr std::array names{"a", "b", "l", "m", "..", "."};
    std::string path = names.at(random() % names.size());
    for (auto more = random() % 4; more > 0; --more) path.append("/").append(names.at(random() % names.size()));
    return path;
  };
  int inside = 0;
  int outside = 0;
  for (int tree = 0; tree < 20; ++tree) {
    const auto session = pd::Session::create(pd::UnixLocal{});
    const fs::path root = session.root();
    for (const char* folder : {".", "a", "b", "a/a", "a/b"}) {
      fs::create_directories(root / folder);
      fs::create_symlink(random_path(), root / folder / "l");
      fs::create_symlink(root / random_path(), root / folder / "m");
    }
    for (int trial = 0; trial < 100; ++trial) {
      const std::string path = random_path();
      std::error_code unresolvable;
      const auto real = fs::canonical(root / path, unresolvable);
      if (unresolvable) continue;
      CAPTURE(tree, path);
      const bool within = pd::detail::is_within(real.native(), root.native());
      ++(within ? inside : outside);
      if (within) REQUIRE(session.resolve(path) == real.lexically_relative(root));
      if (!within) REQUIRE_THROWS_AS(session.resolve(path), pd::PathError);
    }
  }
  CHECK(std::min(inside, outside) > 100);
}

TEST_CASE("File calls obey the path policy, wherever a link leads") {
  const auto session = session_after(
      "mkdir -p src/vendor keys real && echo v > src/vendor/f && echo k > keys/k && echo p > real/profile && "
      "ln -s src/vendor v && ln -s keys/k k && ln -s real/profile .profile && ln -s ../real keys/back",
      {.policy = {.read_only = {"src/vendor", ".profile"}, .denied = {"keys"}}});
  CHECK(session.read("v/f") == "v\n");
  for (const char* path :
       {"src/vendor/f", "src/vendor/new/f", "v/f", "src/x/../vendor/f", ".profile", "real/profile"}) {
    CHECK_ERROR(session.write(path, ""), pd::PathError, "read-only");
  }
  for (const char* path : {"keys/k", "k", "keys/missing", "keys/back/profile"}) {
    CHECK_ERROR(session.read(path), pd::PathError, "denies 'keys'");
    CHECK_THROWS_AS(session.stat(path), pd::PathError);
  }
  for (const char* path : {"src", "src/vendor/f", ".profile", "real", "."}) {
    CHECK_THROWS_AS(session.remove_all(path), pd::PathError);
    CHECK_THROWS_AS(session.rename(path, "moved"), pd::PathError);
    CHECK_THROWS_AS(session.rename("v", path), pd::PathError);
  }
  CHECK_THROWS_AS(session.make_dir("src/vendor/new"), pd::PathError);
  CHECK_THROWS_AS(session.in("keys").exec("true"), pd::PathError);
  CHECK(session.list().size() == 5);
  session.remove("v");
  session.write("src/vendored", "");
}

TEST_CASE("A file that its owner may not write is not replaced") {
  const auto session = session_after("echo x > f && chmod 444 f");
  CHECK_ERROR(session.write("f", ""), pd::SandboxError, "Permission denied");
}

TEST_CASE("Paths, reads and commands past their limits are refused by name") {
  const auto session = session_after("echo 1234 > l0; for i in $(seq 41); do ln -s l$((i - 1)) l$i; done");
  CHECK(session.read("l40", 5) == "1234\n");
  CHECK_ERROR(session.read("l41"), pd::PathError, "too many symbolic links");
  CHECK_ERROR(session.read("l0", 4), pd::SandboxError, "5 bytes, more than the limit of 4");
  fs::resize_file(*session.host_path() / "l0", pd::limits::file_read_bytes + 1);
  CHECK_ERROR(session.read("l0"), pd::SandboxError, "more than the limit");

  CHECK_ERROR(session.read(""), pd::PathError, "is empty");
  CHECK_ERROR(session.read(std::string_view("l0\0x", 4)), pd::PathError, "NUL");
  CHECK_ERROR(session.read(std::string(256, 'n')), pd::PathError, "longer than 255");
  CHECK_ERROR(session.read(std::string(5000, '/')), pd::PathError, "longer than 4095");

  const std::string longest(pd::limits::command_argument_bytes, '#');
  CHECK(session.exec(longest).ok());
  CHECK_ERROR(session.exec(longest + "#"), pd::SandboxError, "put the text in a file");
  CHECK_ERROR(session.exec(std::string_view("true\0", 5)), pd::SandboxError, "NUL");
  CHECK_ERROR(session.exec(pd::Command{}), pd::SandboxError, "no program");
  CHECK_ERROR(session.exec(pd::Command{.argv = {"true"}, .env = {{"A=B", ""}}}), pd::SandboxError,
              "name of a variable");
  CHECK(session.exec(pd::Command{.argv = {"./l0"}}).exit_code == 126);
  CHECK(session.exec(pd::Command{.argv = {"true"}, .timeout = pd::Duration::max()}).ok());

  auto deaf = session.spawn({.argv = {"sleep", "600"}, .interactive = true});
  CHECK_ERROR(deaf.write(std::string(pd::limits::unread_input_bytes + 1, 'x')), pd::SandboxError, "has not read");
  CHECK_ERROR(session.spawn({.argv = {"sleep", "600"}}).write("x"), pd::SandboxError, "takes no input");
}

TEST_CASE("copy_out keeps modes, times and links, and writes through no link") {
  const auto session = session_after(
      "mkdir -p out/sub out/empty out/secret && echo x > out/sub/run && chmod 750 out/sub/run && chmod 555 out/sub && "
      "ln -s sub/run out/link && mkfifo out/fifo && touch -d @1000000000 out/sub",
      {.policy = {.denied = {"out/secret"}}});
  const support::TempDir host;
  fs::create_directories(host / "elsewhere");
  fs::create_directories(host / "copy");
  fs::create_directory_symlink(host / "elsewhere", host / "copy/sub");

  session.copy_out("out", host / "copy");
  session.copy_out("out", host / "copy");
  CHECK(fs::is_empty(host / "elsewhere"));
  CHECK(support::read_file(host / "copy/sub/run") == "x\n");
  CHECK(fs::status(host / "copy/sub/run").permissions() == fs::perms{0750});
  CHECK(fs::last_write_time(host / "copy/sub") == fs::last_write_time(*session.host_path() / "out/sub"));
  CHECK(fs::read_symlink(host / "copy/link") == "sub/run");
  CHECK(std::distance(fs::directory_iterator(host / "copy"), {}) == 3);
  fs::permissions(host / "copy/sub", fs::perms::owner_all);

  session.copy_out("out/link", host / "new/file");
  CHECK(support::read_file(host / "new/file") == "x\n");
  CHECK_THROWS_AS(session.copy_out("missing", host / "x"), pd::FileNotFoundError);
}

TEST_CASE("Local storage is per sandbox and type, and stop drops it") {
  struct Passing {
    int value = 0;
  };
  const auto session = pd::Session::create(pd::UnixLocal{});
  session.local<Passing>()->value = 1;
  session.local<Lasting>()->value = 2;
  CHECK(session.in("a").local<Passing>()->value == 1);
  CHECK(pd::Session::create(pd::UnixLocal{}).local<Passing>()->value == 0);
  session.stop();
  CHECK(session.local<Passing>()->value == 0);
  CHECK(session.local<Lasting>()->value == 2);
}

TEST_CASE("All views of a sandbox share its workspace, which outlasts stop and is released by close") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  const std::weak_ptr workspace = pd::detail::workspace_of(session);
  session.stop();
  CHECK(pd::detail::workspace_of(session.in("a")) == workspace.lock());
  CHECK(pd::detail::workspace_of(pd::Session::create(pd::UnixLocal{})) != workspace.lock());
  session.close();
  CHECK(workspace.expired());
}

TEST_CASE("Hooks run once, in order, on a sandbox that still works") {
  std::string log;
  const auto note = [&](const char* text) {
    return [&log, text](const pd::Session& closing) { log += text + closing.exec("cat f").out.head; };
  };
  std::optional session = session_after("printf ! > f");
  const fs::path root = session->root();
  session->before_close("first", note("replaced"));
  session->before_close("throws", [](const pd::Session&) { throw pd::UserError("from a hook"); });
  session->before_close("last", note("b"));
  session->before_close("first", note("a"));
  SECTION("on close") {
    CHECK_ERROR(session->close(), pd::UserError, "from a hook");
    CHECK_ERROR(session->read("f"), pd::SandboxUnavailableError, "closed");
  }
  SECTION("with the last handle") {}
  session.reset();
  CHECK(log == "a!b!");
  CHECK_FALSE(fs::exists(root));
}

TEST_CASE("A persisted sandbox lasts until it is released") {
  const support::TempDir folder;
  const pd::UnixLocal backend({.folder = folder.path()});
  std::optional session = pd::Session::create(backend);
  const auto state = session->persist();
  CHECK_THAT(state.to_json().dump(), !support::contains("/"));
  CHECK(pd::Session::attach(backend, state) == *session);
  CHECK_ERROR(pd::Session::attach(backend, state, {.policy = {.denied = {"x"}}}), pd::SandboxBusyError, "policy");
  CHECK_ERROR(pd::Session::attach(backend, {"docker", state.id}), pd::SandboxGoneError, "'docker'");

  session.reset();
  pd::Session::attach(backend, state).close();
  pd::Session::attach(backend, state).release();
  CHECK_ERROR(pd::Session::attach(backend, state), pd::SandboxGoneError, state.id);
  CHECK(fs::is_empty(folder.path()));
}

TEST_CASE("Session state has a stored format with a version") {
  const auto golden =
      pd::Json::parse(support::read_file(PADDOCK_SOURCE_DIR "/tests/sandbox/golden/session_state_v1.json"));
  const auto state = pd::SessionState::from_json(golden);
  CHECK(state == pd::SessionState{"isolated", "5f0c9a3e71d24b68a0c1e7f2", "9b1d"});
  CHECK(state.to_json() == golden);

  const auto with = [&](const char* key, const pd::Json& value) {
    auto json = golden;
    json[key] = value;
    return pd::SessionState::from_json(json);
  };
  CHECK_ERROR(with("version", 2), pd::StoreError, "newer paddock");
  CHECK_ERROR(with("version", "1"), pd::StoreError, "version");
  CHECK_ERROR(with("id", 5), pd::StoreError, "\"id\"");
  CHECK_ERROR(pd::SessionState::from_json(pd::Json::array()), pd::StoreError, "version");
}
