#include <paddock/detail/platform/background_removal.hpp>

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/workspace.hpp>

#include "support/support.hpp"

namespace {

namespace fs = std::filesystem;
namespace os = pd::detail::os;
using pd::detail::Fd;
using pd::detail::Open;

constexpr int many = 600;  // more entries than are removed at once

/// Most names are hard links, since those are quick to make.
void fill(const fs::path& folder, int names) {
  for (int name = 0; name < names; ++name) {
    const fs::path path = folder / std::to_string(name);
    const int first = name - name % 1000;
    name == first ? support::write_file(path, "text") : fs::create_hard_link(folder / std::to_string(first), path);
  }
}

bool eventually(const std::function<bool()>& holds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!holds() && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return holds();
}

/// While it lives, orphans become children of this process, which can then count and stop them.
struct Adoption {
  Adoption() { ::prctl(PR_SET_CHILD_SUBREAPER, 1UL); }
  Adoption(const Adoption&) = delete;
  Adoption& operator=(const Adoption&) = delete;
  ~Adoption() { ::prctl(PR_SET_CHILD_SUBREAPER, 0UL); }
};

/// Those that are children of this process, zombies included.
std::vector<int> removers() {
  std::vector<int> found;
  pd::detail::for_each_process_id(pd::detail::open_proc(), [&](int pid) {
    const std::string status = os::read_file("/proc/" + std::to_string(pid) + "/status");
    if (status.starts_with("Name:\tpaddock-delete\n") &&
        status.find("PPid:\t" + std::to_string(::getpid()) + "\n") != std::string::npos) {
      found.push_back(pid);
    }
  });
  return found;
}

/// A remover that was stopped before it had finished. Destroying this kills it.
class StoppedRemover {
 public:
  /// `start` makes a tree of so many entries, has it removed, and returns where it is. If the remover wins the race,
  /// the next tree is larger.
  explicit StoppedRemover(const std::function<fs::path(int)>& start) {
    for (int names = 4 * many; names < 1024 * many; names *= 2) {
      folder_ = start(names);
      if (const auto found = removers(); !found.empty()) {
        pid_ = found.front();
        process_ = pd::detail::open_process(pid_);
        ::kill(pid_, SIGSTOP);
        REQUIRE(eventually([&] { return has_ended() || read("status").find("State:\tT") != std::string::npos; }));
        if (fs::exists(folder_)) return;
        end();
      }
    }
    FAIL("no remover could be caught");
  }
  StoppedRemover(const StoppedRemover&) = delete;
  StoppedRemover& operator=(const StoppedRemover&) = delete;
  ~StoppedRemover() {
    pd::detail::kill_process(process_);
    eventually([] { return removers().empty(); });
  }

  [[nodiscard]] int pid() const { return pid_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] fs::path proc() const { return "/proc/" + std::to_string(pid_); }
  [[nodiscard]] std::string read(const char* file) const { return os::read_file(proc() / file); }
  [[nodiscard]] bool has_ended() const { return !process_ || pd::detail::await_exit(process_, 0); }

  void end() const {
    pd::detail::kill_process(process_);
    REQUIRE(eventually([] { return removers().empty(); }));
  }

 private:
  fs::path folder_;
  int pid_ = -1;
  Fd process_;
};

std::function<fs::path(int)> removal_of(const fs::path& folder) {
  return [folder](int names) {
    fill(folder, names);
    pd::detail::remove_in_background(folder);
    return folder;
  };
}

/// Does to the calling thread what Docker's default filter does to a container.
bool refuse_unshare() {
  std::array<sock_filter, 4> program{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, 0},
                                      {BPF_JMP | BPF_JEQ, 0, 1, SYS_unshare},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
  const sock_fprog filter{4, program.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

/// Unreadable folders, a chain that is longer than any path may be, and links to `outside`.
void add_awkward_entries(const fs::path& folder, const fs::path& outside) {
  support::write_file(folder / "closed/inner/file", "x");
  fs::create_directory_symlink(outside, folder / "closed/link");
  fs::create_symlink(outside / "kept", folder / "link");
  Fd level = os::open(folder, Open::directory);
  const std::string name(100, 'd');
  for (int depth = 0; depth < 100; ++depth) {
    REQUIRE(os::make_folder({level, name}, 0700));
    level = os::open({level, name}, Open::directory);
  }
  for (const auto& closed : {folder / "closed/inner", folder / "closed", folder})
    fs::permissions(closed, fs::perms::none);
}

}  // namespace

TEST_CASE("A small tree is removed at once, and by no other process", "[any-user]") {
  const Adoption adoption;
  const support::TempDir temp;
  fill(temp / "trash/closed", 300);
  fs::permissions(temp / "trash/closed", fs::perms::none);
  pd::detail::remove_in_background(temp / "trash");
  CHECK(fs::is_empty(temp.path()));
  CHECK(removers().empty());
  pd::detail::remove_in_background(temp / "trash");
  CHECK(pd::detail::remove_in_foreground(temp / "absent/trash") == 0);
}

TEST_CASE("Few entries with many bytes are not a small tree") {
  const support::TempDir temp;
  support::write_file(temp / "trash/large", "");
  const auto is_small = [&] {
    return std::make_unique<pd::detail::removal::TreeRemover>()->is_within(AT_FDCWD, (temp / "trash").c_str(),
                                                                           pd::detail::removal::small_tree_limits);
  };
  CHECK(is_small());
  REQUIRE(os::allocate(os::open(temp / "trash/large", Open::write), 40U << 20U));
  CHECK_FALSE(is_small());
  CHECK(pd::detail::remove_in_foreground(temp / "trash") >= 40U << 20U);
}

TEST_CASE("A large tree goes whatever its modes and depth, no link is followed, and no child is left", "[any-user]") {
  const support::TempDir temp;
  support::write_file(temp / "outside/kept", "x");
  fill(temp / "trash", many);
  add_awkward_entries(temp / "trash", temp / "outside");
  fs::create_directory_symlink(temp / "outside", temp / "link");
  const bool from_thread = GENERATE(false, true);
  const auto remove = [&] {
    pd::detail::remove_in_background(temp / "trash");
    pd::detail::remove_in_background(temp / "link");
  };
  from_thread ? std::thread(remove).join() : remove();
  CHECK(removers().empty());
  CHECK(eventually([&] { return !fs::exists(temp / "trash"); }));
  CHECK_FALSE(fs::is_symlink(temp / "link"));
  CHECK(support::read_file(temp / "outside/kept") == "x");
}

TEST_CASE("Removal enters no mount") {
  const support::TempDir temp;
  support::write_file(temp / "outside/kept", "x");
  fill(temp / "trash", many);
  fs::create_directory(temp / "trash/mounted");
  bool is_mounted = false;
  // The mount is in a namespace of this thread's own, which the remover inherits.
  std::thread([&] {
    is_mounted = ::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                 ::mount((temp / "outside").c_str(), (temp / "trash/mounted").c_str(), nullptr, MS_BIND, nullptr) == 0;
    if (!is_mounted) return;
    pd::detail::remove_in_background(temp / "trash");
    os::lock(os::open(temp / "trash", Open::directory));
    pd::detail::remove_in_foreground(temp / "trash");
  }).join();
  if (!is_mounted) support::missing("root, for a mount namespace");
  CHECK(support::read_file(temp / "outside/kept") == "x");
  CHECK(std::distance(fs::directory_iterator(temp / "trash"), {}) == 1);
}

TEST_CASE("The remover holds nothing of its caller's, and is out of its terminal's reach") {
  const Adoption adoption;
  const support::TempDir temp;
  auto pipe = pd::detail::make_pipe();
  support::write_file(temp / "mapped-file", "x");
  void* const mapped = ::mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, os::open(temp / "mapped-file").get(), 0);
  const std::string secret(100, 's');
  const StoppedRemover remover(removal_of(temp / "trash"));
  ::munmap(mapped, 1);

  pipe.writer = {};
  REQUIRE(os::set_nonblocking(pipe.reader));
  std::array<char, 100> bytes{};
  CHECK(os::read(pipe.reader, bytes) == 0);
  for (const auto& entry : fs::directory_iterator(remover.proc() / "fd")) {
    // It may not have closed the pipe on which it reported yet.
    const std::string target = fs::read_symlink(entry);
    CHECK((target.starts_with(temp.path().native()) || target.starts_with("/proc/") ||
           (target.starts_with("pipe:") && target != fs::read_symlink(pipe.reader.proc_path()))));
  }
  CHECK(fs::read_symlink(remover.proc() / "cwd") == "/");
  CHECK(::getsid(remover.pid()) != ::getsid(0));
  CHECK_THAT(remover.read("status"), support::contains("SigCgt:\t0000000000000000"));
  CHECK(remover.read("environ").empty());
  CHECK_THAT(remover.read("maps"), !support::contains("mapped-file") && !support::contains("[stack]"));
  const Fd memory = os::open(remover.proc() / "mem");
  REQUIRE(memory);
  os::read_at(memory, bytes, reinterpret_cast<std::uintptr_t>(secret.data()));
  CHECK(std::string(bytes.data(), bytes.size()) != secret);
}

TEST_CASE("A remover starts in a container that refuses unshare") {
  const Adoption adoption;
  const support::TempDir temp;
  bool is_refused = false;
  const StoppedRemover remover([&](int names) {
    fill(temp / "trash", names);
    std::thread([&] {
      is_refused = refuse_unshare();
      pd::detail::remove_in_background(temp / "trash");
    }).join();
    return temp / "trash";
  });
  if (!is_refused) support::missing("seccomp filters");
  CHECK(fs::exists(remover.folder()));
}

TEST_CASE("One caller works on a folder at a time, and the next finishes what a killed remover left") {
  const Adoption adoption;
  const support::TempDir temp;
  const StoppedRemover remover(removal_of(temp / "trash"));
  pd::detail::remove_in_background(temp / "trash");
  CHECK(removers() == std::vector{remover.pid()});
  CHECK(fs::exists(temp / "trash"));

  remover.end();
  pd::detail::remove_in_background(temp / "trash");
  CHECK(eventually([&] { return fs::is_empty(temp.path()) && removers().empty(); }));
}

TEST_CASE("A remover of low priority hands over to a caller that waits") {
  const Adoption adoption;
  const support::TempDir temp;
  const StoppedRemover remover(removal_of(temp / "trash"));
  fill(temp / "trash/late", many);
  std::uint64_t freed = 0;
  std::thread waiter([&] { freed = pd::detail::remove_in_foreground(temp / "trash"); });
  CHECK(eventually([&] { return os::is_byte_locked(os::open(temp / "trash", Open::directory), 0) == true; }));
  ::kill(remover.pid(), SIGCONT);
  waiter.join();
  CHECK(freed > 0);
  CHECK(fs::is_empty(temp.path()));
  CHECK(eventually([] { return removers().empty(); }));
}

TEMPLATE_TEST_CASE("A sandbox's files are deleted in the background only on request", "", pd::UnixLocal, pd::Isolated) {
  const Adoption adoption;
  const support::TempDir temp;
  const auto client = [&](bool in_background) {
    return TestType({.folder = temp.path(), .deletes_in_background = in_background});
  };
  const auto close_one = [&](bool in_background, int names) {
    const pd::Session session = pd::open_sandbox(client(in_background));
    fill(temp / (std::string(TestType::name) + "-" + session.id()) / "workspace/many", names);
    session.close();
    return temp / ("trash-" + session.id());
  };

  SECTION("Without the option, or with few files, nothing is left") {
    close_one(false, many);
    close_one(true, 10);
    CHECK(removers().empty());
    CHECK(fs::is_empty(temp.path()));
  }
  SECTION("The next start takes up what a killed remover left") {
    StoppedRemover([&](int names) { return close_one(true, names); }).end();
    close_one(true, 1);
    CHECK(eventually([&] { return fs::is_empty(temp.path()); }));
  }
  SECTION("A start does not wait for the sandbox of a dead process, and sweep finishes the job") {
    const std::string id(24, 'a');
    const fs::path dead = temp / (std::string(TestType::name) + "-" + id);
    const StoppedRemover remover([&](int names) {
      fill(dead / "workspace", names);
      (void)pd::detail::SandboxFolders(temp.path(), TestType::name, true).create();  // the first step of a start
      return temp / ("trash-" + id);
    });
    CHECK_FALSE(fs::exists(dead));
    remover.end();
    fill(temp / (std::string(TestType::name) + "-" + std::string(24, 'b')), many);
    CHECK(client(true).sweep() == 1);
    CHECK(fs::is_empty(temp.path()));
  }
  CHECK(eventually([] { return removers().empty(); }));
}
