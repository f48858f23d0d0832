// What all providers share, on one of them.

#include <random>

#include <paddock/backends/hosted/job.ipp>

#include "stand_in.hpp"

namespace hosted_test {

TEST_CASE("Notes come out of a stream however it is split", "[hosted]") {
  const std::string token = "0123456789abcdef";
  std::minstd_rand random(7);
  for (int round = 0; round < 300; ++round) {
    std::string stream;
    std::string expected;
    for (int part = 0; part < 12; ++part) {
      const std::string decoy = ("\036" + token).substr(0, random() % 17) + (random() % 2 == 0 ? ";" : "\377x");
      const bool is_note = random() % 3 == 0;
      stream += is_note ? "\036" + token + std::to_string(part) + ';' : decoy;
      expected += is_note ? '<' + std::to_string(part) + '>' : decoy;
    }
    std::string got;
    pd::detail::hosted::NoteReader reader(
        token, [&](std::string_view bytes) { got += bytes; },
        [&](std::string_view note) { got += '<' + std::string(note) + '>'; });
    for (std::string_view rest = stream; !rest.empty();) {
      const auto piece = rest.substr(0, 1 + random() % 30);
      reader.feed(piece);
      rest.remove_prefix(piece.size());
    }
    REQUIRE(got == expected);
  }
}

TEST_CASE("A hosted command ends with all its output, wherever the last note falls", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  const auto session = pd::Session::create(service.client());
  // Around the end of a line of base64, and with a child that holds the streams open.
  for (std::size_t size = 600; size < 730; size += 13) {
    const auto result = session.exec("sleep 600 & head -c " + std::to_string(size) + " /dev/zero");
    CHECK(result.out.size() == size);
  }
  support::wait_until([&] { return session.exec("cat /proc/[0-9]*/comm | grep -c '^dd$'").out.text() <= "2\n"; });

  session.write("a=b", "#!/bin/sh\necho \"$1\"", 0755);
  const std::string large(100'000, '\'');
  CHECK(session.exec(pd::Command{.argv = {"./a=b", large}}).out.text() == large + '\n');
  CHECK(session.exec("kill 0").exit_code == 143);
  CHECK(session.exec(pd::Command{.argv = {"/bin/sh", "-c", "echo ok"}, .env = {{"PATH", "/none"}}}).out.text() ==
        "ok\n");
}

TEST_CASE("Hosted file calls report permissions, and a failed write leaves nothing", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  const auto session = pd::Session::create(service.client());
  REQUIRE(session.exec("mkdir shut fixed; echo x > secret; chmod 0 shut secret; chmod 555 fixed").ok());
  CHECK_ERROR(session.read("secret"), pd::SandboxError, "Permission denied");
  CHECK_ERROR(session.list("shut"), pd::SandboxError, "Permission denied");
  CHECK_ERROR(session.stat("shut/x"), pd::SandboxError, "Permission denied");

  const std::array<pd::NewEntry, 3> entries{{{.path = "first"}, {.path = "secret"}, {.path = "fixed/file"}}};
  CHECK_ERROR(session.driver().write(entries), pd::SandboxError, "Permission denied");
  CHECK(session.exec("ls -A; stat -c %s secret").out.text() == "fixed\nsecret\nshut\n2\n");
}

TEST_CASE("Reads past one batch keep their order", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  const auto session = pd::Session::create(service.client());
  const auto size = pd::limits::hosted_read_batch_bytes + 1;
  REQUIRE(session.exec("truncate -s " + std::to_string(size) + " a; printf b > b").ok());
  std::vector<std::uint64_t> sizes;
  session.driver().read(
      std::array<std::string, 2>{"a", "b"}, [&](std::size_t, const pd::FileInfo&, const auto& content) {
        content([&, &total = sizes.emplace_back()](std::string_view piece) { total += piece.size(); });
      });
  CHECK(sizes == std::vector<std::uint64_t>{size, 1});
}

TEST_CASE("A workspace that cannot be made is an error, and its sandbox is deleted", "[hosted]") {
  StandIn service(provider_named("e2b"));
  service.settings.hosted.root = "/usr/workspace";
  CHECK_ERROR(pd::Session::create(service.client()), pd::HostedError, "may not write to /usr/workspace");
  CHECK(service["sandboxes"] == 0);

  service.settings.hosted.root = "/home/user/it's here/";
  CHECK(pd::Session::create(service.client()).exec("pwd").out.text() == "/home/user/it's here\n");
}

}  // namespace hosted_test
