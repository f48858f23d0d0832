#include "../backends/checkpoint_checks.hpp"
#include "harness.hpp"

namespace docker_checkpoints_test {

using namespace checkpoint_checks;
using harness::docker;

TEST_CASE("Writes through a memory mapping in a container reach the host", "[docker]") {
  check_mapped_writes(docker());
}

TEST_CASE("A scan finds a container's mappings, and no process once they have ended", "[docker]") {
  const pd::Session session = harness::docker_session();
  const auto scan = [&] { return session.driver().scan(".", [](const pd::FileInfo&) { return true; }); };
  session.write("mapper", mapper_program(), 0755);
  run(session, "echo 0 > held");
  CHECK_FALSE(scan().may_reach(session.stat("held")->inode));
  run(session, start_mapper("held"));
  run(session, poke("held", 'a'));
  CHECK(scan().inodes.contains(session.stat("held")->inode));
  run(session, poke("held", 'z'));
  support::wait_until([&] { return !scan().may_reach(session.stat("held")->inode); });
}

TEST_CASE("What a command in a container has shut is not lost", "[docker]") { check_shut_paths(docker()); }

TEST_CASE("Holes in a container are not data", "[docker]") { check_holes(docker(), 5 * gib, false); }

TEST_CASE("Data among vast holes needs GNU tar in the image", "[docker]") {
  const CopiedProject project(docker(), "echo 1 > image");
  run(*project.session, "truncate -s 100G image");
  CHECK(project.snapshots.take(*project.session).skipped ==
        std::vector<pd::Skipped>{{"image", "its holes are too large to read without GNU tar in the image"}});
  CHECK(pd::apply(*project.session).written.empty());

  const auto builder = pd::Session::create(pd::UnixLocal());
  run(builder, R"sh(set -e; mkdir -p root/bin root/tmp; cp $(command -v busybox) /bin/tar root/bin/
    cp --parents $(ldd /bin/tar | grep -o '/[^ ]*') root/
    for tool in $(busybox --list); do [ -e root/bin/$tool ] || ln -s busybox root/bin/$tool; done
    tar -C root -cf image.tar .)sh");
  support::docker_engine().request("POST", "/images/create?fromSrc=-&repo=with-tar", builder.read("image.tar"));
  auto options = support::docker_engine().options();
  options.image = "with-tar";
  check_holes(pd::Docker(options), 5 * gib);
}

TEST_CASE("What a container's snapshot cannot hold is never taken for removed", "[docker]") {
  check_what_cannot_be_held(docker());
}

}  // namespace docker_checkpoints_test
