#include <sched.h>
#include <sys/mount.h>

#include <future>

#include <paddock/sandbox/workspace.hpp>

#include "../cloud/site.hpp"
#include "harness.hpp"

using cloud_test::Site;
using cloud_test::Way;
using harness::fails;
using harness::run;

namespace {

/// Runs `test` with an engine that sees later mounts, as one beside the harness does, or with one that sees none.
void with_engine(bool sees_mounts, const std::function<void(const pd::Docker&)>& test) {
  cloud_test::require_fuse();
  std::async(std::launch::async, [&] {
    if (::unshare(CLONE_NEWNS) != 0) support::missing("root, for a mount namespace");
    pd::detail::os_check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "cannot part the mounts");
    if (sees_mounts) pd::detail::os_check(::mount(nullptr, "/", nullptr, MS_REC | MS_SHARED, nullptr), "cannot share");
    const support::DockerEngine engine;
    test(pd::Docker(engine.options()));
    CHECK(engine.objects() == 0);
    CHECK_THAT(cloud_test::text_of_file("/proc/thread-self/mountinfo"), !support::contains("paddock-mounts"));
  }).get();
}

void read_and_write(const Site& site, const pd::Docker& docker, Way way) {
  const auto session = pd::open_sandbox(docker, {.entries = {site.entry(way, "data", site.room, true),
                                                             site.entry(way, "fixed", site.s3.bucket("room/deep"))}});
  CHECK(run(session, "id -u; cat data/a.txt fixed/*") == "1000\nalpha\nbeta\n");
  CHECK(session.read("data/a.txt") == "alpha\n");
  CHECK(fails(session, "echo x > fixed/new") == (way == Way::mount));
  CHECK_THAT(run(session, "env; cat /proc/mounts"), !support::contains(support::S3Server::secret_access_key));
  session.write("data/a.txt", "replaced\n");
  session.write("data/out/new", "new");
  run(session, "echo more >> data/a.txt; exec 3> data/held; echo open >&3; sleep 600 >/dev/null 2>&1 &");
  session.close();
  CHECK(site.object("a.txt") + site.object("out/new") + site.object("held") == "replaced\nmore\nnewopen\n");
  CHECK(cloud_test::files_in(site.s3.file("room")).size() == 4);
  site.check_nothing_is_left();
}

}  // namespace

TEST_CASE_METHOD(Site, "A bucket is mounted in Docker, and writes reach it before the sandbox closes", "[docker]") {
  with_engine(true, [&](const pd::Docker& docker) { read_and_write(*this, docker, Way::mount); });
}

TEST_CASE_METHOD(Site, "A Docker engine that cannot see a cloud mount is refused, and takes a copy", "[docker]") {
  with_engine(false, [&](const pd::Docker& docker) {
    CHECK_ERROR(pd::open_sandbox(docker, {.entries = {entry(Way::mount, "data", room, true)}}),
                pd::SandboxUnavailableError, "Use cloud_copy");
    read_and_write(*this, docker, Way::copy);
  });
}
