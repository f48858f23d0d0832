#include <paddock/detail/sandbox/git_url.hpp>
#include <paddock/sandbox/manifest.hpp>

#include "support/support.hpp"

namespace {

using namespace std::string_literals;

static_assert(pd::detail::path_fault("a/./b//c/") == pd::detail::PathFault::none);
static_assert(pd::detail::path_fault("..a/b../...") == pd::detail::PathFault::none);
static_assert(pd::detail::path_fault("/a") == pd::detail::PathFault::absolute);
static_assert(pd::detail::path_fault("a/..") == pd::detail::PathFault::climbs);
static_assert(pd::detail::is_within("a/b", "./a/") && pd::detail::is_within("a", ".") &&
              !pd::detail::is_within("ab", "a"));

static_assert(decltype(pd::Manifest{pd::file("a", "")})::needs == pd::Feature::none);
static_assert(decltype(pd::Manifest{pd::dir("a"), pd::mount("b", "/")})::needs == pd::Feature::mounts);
static_assert(decltype(pd::Manifest{pd::grant("/opt")})::needs == pd::Feature::mounts);
static_assert(!std::constructible_from<pd::Manifest<>, pd::MountEntry>);

TEST_CASE("a path that arrives at run time passes the rule for literals") {
  CHECK(pd::normal_path("./a//b/.") == "a/b");
  CHECK(pd::normal_path("./") == ".");
  CHECK(pd::dir(std::filesystem::path("x y") / "é").path == "x y/é");
  CHECK_ERROR(pd::file("/etc/passwd"s, ""), pd::PathError, "'/etc/passwd' is absolute");
  CHECK_ERROR(pd::file("a/../b"s, ""), pd::PathError, "holds '..'");
  CHECK_ERROR(pd::file(""s, ""), pd::PathError, "is empty");
  CHECK_ERROR(pd::file("a\0b"s, ""), pd::PathError, "NUL");
}

TEST_CASE("paths have limits on length and depth") {
  std::string deep = "d";
  for (std::size_t depth = 1; depth < pd::limits::path_depth; ++depth) deep += "/d";
  CHECK(pd::normal_path(deep) == deep);
  CHECK_ERROR(pd::normal_path(deep + "/d"), pd::PathError, "256 folders deep");
  CHECK_NOTHROW(pd::normal_path(std::string(255, 'n')));
  CHECK_ERROR(pd::normal_path(std::string(256, 'n')), pd::PathError, "name longer than 255");
  CHECK(pd::normal_path("a" + std::string(4094, '/')) == "a");
  CHECK_ERROR(pd::normal_path("a" + std::string(4095, '/')), pd::PathError, "longer than 4095");
}

TEST_CASE("path rules give one answer to the compiler and at run time") {
  constexpr pd::PathRules rules{pd::read_only<"lib/vendor">, pd::denied<".env">};
  CHECK(rules.writable("./lib/vendored") == "lib/vendored");
  CHECK(rules.readable("lib/vendor/a") == "lib/vendor/a");
  CHECK_ERROR(rules.writable("lib//vendor/a"s), pd::PathError, "makes 'lib/vendor' read-only");
  CHECK_ERROR(rules.readable("./.env"s), pd::PathError, "denies '.env'");

  const pd::PathPolicy policy = pd::Manifest{rules, pd::read_only<"docs/">}.spec().policy;
  CHECK(policy.read_only == std::vector<std::string>{"lib/vendor", "docs"});
  CHECK(policy.can_write("lib"));
  CHECK_FALSE(policy.can_write(".env"));
  CHECK_ERROR(policy.check_remove("lib"), pd::PathError, "protects 'lib/vendor'");
}

TEST_CASE("a manifest refuses entries that cannot all be made") {
  CHECK_ERROR((pd::Manifest{pd::file("a", ""), pd::dir("./a/")}), pd::UserError, "'a' appears twice");
  CHECK_ERROR((pd::Manifest{pd::file("a/b/c", ""), pd::file("a", "")}), pd::UserError, "under the file 'a'");
  CHECK_ERROR((pd::Manifest{pd::file("-", ""), pd::mount(".", "/")}), pd::UserError, "in the mount '.'");
  CHECK_ERROR(pd::Manifest{pd::file(".", "")}, pd::UserError, "cannot be a file");
  CHECK_ERROR(pd::Manifest{pd::file("a", "", {.permissions = 755})}, pd::UserError, "in octal");
  CHECK_ERROR(pd::Manifest{pd::local_dir("a", "")}, pd::UserError, "host path");
  CHECK_ERROR(pd::Manifest{pd::git_repo("a", "")}, pd::UserError, "no repository URL");
  CHECK_ERROR(pd::Manifest{pd::git_repo("a", "/r", {.ref = "--upload-pack=x"})}, pd::UserError, "not a branch");
  CHECK_ERROR(pd::Manifest{pd::git_repo("a", "/r", {.subpath = "../x"})}, pd::PathError, "'..'");
  CHECK_THROWS_WITH(pd::Manifest{pd::env("KEY=hunter2", "")},
                    support::contains("'KEY'") && !support::contains("hunter2"));

  pd::ManifestSpec huge;
  huge.entries.resize(pd::limits::manifest_entries + 1);
  CHECK_ERROR(huge.checked(), pd::UserError, "more than 100000");
}

TEST_CASE("a manifest fixes host paths when it is made, and knows what can reach the host") {
  const pd::ManifestSpec copied = pd::Manifest{pd::local_dir("repo", "./project/")};
  CHECK(std::get<pd::source::LocalDir>(copied.entries[0].source).host == std::filesystem::current_path() / "project");
  CHECK(copied.needs() == pd::Feature::none);
  CHECK_FALSE(pd::Manifest{pd::mount("a", "/"), pd::grant("/opt")}.spec().writes_to_host());
  CHECK(pd::Manifest{pd::mount("a", "/", {.writable = true})}.spec().writes_to_host());
  CHECK(pd::Manifest{pd::grant("/opt", {.writable = true})}.spec().writes_to_host());
}

TEST_CASE("a manifest's hash follows its layout and no secret") {
  const auto with_secret = [](const std::string& secret) {
    return pd::Manifest{pd::env("KEY", secret), pd::file("token", secret, {.ephemeral = true}),
                        pd::git_repo("repo", "https://me:" + secret + "@example.com/r?key=" + secret)}
        .spec()
        .hash();
  };
  CHECK(with_secret("one") == with_secret("t/w@o"));
  const auto hash = [](const auto&... parts) { return pd::Manifest{parts...}.spec().hash(); };
  CHECK(hash(pd::file("a", "x"), pd::dir("b")) == hash(pd::dir("./b"), pd::file("a", "x")));
  CHECK(hash(pd::file("a", "x")) != hash(pd::file("a", "y")));
  CHECK(hash(pd::mount("a", "/")) != hash(pd::mount("a", "/", {.writable = true})));
  CHECK(hash(pd::read_only<"a">) != hash(pd::denied<"a">));
}

TEST_CASE("a repository's URL loses its credentials and nothing else") {
  using pd::detail::public_git_url;
  CHECK(public_git_url("https://token@example.com:8443/@org/r") == "https://example.com:8443/@org/r");
  CHECK(public_git_url("https://me:p@ss@[::1]/r?key=a@b") == "https://[::1]/r");
  CHECK(public_git_url("https://me:pa/ss@example.com/r") == "https://example.com/r");
  CHECK(public_git_url("file:///srv/a@b") == "file:///srv/a@b");
  CHECK(public_git_url("git@example.com:org/r") == "git@example.com:org/r");
}

TEST_CASE("a manifest describes its layout without host paths or secrets") {
  const pd::Manifest manifest{pd::local_dir("repo", "/home/me/project", {.description = "the service"}),
                              pd::mount("data", "/srv/data"),
                              pd::git_repo("lib", "https://me:hunter2@example.com/lib", {.ref = "v1"}),
                              pd::file("task.md", "..."),
                              pd::env("KEY", "hunter2"),
                              pd::grant("/opt/go"),
                              pd::read_only<"lib">};
  CHECK(manifest.spec().describe() ==
        "The workspace starts with:\n- data/ (read-only)\n- lib/ (from git, at v1)\n- repo/: the service\n- task.md\n"
        "Outside the workspace, you can read /opt/go\nYou cannot change lib\n");
  CHECK(pd::ManifestSpec{}.describe().empty());

  pd::ManifestSpec many;
  for (int i = 0; i < 60; ++i) many.entries.push_back(pd::dir(std::to_string(i)));
  CHECK(many.describe().ends_with("- and 10 more\n"));
}

}  // namespace
