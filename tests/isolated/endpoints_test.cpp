#include <paddock/backends/limits.hpp>
#include <paddock/detail/platform/endpoint_index.hpp>
#include <paddock/detail/platform/socket_fence.hpp>
#include <paddock/detail/platform/unix_sockets.hpp>

#include <sys/resource.h>

#include <random>

#include "../backends/endpoint_checks.hpp"

namespace isolated_endpoints_test {

namespace fs = std::filesystem;
using endpoint_checks::reached;
using endpoint_checks::serve;
using harness::run;
using pd::detail::EndpointIndex;
using pd::detail::Fd;

pd::Session open(const pd::ManifestSpec& manifest) { return pd::Session::create(pd::Isolated(), manifest); }

TEST_CASE("Only a granted socket or FIFO of the host can be reached", "[any-user]") {
  endpoint_checks::check_those_at_the_start(open);
}

TEST_CASE("A socket or FIFO that the host makes later cannot be reached", "[any-user]") {
  endpoint_checks::check_those_that_come_later(open);
}

TEST_CASE("A sandbox's own sockets and FIFOs work in a mount", "[any-user]") {
  endpoint_checks::check_the_sandboxs_own(open);
  endpoint_checks::check_the_sandboxs_own([](const pd::ManifestSpec& manifest) {
    return pd::Session::create(pd::Isolated({.network = pd::Network::full()}), manifest);
  });
}

TEST_CASE("The host's sockets are covered for each user, in toolchains and in shut folders", "[any-user]") {
  const endpoint_checks::Folders host;
  const auto tools = host.top / "tools";
  fs::create_directory(tools);
  pd::ManifestSpec manifest = host.manifest();
  manifest.users = {"other"};
  manifest.toolchains.paths.push_back({".tools", pd::toolchain::ReadOnly{tools}});
  const pd::Session session = open(manifest);
  run(session, "mkdir rw/shut; chmod 0 rw/shut");

  fs::permissions(host.writable / "shut", fs::perms::owner_all);
  const std::array servers{serve(tools / "run/s"), serve(host.granted / "s"), serve(host.writable / "shut/s")};
  run(session, "chmod 0 rw/shut");
  session.stop();
  run(session, "chmod 700 rw/shut; test ! -S rw/shut/s");
  for (const auto& view : {session, session.as("other")}) {
    CHECK(reached(view, "~/.tools/run/s " + (host.granted / "s").native()).empty());
  }
}

TEST_CASE("A FIFO that the host opens while a command runs is not the sandbox's own", "[any-user]") {
  const endpoint_checks::Folders host;
  const pd::Session session = open(host.manifest());
  const auto waiting = session.spawn({.argv = {"sleep", "600"}});
  const Fd fifo = endpoint_checks::serve_fifo(host.writable / "hosts");
  run(session, "mkfifo rw/own");
  CHECK(reached(session, "rw/hosts").empty());
  CHECK(run(session, "echo through > rw/own & cat rw/own") == "through\n");
}

TEST_CASE("A running command cannot reach a socket that the host makes meanwhile", "[any-user]") {
  if (!pd::detail::SocketFence::is_supported()) SKIP("needs a kernel with version 9 of Landlock");
  const endpoint_checks::Folders host;
  const pd::Session session = open(host.manifest());
  endpoint_checks::serve_inside(session, "rw/own");
  auto tried = std::async(std::launch::async, [&] {
    return session.exec(R"(: > rw/started; until [ -e ro/ready ]; do sleep 0.02; done
      perl -e 'for (@ARGV) { -S or die; socket(S, 1, 1, 0); print "$_ " if connect(S, pack("SZ108", 1, $_)) }' \
        rw/own rw/s ro/s && mkdir a b && : > a/f && ln a/f b/f && echo linked)");
  });
  support::wait_until([&] { return fs::exists(host.writable / "started"); });
  const std::array servers{serve(host.writable / "s"), serve(host.read_only / "s")};
  support::write_file(host.read_only / "ready", "");
  CHECK(tried.get().out.head == "rw/own linked\n");
  CHECK_THAT(run(session, "cat /proc/[0-9]*/comm"), support::contains("perl"));
}

TEST_CASE("Too many of the host's FIFOs are an error until some are removed") {
  const endpoint_checks::Folders host;
  for (std::size_t i = 0; i <= pd::limits::host_endpoints; ++i) {
    ::mkfifo((host.granted / std::to_string(i)).c_str(), 0600);
  }
  const pd::Session session = open(host.manifest());
  CHECK_ERROR(session.exec("true"), pd::SandboxError, "more than 1000 sockets and FIFOs");
  for (std::size_t i = 1; i <= pd::limits::host_endpoints; ++i) fs::remove(host.granted / std::to_string(i));
  run(session, "test ! -p " + (host.granted / "0").native());
}

TEST_CASE("A grant is read once, however many commands run") {
  const endpoint_checks::Folders host;
  fs::create_directories(host.granted / "a/b");
  const Fd events(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  REQUIRE(::inotify_add_watch(events.get(), (host.granted / "a/b").c_str(), IN_ACCESS) >= 0);
  const pd::Session session = open(host.manifest());
  run(session, "true");
  CHECK(!pd::detail::read_all(events).empty());
  support::write_file(host.granted / "a/new", "");
  for (int round = 0; round < 3; ++round) run(session, "true");
  CHECK(pd::detail::read_all(events).empty());
}

TEST_CASE("The index of endpoints follows random changes") {
  const support::TempDir top;
  EndpointIndex index(1000);
  index.add_root(Fd(::open(top.path().c_str(), O_PATH | O_CLOEXEC)));
  std::mt19937 random(7);  // NOLINT(*-msc32-c,*-msc51-cpp)
  const auto any_path = [&] {
    fs::path path = top.path();
    for (auto depth = 1 + random() % 3; depth > 0; --depth) path /= std::to_string(random() % 3);
    return path;
  };
  std::size_t seen = 0;
  for (int round = 0; round < 300; ++round) {
    for (auto changes = random() % 8; changes > 0; --changes) {
      std::error_code refused;
      const fs::path path = any_path();
      const auto kind = random() % 6;
      if (kind < 2) fs::create_directories(path, refused);
      if (kind == 2) ::mkfifo(path.c_str(), 0600);
      if (kind == 3) fs::remove_all(path, refused);
      if (kind > 3) fs::rename(path, any_path(), refused);
    }
    index.update();
    const auto found = index.all();
    for (const auto& entry : fs::recursive_directory_iterator(top.path())) {
      if (!entry.is_fifo()) continue;
      CAPTURE(round, entry.path());
      const auto known = found.find({0, entry.path().lexically_relative(top.path())});
      REQUIRE(known != found.end());
      REQUIRE(known->second.id == pd::detail::describe_endpoint(index.open(known->first)).value().id);
      ++seen;
    }
  }
  CHECK(seen > 100);
  CHECK(index.is_complete());
}

TEST_CASE("The index of endpoints says when it has left a folder out") {
  const support::TempDir top;
  fs::create_directories(top / "a/b/c");
  for (const char* path : {"a/f", "a/b/c/f"}) endpoint_checks::make_fifo(top / path);
  EndpointIndex index(2);
  index.add_root(Fd(::open(top.path().c_str(), O_PATH | O_CLOEXEC)));
  index.update();
  CHECK(index.all().contains({0, "a/f"}));
  CHECK(!index.is_complete());
}

TEST_CASE("The index of endpoints misses nothing without inotify") {
  const support::TempDir top;
  for (int folder = 0; folder < 1100; ++folder) fs::create_directories(top / "a" / std::to_string(folder));
  EndpointIndex index(pd::limits::endpoint_folders);
  index.add_root(Fd(::open(top.path().c_str(), O_PATH | O_CLOEXEC)));
  // Without a free descriptor the kernel refuses an instance just as when the user has none left.
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &usual) == 0);
  const rlimit none{0, usual.rlim_max};
  const int lowered = ::setrlimit(RLIMIT_NOFILE, &none);
  index.update();
  const int raised = ::setrlimit(RLIMIT_NOFILE, &usual);
  REQUIRE((lowered == 0 && raised == 0));
  index.update();
  for (int folder = 0; folder < 1100; ++folder) ::mkfifo((top / "a" / std::to_string(folder) / "f").c_str(), 0600);
  index.update();
  CHECK(index.all().size() == 1100);
}

TEST_CASE("The kernel's list of Unix sockets is read") {
  const auto sockets = pd::detail::parse_bound_sockets(
      "Num       RefCount Protocol Flags    Type St Inode Path\n"
      "0000000000000000: 00000002 00000000 00010000 0001 01   123 /a folder/s\n"
      "0000000000000000: 00000002 00000000 00010000 0001 01 45678 @abstract\n"
      "0000000000000000: 00000003 00000000 00000000 0001 03 45679\n"
      "the rest of a name\n"
      "0000000000000000: 00000002 00000000 00000000 0002 01 45680 relative");
  REQUIRE(sockets.size() == 2);
  CHECK(sockets[0].inode == 123);
  CHECK(sockets[0].name == "/a folder/s");
  CHECK(sockets[1].name == "relative");
}

}  // namespace isolated_endpoints_test
