// What all providers share, on one of them.

#include <random>

#include <paddock/detail/backends/hosted/frames.hpp>
#include <paddock/detail/backends/hosted/status.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>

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
    pd::detail::remote::NoteScanner scanner(token);
    for (std::string_view rest = stream; !rest.empty();) {
      const auto piece = rest.substr(0, 1 + random() % 30);
      scanner.feed(piece);
      while (const auto segment = scanner.next()) {
        got += segment->bytes;
        if (segment->note) got += '<' + std::string(*segment->note) + '>';
      }
      rest.remove_prefix(piece.size());
    }
    REQUIRE(got == expected);
  }
}

TEST_CASE("What a provider or a sandbox sends is refused just past its limit", "[hosted]") {
  using namespace pd::detail::hosted;
  const auto ignore = [](const auto& /*found*/) {};
  const auto announce = [&](std::size_t size, char flags = 0) {
    const std::string header = flags + EnvelopeReader::header_for(std::string(size, 'x')).substr(1);
    EnvelopeReader(pd::limits::hosted_part_bytes).feed(header, ignore);
  };
  CHECK_NOTHROW(announce(pd::limits::hosted_part_bytes));
  CHECK_ERROR(announce(pd::limits::hosted_part_bytes + 1), pd::HostedError, "too large");
  CHECK_ERROR(announce(1, 1), pd::HostedError, "compressed");

  StatusReader listing;
  CHECK_NOTHROW(listing.feed(std::string(StatusReader::max_record_bytes, 'x'), ignore));
  CHECK_ERROR(listing.finish(), pd::SandboxError, "cut short");
  CHECK_ERROR(listing.feed("x", ignore), pd::SandboxError, "too long");

  CHECK(is_plain_id(std::string(pd::limits::hosted_id_bytes, 'a')));
  CHECK(!is_plain_id(std::string(pd::limits::hosted_id_bytes + 1, 'a')));
}

TEST_CASE("A script's status that is cut short is not taken for another", "[hosted]") {
  using pd::detail::hosted::ScriptOutcome;
  const std::string whole = "@begin\n@end 0 " + pd::detail::to_base64(" 137\n");
  CHECK(ScriptOutcome::parse(whole).value().status == 137);
  CHECK(!ScriptOutcome::parse(whole.substr(0, whole.size() - 4)));
}

TEST_CASE("The golden state of a hosted session names the terms that it was made on", "[hosted]") {
  const auto state = pd::SessionState::from_json(
      Json::parse(support::read_file(PADDOCK_SOURCE_DIR "/tests/hosted/golden/session-state-1.json")));
  StandIn service(provider_named("e2b"));
  CHECK_ERROR(pd::Session::attach(service.client(), state), pd::UserError, "another network");
  service.settings.network = pd::Network::allow({"example.org", "*.example.com"});
  CHECK_THROWS_AS(pd::Session::attach(service.client(), state), pd::SandboxGoneError);
  CHECK(service["requests"] == 1);
}

TEST_CASE("A first write sees what the image or a command has put in the workspace", "[hosted]") {
  StandIn service(provider_named("e2b"));
  const auto write = [](const pd::Session& session, const char* path) {
    session.driver().write(std::array{pd::NewEntry{.path = path}});
  };
  const auto used = pd::Session::create(service.client());
  REQUIRE(used.exec("ln -s /tmp link").ok());
  CHECK_THROWS_AS(write(used, "link/file"), pd::SandboxError);
  CHECK(used.exec("ls /tmp").out.text().empty());

  service.settings.hosted.root = "/var";
  CHECK_ERROR(write(pd::Session::create(service.client()), "tmp"), pd::SandboxError,
              "cannot write 'tmp': Is a directory");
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
