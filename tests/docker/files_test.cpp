#include <sys/resource.h>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/sandbox/workspace.hpp>
#include <paddock/stores/s3_snapshots.hpp>

#include "harness.hpp"
#include "support/s3_server.hpp"

using harness::docker_session;
using harness::fails;
using harness::run;

namespace {

long peak_kilobytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/// A manifest's own entries are not written where its policy denies them.
void plant_secrets(const pd::Session& session, std::initializer_list<const char*> paths) {
  std::vector<pd::NewEntry> entries;
  for (const char* path : paths)
    entries.push_back({.path = path, .size = 6, .content = [](const pd::ByteSink& sink) { sink("secret"); }});
  session.driver().write(entries);
}

pd::ManifestSpec guarded_manifest() {
  return {.entries = {{"vendor/lib/a.h", pd::source::File{"a"}}, {"Makefile", pd::source::File{"all:"}}},
          .policy = {.read_only = {"vendor/lib", "Makefile", "absent"}, .denied = {"config/.env", "keys"}}};
}

}  // namespace

TEST_CASE("The path policy holds for commands in Docker", "[docker]") {
  const support::TempDir host;
  pd::ManifestSpec manifest = guarded_manifest();
  const bool mounted = GENERATE(false, true);
  if (mounted) {
    for (const auto& entry : manifest.entries)
      support::write_file(host / entry.path, std::get<pd::source::File>(entry.source).content);
    manifest.entries = {{".", pd::source::Mount{host.path(), true}}};
  }
  const auto session = pd::open_sandbox(harness::docker(), manifest);
  plant_secrets(session, {"config/.env", "keys/id"});

  CHECK(run(session, "cat vendor/lib/a.h Makefile && : > vendor/new && : > config/new") == "aall:");
  for (const char* script :
       {"echo x > vendor/lib/a.h", ": > vendor/lib/b.h", "mv vendor other", "echo x > Makefile", "rm Makefile",
        "chmod 777 Makefile", "ln Makefile twin", "rmdir absent", "echo x > absent/x", "cat config/.env",
        "chmod 644 config/.env", "mv config other", "ls keys", "cat keys/id"}) {
    CHECK(fails(session, script));
  }
  CHECK(!session.stat("absent"));
  session.close();
  if (mounted) {
    CHECK(!std::filesystem::exists(host / "absent"));
    CHECK(support::read_file(host / "config/.env") == "secret");
  }
}

TEST_CASE("A protected file that the harness replaces stays protected in Docker", "[docker]") {
  const auto session = pd::open_sandbox(harness::docker(), guarded_manifest());
  run(session, "true");
  pd::add_entries(session, {{"Makefile", pd::source::File{"new"}}, {"absent", pd::source::File{"here"}}});
  CHECK(run(session, "cat Makefile absent") == "newhere");
  CHECK(fails(session, "echo x > Makefile"));
  CHECK(fails(session, "echo x > absent"));
}

TEST_CASE("Docker refuses a policy that leads through a link", "[docker]") {
  const auto session = docker_session({.policy = {.read_only = {"link/lib"}}});
  const pd::NewEntry link{.path = "link", .kind = pd::NewEntry::Kind::symlink, .target = "real"};
  session.driver().write({&link, 1});
  CHECK_ERROR(session.exec("true"), pd::SandboxUnavailableError, "through the symbolic link 'link'");
}

TEST_CASE("A link that a command keeps swapping in leads no Docker file call astray", "[docker]") {
  const auto session = pd::open_sandbox(
      harness::docker(), {.entries = {{"real/f", pd::source::File{"open"}}}, .policy = {.denied = {"keys"}}});
  plant_secrets(session, {"keys/f", "keys/g"});
  const auto swapper = session.spawn(
      pd::Command::shell("while :; do mv real d; usleep 3000; mv d real; ln -s keys d; usleep 3000; rm -rf d; done"));
  pd::SessionDriver& driver = session.driver();
  const std::string path = "d/f";
  const pd::NewEntry intruder{.path = "d/new"};
  int read = 0;
  int refused = 0;
  support::wait_until([&] {
    try {
      driver.read({&path, 1}, [&](std::size_t, const pd::FileInfo&, const pd::ByteSource& content) {
        content([](std::string_view bytes) { CHECK(bytes == "open"); });
      });
      ++read;
    } catch (const pd::PathError&) {
      ++refused;
    } catch (const pd::FileNotFoundError&) {  // NOLINT(*-empty-catch): between the two
    }
    bool leaked = false;
    pd::detail::ignoring_errors([&] { leaked = driver.stat("d/g").has_value(); });
    pd::detail::ignoring_errors(
        [&] { driver.walk("d", [&](const pd::FileInfo& info) { return leaked = leaked || info.name() == "g"; }); });
    CHECK(!leaked);
    if (read == 1) pd::detail::ignoring_errors([&] { driver.remove("d/g", false); });
    return read >= 4 && refused >= 4;
  });
  for (int i = 0; i < 8; ++i) pd::detail::ignoring_errors([&] { driver.write({&intruder, 1}); });
  CHECK(driver.stat("keys/g"));
  CHECK(!driver.stat("keys/new"));
}

TEST_CASE("A large file goes into Docker and out in flat memory", "[docker][long][no-sanitizer]") {
  const auto session = docker_session();
  const std::string piece(pd::limits::mib, 'x');
  constexpr std::uint64_t pieces = 200;
  const long before = peak_kilobytes();
  const pd::NewEntry big{.path = "big", .size = pieces * piece.size(), .content = [&](const pd::ByteSink& sink) {
                           for (std::uint64_t i = 0; i < pieces; ++i) sink(piece);
                         }};
  session.driver().write({&big, 1});
  CHECK_ERROR(session.read("big", 1000), pd::SandboxError, "more than the limit");
  std::uint64_t size = 0;
  session.driver().read({&big.path, 1}, [&](std::size_t, const pd::FileInfo&, const pd::ByteSource& content) {
    content([&](std::string_view bytes) { size += bytes.size(); });
  });
  CHECK(size == big.size);
  CHECK(peak_kilobytes() - before < 32L * 1024);
}

TEST_CASE("A source of another size than it said changes nothing in Docker", "[docker]") {
  const auto session = docker_session();
  session.write("old", "old");
  for (const std::uint64_t size : {2U, 9U}) {
    const std::array<pd::NewEntry, 2> entries{
        {{.path = "new"}, {.path = "old", .size = size, .content = [](const pd::ByteSink& sink) { sink("three"); }}}};
    CHECK_ERROR(session.driver().write(entries), pd::SandboxError, "'old': its size changed");
  }
  CHECK(run(session, "ls -A; cat old") == "old\nold");
}

TEST_CASE("Docker moves entries as rename does", "[docker]") {
  const auto session = docker_session();
  run(session, "mkdir a empty full && : > a/x && : > full/y && : > file && ln -s full link");
  CHECK_THROWS_AS(session.rename("a", "full"), pd::SandboxError);
  CHECK_THROWS_AS(session.rename("file", "empty"), pd::SandboxError);
  CHECK_THROWS_AS(session.rename("a", "a/b/c"), pd::SandboxError);
  session.rename("a", "empty");
  session.rename("file", "link");
  CHECK(run(session, "find . -type f | sort") == "./empty/x\n./full/y\n./link\n");
}

TEST_CASE("Docker takes a granted file, and refuses a grant that would open the machine", "[docker]") {
  const support::TempDir host;
  const std::string file = host / "one file";
  support::write_file(file, "old");
  const auto session = docker_session({.grants = {{file, true}}});
  session.write(file, "new");
  CHECK(session.exec(pd::Command{.argv = {"cat", file}}).out.head == "new");
  CHECK(support::read_file(file) == "new");

  auto options = support::docker_engine().options();
  const pd::ManifestSpec around{.grants = {{support::docker_engine().socket().parent_path()}}};
  CHECK_ERROR(pd::Session::create(pd::Docker(options), around), pd::UserError, "cannot keep sandboxes");
  options.folder = host / "elsewhere";
  CHECK_ERROR(pd::Session::create(pd::Docker(options), around), pd::UserError, "the Docker engine's socket");
  CHECK_ERROR(docker_session({.grants = {{host / "absent"}}}), pd::UserError, "cannot grant");
}

TEST_CASE("No source of a Docker mount can be swapped for a link", "[docker]") {
  const support::TempDir host;
  for (const char* file : {"p/out/f", "outside/f"}) support::write_file(host / file, "");
  const pd::Entry inner{"out", pd::source::Mount{host / "p/out", true}};
  CHECK_ERROR(docker_session({.entries = {{"repo", pd::source::Mount{host / "p", true}}, inner}}), pd::UserError,
              "could put a link in its place");

  const auto session = docker_session({.entries = {inner}});
  std::filesystem::rename(host / "p/out", host / "p/old");
  std::filesystem::create_directory_symlink(host / "outside", host / "p/out");
  CHECK_ERROR(session.write("out/x", ""), pd::SandboxUnavailableError, "moved or replaced");
  CHECK_ERROR(session.exec("true"), pd::SandboxUnavailableError, "moved or replaced");
  CHECK(!std::filesystem::exists(host / "outside/x"));
}

TEST_CASE("In a Docker mount, file calls may do no more with another account's files than commands", "[docker]") {
  const support::TempDir host;
  (void)support::docker_engine();
  const auto builder = pd::Session::create(pd::UnixLocal());
  const uid_t user = GENERATE(0U, 2000U);
  run(builder, "cd '" + host.path().native() + "'; mkdir -p mine/theirs shut sticky; echo x | tee secret fixed " +
                   "mine/theirs/f shut/f sticky/f; chown -R 3000:3000 .; chown " + std::to_string(user) +
                   " . mine; chmod 600 secret; chmod 700 shut; chmod 1777 sticky");
  const auto session = docker_session({.entries = {{".", pd::source::Mount{host.path(), true}}}});
  const auto refused = [&](const char* script, const auto& call) {
    CHECK(fails(session, script));
    CHECK_ERROR(call(), pd::SandboxError, "ermission denied");
  };
  refused("cat secret", [&] { return session.read("secret"); });
  refused("cat shut/f", [&] { return session.read("shut/f"); });
  refused("ls shut", [&] { return session.list("shut"); });
  refused("echo y > fixed", [&] { session.write("fixed", "y"); });
  refused("mkdir mine/theirs/a", [&] { session.write("mine/theirs/a/b", "y"); });
  refused("rm -rf mine", [&] { session.remove_all("mine"); });
  refused("rm -f sticky/f", [&] { session.remove("sticky/f"); });
  refused("mv mine/theirs/f g", [&] { session.rename("mine/theirs/f", "g"); });
  session.driver().walk(".", [](const pd::FileInfo& info) {
    CHECK(info.unlistable == (info.path == "shut"));
    return true;
  });

  session.write("sticky/own/f", session.read("mine/theirs/f"));
  session.rename("sticky/own", "mine/own");
  CHECK(session.remove_all("mine/own"));
}

TEST_CASE("A snapshot goes from Isolated to Docker and back through S3, unchanged", "[docker][acceptance]") {
  const support::TempDir folder;
  const pd::Isolated isolated({.folder = folder / "sandboxes"});
  const support::S3Server s3;
  const auto machine = [&] { return pd::s3_snapshots(s3.bucket()); };  // each has only the bucket in common
  const auto origin = pd::open_sandbox(isolated);
  run(origin,
      R"sh(mkdir -p a/b empty shut && head -c 3000000 /dev/urandom > a/b/big && ln a/b/big twin && ln -s a/b link &&
                 echo x > "$(printf 'odd \377\n name')" && echo y > shut/f && chmod 400 shut/f && chmod 500 shut)sh");
  const auto listing = [](const pd::Session& session) {
    std::map<std::string, std::string> entries;
    session.driver().walk(".", [&](const pd::FileInfo& info) {
      const bool is_file = info.kind == pd::FileKind::file;
      entries[info.path] =
          std::to_string(info.mode) + " " + std::to_string(info.mtime_ns) + " " + info.target +
          (is_file ? std::to_string(info.links) + pd::detail::sha256(session.read(info.path)).hex() : "");
      return true;
    });
    return entries;
  };
  const auto there = machine().open(harness::docker(), machine().take(origin).id);
  const auto back = machine().open(isolated, machine().take(there).id);
  CHECK(listing(origin).size() == 9);
  CHECK(listing(there) == listing(origin));
  CHECK(listing(back) == listing(origin));
}
