#include <sys/mount.h>

#include <paddock/backends/docker.hpp>

#include "cloud/site.hpp"
#include "support/docker_engine.hpp"

namespace cloud_test {
namespace {

/// Lets the test's engine, which has a mount namespace of its own, see what is mounted beneath a folder later.
class SharedMount {
 public:
  explicit SharedMount(fs::path folder) : folder_(std::move(folder)) {
    if (::mount(folder_.c_str(), folder_.c_str(), nullptr, MS_BIND, nullptr) != 0)
      support::missing("the right to mount");
    ::mount(nullptr, folder_.c_str(), nullptr, MS_SHARED, nullptr);
  }
  SharedMount(const SharedMount&) = delete;
  SharedMount& operator=(const SharedMount&) = delete;
  ~SharedMount() { ::umount2(folder_.c_str(), MNT_DETACH); }

 private:
  fs::path folder_;
};

}  // namespace

TEST_CASE_METHOD(Site, "On Docker, cloud storage is read, written and resumed", "[docker]") {
  const SharedMount shared(work.path());
  const support::DockerEngine engine;
  const pd::Docker docker(engine.options());
  const pd::ManifestSpec manifest{.entries = {entry(Way::mount, "in", room),
                                              entry(Way::mount, "out", s3.bucket("mounted"), true),
                                              entry(Way::copy, "copy", s3.bucket("copied"), true)}};
  const pd::Session session = pd::open_sandbox(docker, manifest);
  CHECK(!session.exec("echo x > in/a.txt").ok());
  shell(session, "cat in/a.txt | tee out/log > copy/log");
  session.write("out/note", session.read("in/deep/b é.txt"));
  const pd::SessionState state = session.persist();
  session.close();
  CHECK(text_of_file(s3.file("mounted/note")) == "beta\n");

  const pd::Session resumed = pd::Session::attach(docker, state, manifest);
  shell(resumed, "echo more | tee -a out/log >> copy/log");
  resumed.discard();
  CHECK(text_of_file(s3.file("mounted/log")) == "alpha\nmore\n");
  CHECK(text_of_file(s3.file("copied/log")) == "alpha\nmore\n");
  CHECK(processes().empty());
  CHECK(engine.objects() == 0);
}

}  // namespace cloud_test
