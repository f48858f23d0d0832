#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <paddock/detail/platform/launch.hpp>

#include "support/local_service.hpp"
#include "support/model_server.hpp"

// Runs the built programs as a person does.
namespace program_test {

namespace fs = std::filesystem;
namespace script = pd::script;
using pd::Json;
using support::contains;
using support::ModelServer;
using support::read_file;
using support::write_file;
using Words = std::vector<std::string>;

inline const std::string paddock_path = PADDOCK_BINARY_DIR "/bin/paddock";

inline script::Reply exec(const std::string& command) {
  return script::call("exec_command", Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
}

inline script::Reply add_file(const std::string& path, const std::string& line) {
  return script::custom_call("apply_patch",
                             "*** Begin Patch\n*** Add File: " + path + "\n+" + line + "\n*** End Patch\n");
}

struct Ended {
  int status = 0;
  std::string out{};
  std::string err{};

  /// Throws unless standard output is exactly one value.
  [[nodiscard]] Json json() const { return Json::parse(out); }
  [[nodiscard]] std::string id() const { return json().at("run_id"); }
};

enum class Attached : std::uint8_t { files, terminal, closed_pipe, full_pipe };

/// A program that has started.
class Running {
 public:
  Running(pd::detail::Launch plan, Attached attached) : child_(start(plan, attached)) {}

  void signal(int number) const { ::kill(child_.pid(), number); }
  [[nodiscard]] bool ended() const { return pd::detail::await_exit(child_.handle(), 0); }
  void type(std::string_view keys) const { pd::detail::write_all(terminal_, keys); }

  /// Waits until `text` is shown, after whatever was last awaited.
  void await(std::string_view text) {
    support::wait_until([&] {
      const bool is_all = ended();
      const std::string so_far = shown() + read_file(files_ / "err");
      const auto at = so_far.find(text, awaited_);
      if (at == std::string::npos && is_all) FAIL("it ended without showing " << text << ":\n" << so_far);
      if (at != std::string::npos) awaited_ = at + text.size();
      return at != std::string::npos;
    });
  }

  Ended wait() {
    support::wait_until([&] { return shown(), ended(); });
    return {child_.wait().value(), shown(), read_file(files_ / "err")};
  }

 private:
  pd::detail::Child start(pd::detail::Launch& plan, Attached attached) {
    using pd::detail::Fd;
    const auto open = [](const fs::path& path) {
      return Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0600));
    };
    const Fd in = open("/dev/null");
    const Fd err = open(files_ / "err");
    Fd out = open(files_ / "out");
    if (attached == Attached::closed_pipe || attached == Attached::full_pipe) {
      std::array<int, 2> ends{};
      REQUIRE(::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0);
      Fd reader(ends[0]);
      out = Fd(ends[1]);
      while (::write(out.get(), "x", 1) == 1) continue;
      if (attached == Attached::full_pipe) unread_ = std::move(reader);
    }
    plan.descriptors = {in.get(), out.get(), err.get()};
    if (attached == Attached::terminal) {
      terminal_ = Fd(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK));
      REQUIRE(::unlockpt(terminal_.get()) == 0);
      out = open(::ptsname(terminal_.get()));
      plan.descriptors.assign(3, out.get());
      plan.terminal = true;
    }
    return pd::detail::launch(plan);
  }

  std::string shown() {
    if (!terminal_) return read_file(files_ / "out");
    std::array<char, 4096> buffer{};
    for (ssize_t got = 0; (got = ::read(terminal_.get(), buffer.data(), buffer.size())) > 0;) {
      screen_.append(buffer.data(), static_cast<std::size_t>(got));
    }
    return screen_;
  }

  support::TempDir files_;
  pd::detail::Fd terminal_;
  pd::detail::Fd unread_;
  std::string screen_;
  std::size_t awaited_ = 0;
  pd::detail::Child child_;
};

/// Someone with a home folder, a project and a key.
struct User {
  static constexpr const char* key = "sk-test-0123456789abcdefghij";

  User() {
    write_file(project / "notes.txt", "one\n");
    // The program needs the same suppressions as the tests.
    if (const char* options = std::getenv("TSAN_OPTIONS")) env["TSAN_OPTIONS"] = options;
  }
  explicit User(const ModelServer& server) : User() { use(server); }

  void use(const ModelServer& server) { env["OPENAI_BASE_URL"] = server.url(); }

  [[nodiscard]] Running start(Words words, Attached attached = Attached::files) const {
    words.insert(words.begin(), paddock_path);
    return {{.argv = std::move(words), .env = env, .cwd = cwd}, attached};
  }

  Ended operator()(Words words) const { return start(std::move(words)).wait(); }

  /// The same, and it must end with `status`.
  Ended operator()(int status, const Words& words) const {
    Ended ended = (*this)(words);
    INFO(ended.out << ended.err);
    REQUIRE(ended.status == status);
    return ended;
  }

  /// In a script, `$PADDOCK` is the program.
  [[nodiscard]] Ended shell(const std::string& text) const {
    return Running({.argv = {"/bin/sh", "-c", text}, .env = env, .cwd = cwd}, Attached::files).wait();
  }

  support::TempDir home;
  fs::path project = fs::canonical(home.path()) / "my проект";
  fs::path state = home / ".local/state/paddock";
  fs::path cwd = home.path();
  std::map<std::string, std::string> env{{"PATH", std::getenv("PATH")}, {"HOME", home.path()}, {"OPENAI_API_KEY", key},
                                         {"PADDOCK", paddock_path},     {"NO_COLOR", "1"},     {"TERM", "xterm"}};
};

/// The command that follows `label` in what the program said.
inline std::string offered(const std::string& said, const std::string& label) {
  const auto at = said.find("\n" + label);
  REQUIRE(at != std::string::npos);
  const auto start = at + 1 + label.size();
  return said.substr(start, said.find('\n', start) - start);
}

inline std::string last_request(const ModelServer& server) { return server.requests().back().body; }

}  // namespace program_test
