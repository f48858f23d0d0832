#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include <paddock/stores/local_snapshots.hpp>

#include "workspace/project.hpp"

namespace workspace_test {
namespace {

/// Runs `action` in a child process, and kills that just before its nth system call. Returns how many it got to.
std::size_t kill_at_system_call(std::size_t nth, const std::function<void()>& action) {
  const int child = ::fork();
  if (child == 0) {
    if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0 || ::raise(SIGSTOP) != 0) ::_exit(2);
    ::_exit(pd::detail::ignoring_errors(action) ? 0 : 1);
  }
  int status = 0;
  std::size_t stops = 0;
  for (::waitpid(child, &status, 0); WIFSTOPPED(status); ::waitpid(child, &status, 0)) {
    if (++stops / 2 == nth) {
      ::kill(child, SIGKILL);
    } else {
      ::ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    }
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 2) support::missing("the right to trace a child process");
  REQUIRE((WIFSIGNALED(status) || WEXITSTATUS(status) == 0));
  return stops / 2;
}

/// A run's first and last snapshots, and copies of the host folder as the user has left it.
struct StoredChanges {
  explicit StoredChanges(std::mt19937& random) {
    host(
        "mkdir -p start/folder/inner start/random; cd start; echo 1 | tee file folder/a folder/inner/b; seq 50 > text");
    support::scramble(host.top / "start/random", random, 12);
    const auto session = copy_of(host.top / "start");
    from = snapshots.take(session).id;
    shell(session, "rm -r file folder; mkdir -p file/new; echo 2 | tee folder file/new/a; sed -i s/^2$/agent/ text");
    support::scramble(*session.host_path() / "random", random, 10);
    to = snapshots.take(session).id;
    host("sed -i s/^40$/user/ start/text; mkdir start/folder/empty");
  }

  void reset() const { host("chmod -R u+rwX .; rm -rf p record; cp -a start p"); }
  void apply() const { snapshots.apply(from, to, manifest, {.record = host.top / "record"}); }
  void undo() const { snapshots.undo(from, to, manifest, {.record = host.top / "record"}); }
  [[nodiscard]] std::string state() const { return listing(host.top / "p"); }

  Host host;
  pd::Snapshots snapshots = pd::local_snapshots(host.top / "store");
  pd::ManifestSpec manifest{.entries = {pd::local_dir(".", host.top / "p")}};
  std::string from;
  std::string to;
};

}  // namespace

TEST_CASE("undo after apply restores the tree exactly, one call at a time") {
  std::mt19937 random(GENERATE(range(0U, 20U)));
  const support::TempDir host;
  support::scramble(host.path(), random, 25);
  const auto session = copy_of(host.path());
  std::vector<std::string> states{listing(host.path())};
  for (int round = 0; round < 3; ++round) {
    support::scramble(session.root(), random, 12);
    if (!pd::apply(session).written.empty()) states.push_back(listing(host.path()));
  }
  const auto applied = folder_state(host.path(), support::Detail::as_git);
  while (states.size() > 1) {
    CHECK_FALSE(pd::undo(session, {.dry_run = true}).written.empty());
    CHECK(listing(host.path()) == states.back());
    states.pop_back();
    CHECK(pd::undo(session).undoable == states.size() - 1);
    CHECK(listing(host.path()) == states.back());
  }
  CHECK(pd::undo(session).written.empty());
  pd::apply(session);
  CHECK(folder_state(host.path(), support::Detail::as_git) == applied);
}

TEST_CASE("undo keeps the user's later edits, or refuses") {
  const Host host;
  host("mkdir p; seq 20 > p/f");
  const auto session = copy_of(host.top / "p");
  shell(session, "sed -i s/^2$/agent/ f; mkdir d; echo new > d/new; echo new > edited");
  pd::apply(session);
  host("cd p; sed -i s/^19$/user/ f; echo mine >> edited; echo mine > d/mine");
  const std::string before = listing(host.top / "p");
  CHECK_ERROR(pd::undo(session), pd::ConflictError, "edited: it was changed on the host");
  CHECK(listing(host.top / "p") == before);
  CHECK(summary(pd::undo(session, {.skip_conflicts = true}).written) == "D d/new, M f");
  CHECK(host("cd p; grep -r '[a-z]' . | sort") == "./d/mine:mine\n./edited:mine\n./edited:new\n./f:user\n");
}

TEST_CASE("200 seeded kills of apply and undo each finish on the next try, with no litter", "[no-sanitizer]") {
  constexpr int kills_of_each = 20;
  std::mt19937 random(GENERATE(range(0U, 5U)));
  const StoredChanges changes(random);
  changes.reset();
  const std::string before = changes.state();
  const std::size_t apply_calls = kill_at_system_call(SIZE_MAX, [&] { changes.apply(); });
  const std::string after = changes.state();
  REQUIRE(changes.host("grep '[a-z]' p/text") == "agent\nuser\n");
  const std::size_t undo_calls = kill_at_system_call(SIZE_MAX, [&] { changes.undo(); });
  REQUIRE(changes.state() == before);

  int halfway = 0;
  // Both calls only read for their first half.
  const auto kill = [&](std::size_t calls, const std::function<void()>& action) {
    kill_at_system_call(calls / 3 + random() % (calls - calls / 3), action);
    const std::string state = changes.state();
    halfway += state != before && state != after ? 1 : 0;
  };
  for (int round = 0; round < kills_of_each; ++round) {
    CAPTURE(round);
    changes.reset();
    kill(apply_calls, [&] { changes.apply(); });
    if (round % 5 == 4) {
      changes.undo();  // the user changes their mind
      CHECK(changes.state() == before);
    }
    changes.apply();
    CHECK(changes.state() == after);
    kill(undo_calls, [&] { changes.undo(); });
    changes.undo();
    CHECK(changes.state() == before);
    CHECK(changes.host("ls record | grep -c draft || :") == "0\n");
  }
  CHECK(halfway > kills_of_each / 4);
}

TEST_CASE("undo takes back a mounted folder's changes, ignored files too, and apply brings them again") {
  const Host host;
  host("mkdir -p p/cache; cd p; printf 'cache/\\n*.db\\n' > .gitignore; seq 20 > f; echo data > local.db");
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const auto manifest = mounting(host.top / "p");
  const auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  const std::string from = snapshots.take(session).id;
  shell(session, "sed -i s/^2$/agent/ f; rm local.db; echo 1 | tee cache/a cache/b");
  const std::string to = snapshots.take(session).id;
  CHECK_ERROR(pd::undo(session), pd::UserError, "Snapshots::undo");
  session.close();
  CHECK(reasons(snapshots.summarize(from, to, manifest).left_out) ==
        "cache: git ignores it\nlocal.db: git ignores it\n");

  host("cd p; sed -i s/^19$/user/ f; echo 2 > cache/b");
  const pd::UndoOptions options{.record = host.top / "record"};
  CHECK(reasons(snapshots.undo(from, to, manifest, options).left_out) == "cache/b: it was changed on the host\n");
  CHECK(host("cd p; grep '[a-z]' f; cat local.db; ls cache") == "user\ndata\nb\n");
  CHECK(snapshots.undo(from, to, manifest, options).written.empty());
  snapshots.apply(from, to, manifest, {.skip_conflicts = true, .record = options.record});
  CHECK(host("cd p; grep '[a-z]' f; ls") == "agent\nuser\ncache\nf\n");
}

TEST_CASE("a record of version 1 can be undone, and a damaged one changes nothing") {
  const Host host;
  host("mkdir -p p/d; cd p; printf 'agent\\n2\\nuser\\n' > f; echo new > d/new; ln -s f link");
  fs::copy(PADDOCK_SOURCE_DIR "/tests/workspace/golden/record-1", host.top / "record");
  const auto undo = [&] {
    return pd::Snapshots().undo("", "", pd::Manifest{pd::local_dir(".", host.top / "p")},
                                {.record = host.top / "record"});
  };
  SECTION("whole") {
    CHECK(summary(undo().written) == "D d/new, M f, D link, A old");
    CHECK(host("cd p; ls; cat f old") == "f\nold\n1\n2\nuser\nold\n");
  }
  SECTION("damaged") {
    const std::string before = listing(host.top / "p");
    host(GENERATE("truncate -s -1 record/log", "rm record/pack-*"));
    CHECK_THROWS_AS(undo(), pd::Error);
    CHECK(listing(host.top / "p") == before);
  }
}

}  // namespace workspace_test
