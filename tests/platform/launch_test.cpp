#include <paddock/detail/platform/launch.hpp>

#include <fcntl.h>
#include <unistd.h>

#include "support/support.hpp"

TEST_CASE("A launched process gets just the descriptors and variables that it is given") {
  auto first = pd::detail::make_pipe();
  auto second = pd::detail::make_pipe();
  auto child = pd::detail::launch({.argv = {"sh", "-c", "echo $A$HOME; pwd >&3; exit 7"},
                                   .env = {{"A", "a"}, {"PATH", "/absent::/bin"}},
                                   .descriptors = {2, first.writer.get(), 2, second.writer.get()},
                                   .cwd = "/usr"});
  first.writer = {};
  second.writer = {};
  CHECK(pd::detail::read_all(first.reader) == "a\n");
  CHECK(pd::detail::read_all(second.reader) == "/usr\n");
  CHECK(child.wait() == 7);
}

TEST_CASE("A launch that fails says at which step") {
  using Step = pd::detail::LaunchError::Step;
  const auto step = [](const pd::detail::Launch& plan) -> std::optional<Step> {
    try {
      pd::detail::launch(plan);
      return std::nullopt;
    } catch (const pd::detail::LaunchError& error) {
      return error.step;
    }
  };
  CHECK(step({.argv = {"/absent"}}) == Step::execute);
  CHECK(step({.argv = {"/bin/true"}, .cwd = "/absent"}) == Step::change_folder);
  CHECK(step({.argv = {"/bin/true"}, .descriptors = {-1}}) == Step::prepare);
  CHECK(step({.argv = {"/bin/true"}, .confinement = pd::detail::Confinement{}}) == Step::enter);
}

TEST_CASE("Only processes with a mark in the range are killed") {
  const std::uint64_t mark = (std::uint64_t{1} << 61U) + 2 * static_cast<std::uint64_t>(::getpid());
  auto doomed = pd::detail::launch({.argv = {"/bin/sleep", "600"}, .mark = mark});
  const auto spared = pd::detail::launch({.argv = {"/bin/sleep", "600"}, .mark = mark + 1});
  pd::detail::kill_marked(mark, mark);
  CHECK(pd::detail::await_exit(doomed.handle(), 0));
  CHECK(doomed.wait() == 137);
  CHECK_FALSE(pd::detail::await_exit(spared.handle(), 0));
}

TEST_CASE("What runs apart shares memory and exceptions, but not the working folder") {
  const auto before = std::filesystem::current_path();
  std::string seen;
  pd::detail::run_in_child([&] {
    std::filesystem::current_path("/usr");
    seen = std::filesystem::current_path();
  });
  CHECK(seen == "/usr");
  CHECK(std::filesystem::current_path() == before);
  CHECK_ERROR(pd::detail::run_in_child([] { throw std::runtime_error("inside"); }), std::runtime_error, "inside");
}

TEST_CASE("A tree is removed however deep, and nothing that its links lead to") {
  const support::TempDir folder;
  support::write_file(folder / "kept/file", "");
  auto deep = folder / "tree";
  for (int depth = 0; depth < 200; ++depth) support::write_file((deep /= "d") / "file", "");
  std::filesystem::create_directory_symlink(folder / "kept", deep / "link");
  CHECK(pd::detail::remove_tree(pd::detail::Fd(::open(folder.path().c_str(), O_PATH | O_CLOEXEC)), "tree"));
  CHECK_FALSE(std::filesystem::exists(folder / "tree"));
  CHECK(std::filesystem::exists(folder / "kept/file"));
}
