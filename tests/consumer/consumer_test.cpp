#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include <catch2/generators/catch_generators.hpp>
#include <nlohmann/json.hpp>

#include "support/loopback_server.hpp"
#include "support/support.hpp"

namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Words = std::initializer_list<std::string>;

constexpr const char* packages = PADDOCK_BINARY_DIR "/tests/consumer/packages.cmake";

struct Outcome {
  bool succeeded = false;
  std::string output{};
};

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

/// Reads a file, patches it, and answers with what it read.
json scripted_output(const json& input) {
  std::string results;
  int calls = 0;
  for (const json& item : input) {
    if (!item.value("type", "").ends_with("call_output")) continue;
    results += item.at("output").dump();
    ++calls;
  }
  if (calls == 0) {
    return {{"type", "function_call"},
            {"call_id", "read"},
            {"name", "exec_command"},
            {"arguments", R"({"cmd":"cat repo/answer.txt"})"}};
  }
  if (calls == 1) {
    return {{"type", "custom_tool_call"},
            {"call_id", "patch"},
            {"name", "apply_patch"},
            {"input", "*** Begin Patch\n*** Update File: repo/answer.txt\n@@\n-forty-one\n+forty-two\n*** End Patch"}};
  }
  const json text = {{"type", "output_text"}, {"text", "Saw " + results}};
  return {{"type", "message"}, {"role", "assistant"}, {"content", json::array({text})}};
}

void serve_scripted_model(support::Peer& peer) {
  while (const auto request = peer.read_request()) {
    const json output = json::array({scripted_output(request->json().at("input"))});
    const json reply = {{"id", "resp"}, {"object", "response"}, {"status", "completed"}, {"output", output}};
    peer.respond(200, reply.dump(), "Content-Type: application/json\r\n");
  }
}

/// A copy of tests/consumer/project, outside the checkout, in a folder with a space in its name.
class Consumer {
 public:
  Consumer() {
    fs::create_directory(home_);
    fs::copy(source_ / "tests/consumer/project", home_ / "app");
    fs::copy(source_ / "examples/quickstart.cpp", home_ / "app");
  }

  /// Installs this build, and returns the setting that finds it.
  [[nodiscard]] std::string installed() const {
    require({PADDOCK_CMAKE, "--install", PADDOCK_BINARY_DIR, "--prefix", home_ / "prefix"});
    return "-DCMAKE_PREFIX_PATH=" + (home_ / "prefix").string();
  }

  /// Commits the working tree's library to a new repository, and returns the setting that fetches it.
  [[nodiscard]] std::string published() const {
    if (!run({"git", "--version"}).succeeded) support::missing("git");
    const fs::path origin = temp_ / "origin";
    fs::create_directory(origin);
    for (const char* part : {"CMakeLists.txt", "cmake", "include"}) {
      fs::copy(source_ / part, origin / part, fs::copy_options::recursive);
    }
    require({"git", "-C", origin, "init", "--initial-branch=main"});
    require({"git", "-C", origin, "add", "."});
    require({"git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Add"});
    return "-DPADDOCK_URL=file://" + origin.string();
  }

  [[nodiscard]] Outcome configure(Words settings) const {
    return run({PADDOCK_CMAKE, "-S", "app", "-B", "build", std::string("-DCMAKE_CXX_COMPILER=") + PADDOCK_CXX},
               settings);
  }

  [[nodiscard]] Outcome build(const std::string& target) const {
    return run({PADDOCK_CMAKE, "--build", "build", "--parallel", "2", "--target", target});
  }

  void check_quick_start(Words settings) const {
    const Outcome configured = configure(settings);
    INFO(configured.output);
    REQUIRE(configured.succeeded);
    require({PADDOCK_CMAKE, "--build", "build", "--parallel", "2"});
    run_quick_start();
  }

  /// Makes a program in build/ with one compiler command, and without CMake.
  [[nodiscard]] Outcome compile(const std::string& program, Words arguments) const {
    fs::create_directory(home_ / "build");
    const std::string flags = "@" PADDOCK_BINARY_DIR "/flags.rsp";
    const std::string paths = "@" PADDOCK_BINARY_DIR "/tests/consumer/paths.rsp";
    return run({PADDOCK_CXX, flags, paths, "-Wall", "-Wextra", "-Werror", "-o", "build/" + program}, arguments);
  }

  [[nodiscard]] bool has(const fs::path& built) const { return fs::exists(home_ / "build" / built); }

  void run_quick_start() const {
    support::write_file(home_ / "project/answer.txt", "forty-one\n");
    const support::LoopbackServer model(serve_scripted_model);
    const Outcome ran = run({"env", "OPENAI_API_KEY=test", "OPENAI_BASE_URL=" + model.url() + "/v1",
                             "no_proxy=127.0.0.1", "build/quickstart"});
    INFO(ran.output);
    REQUIRE(ran.succeeded);
    CHECK_THAT(ran.output, Catch::Matchers::StartsWith("Saw ") && support::contains("forty-one\\n"));
    CHECK_THAT(ran.output, support::contains("\n+forty-two\n"));
    CHECK(support::read_file(home_ / "project/answer.txt") == "forty-two\n");
  }

  [[nodiscard]] Outcome run(Words command, Words more = {}) const {
    std::string line = "cd " + shell_word(home_.string()) + " && GIT_CONFIG_GLOBAL=/dev/null";
    for (const Words& words : {command, more}) {
      for (const std::string& word : words) line += " " + shell_word(word);
    }
    const bool succeeded = std::system((line + " >log 2>&1").c_str()) == 0;
    return {succeeded, support::read_file(home_ / "log")};
  }

 private:
  void require(Words command) const {
    const Outcome outcome = run(command);
    INFO(outcome.output);
    REQUIRE(outcome.succeeded);
  }

  fs::path source_ = PADDOCK_SOURCE_DIR;
  support::TempDir temp_;
  fs::path home_ = temp_ / "my work";
};

}  // namespace

TEST_CASE("the quick start runs header-only after an install", "[consumer][long]") {
  const Consumer consumer;
  consumer.check_quick_start({consumer.installed()});
}

TEST_CASE("the quick start runs on the installed paddock::compiled and components", "[consumer]") {
  const Consumer consumer;
  consumer.check_quick_start({consumer.installed(), "-DCOMPONENTS=compiled;sqlite;redis;zstd;yaml"});
}

TEST_CASE("paddock::precompiled precompiles the umbrella header", "[consumer]") {
  const Consumer consumer;
  consumer.check_quick_start({consumer.installed(), "-DCOMPONENTS=compiled;precompiled"});
  const std::string header = "CMakeFiles/quickstart.dir/cmake_pch.hxx";
  CHECK((consumer.has(header + ".gch") || consumer.has(header + ".pch")));
}

TEST_CASE("the quick start builds with src.hpp and one compiler command", "[consumer]") {
  const Consumer consumer;
  const Outcome built = consumer.compile(
      "quickstart", {"-DPADDOCK_COMPILED", "app/quickstart.cpp", "app/definitions.cpp", "-lssl", "-lcrypto"});
  INFO(built.output);
  REQUIRE(built.succeeded);
  consumer.run_quick_start();
}

TEST_CASE("an agent without a sandbox runs header-only, without the sandbox's code", "[consumer]") {
  const Consumer consumer;
  const Outcome built = consumer.compile("plain", {"-H", "app/plain.cpp", "-lssl", "-lcrypto"});
  INFO(built.output);
  REQUIRE(built.succeeded);
  CHECK_THAT(built.output,
             support::contains("paddock/detail/engine/") && !support::contains("paddock/detail/workspace/"));
  CHECK(consumer.run({"build/plain"}).succeeded);
}

TEST_CASE("src.hpp names the macro that it needs", "[consumer]") {
  const Outcome built = Consumer().compile("definitions.i", {"-E", "app/definitions.cpp"});
  CHECK_FALSE(built.succeeded);
  CHECK_THAT(built.output, support::contains("needs -DPADDOCK_COMPILED"));
}

TEST_CASE("components build with their own src headers, in one file", "[consumer][long]") {
  const Consumer consumer;
  const Outcome built = consumer.compile(
      "bucket", {"-DPADDOCK_COMPILED", "app/bucket.cpp", "app/components.cpp", "-larchive", "-lssl", "-lcrypto"});
  INFO(built.output);
  REQUIRE(built.succeeded);
  CHECK(consumer.has("bucket"));
}

TEST_CASE("through FetchContent, paddock::compiled has only the named parts", "[consumer]") {
  const Consumer consumer;
  REQUIRE(consumer.configure({consumer.published(), "-C", packages, "-DCOMPONENTS=compiled"}).succeeded);
  const Outcome unnamed = consumer.build("bucket_objects");
  CHECK_FALSE(unnamed.succeeded);
  CHECK_THAT(unnamed.output, support::contains("add cloud to PADDOCK_COMPONENTS"));

  REQUIRE(consumer.configure({"-DPADDOCK_COMPONENTS=cloud"}).succeeded);
  const Outcome named = consumer.build("bucket_objects");
  INFO(named.output);
  CHECK(named.succeeded);
}

TEST_CASE("the quick start runs through FetchContent, which builds the library again", "[consumer][long]") {
  const Consumer consumer;
  consumer.check_quick_start(
      {consumer.published(), "-C", packages, "-DCOMPONENTS=compiled", "-DPADDOCK_COMPONENTS=cloud"});
  const Outcome named = consumer.build("bucket");
  INFO(named.output);
  CHECK(named.succeeded);
}

TEST_CASE("an unknown component is named, beside the real ones", "[consumer]") {
  const Consumer consumer;
  const Outcome outcome = consumer.configure({consumer.installed(), "-DCOMPONENTS=sqlight"});
  CHECK_FALSE(outcome.succeeded);
  CHECK_THAT(outcome.output, support::contains("'sqlight'") && support::contains("sqlite,"));
}

TEST_CASE("a consumer that lacks packages is told how to get them, and nothing is downloaded", "[consumer]") {
  const Consumer consumer;
  const std::string paddock = GENERATE(true, false) ? consumer.installed() : consumer.published();
  const support::TempDir empty;
  const Outcome outcome = consumer.configure(
      {paddock, "-DCMAKE_FIND_ROOT_PATH=" + empty.path().string(), "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"});
  CHECK_FALSE(outcome.succeeded);
  CHECK_THAT(outcome.output, support::contains("micromamba create") && support::contains("'nlohmann_json>=3.11'"));
  CHECK_THAT(outcome.output, !support::contains("Getting") && !support::contains("Fetching"));
}
