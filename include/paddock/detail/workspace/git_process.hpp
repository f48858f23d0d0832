#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/net/ascii.hpp>
#include <paddock/os/launch.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock::detail {

/// Git is missing, failed or took too long. The message is safe to print.
struct GitError : SandboxError {
  using SandboxError::SandboxError;
};

struct GitResult {
  bool ok = false;
  std::string out{};
  std::string errors{};

  /// The first line of the output, without its ending.
  [[nodiscard]] std::string line() const { return out.substr(0, out.find('\n')); }
};

/// A command's standard input and output. A descriptor takes the place of the text, and is used from its start.
struct GitStreams {
  std::string_view text{};
  const Fd* input = nullptr;
  const Fd* output = nullptr;
};

/// The non-empty pieces of `text` between separators.
inline std::vector<std::string_view> split_records(std::string_view text, char separator = '\n') {
  std::vector<std::string_view> records;
  while (!text.empty()) {
    if (const auto record = ascii::take_until(text, {&separator, 1}); !record.empty()) records.push_back(record);
  }
  return records;
}

/// Runs the host's git in one folder, with the user's own configuration, but with no hook, monitor or clean-up.
class Git {
 public:
  /// `time` is for each command.
  Git(std::filesystem::path folder, std::stop_token stop, Duration time = limits::command_time)
      : folder_(std::move(folder)), stop_(std::move(stop)), time_(time) {
    for (char** variable = environ; *variable != nullptr; ++variable) {
      std::string_view value = *variable;
      const auto name = ascii::take_until(value, "=");
      env_.emplace(name, value);
    }
    // A program that runs in a git hook inherits these, and they name another repository.
    for (const char* name :
         {"GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_COMMON_DIR",
          "GIT_NAMESPACE", "GIT_SHALLOW_FILE", "GIT_DIR", "GIT_WORK_TREE", "GIT_CONFIG", "GIT_QUARANTINE_PATH"}) {
      env_.erase(name);
    }
    env_["GIT_TERMINAL_PROMPT"] = "0";
    configure("protocol.ext.allow", "never");
    configure("core.hooksPath", "/dev/null");
    configure("core.fsmonitor", "false");
    configure("maintenance.auto", "false");
  }

  /// The same, for work that needs no network. A partial clone would otherwise fetch any object that it lacks.
  static Git offline(std::filesystem::path folder, std::stop_token stop) {
    Git git(std::move(folder), std::move(stop));
    git.env_["GIT_ALLOW_PROTOCOL"] = "none";
    git.env_["GIT_NO_LAZY_FETCH"] = "1";
    git.env_["GIT_NO_REPLACE_OBJECTS"] = "1";
    git.env_["GIT_OPTIONAL_LOCKS"] = "0";
    return git;
  }

  void set_variable(const std::string& name, std::string value) { env_[name] = std::move(value); }

  /// In the environment, a value is neither an argument that could pass for an option nor written to a file.
  void configure(std::string_view key, std::string value) {
    std::string& count = env_["GIT_CONFIG_COUNT"];
    const auto index = ascii::number<unsigned>(count).value_or(0);
    env_["GIT_CONFIG_KEY_" + std::to_string(index)] = key;
    env_["GIT_CONFIG_VALUE_" + std::to_string(index)] = std::move(value);
    count = std::to_string(index + 1);
  }

  /// Throws GitError only if git cannot be run, or does not finish.
  [[nodiscard]] GitResult attempt(std::vector<std::string> arguments, const GitStreams& streams = {}) const {
    const Fd text = memory_file();
    const Fd out = memory_file();
    const Fd errors = memory_file();
    os_check(write_all(text, streams.text) ? 0 : -1, "cannot give git its input");
    const Fd& input = streams.input != nullptr ? *streams.input : text;
    ::lseek(input.get(), 0, SEEK_SET);
    // It starts outside the folder, so that a relative entry of the PATH cannot find a program there.
    arguments.insert(arguments.begin(), {"git", "-C", folder_.native()});
    const int output = streams.output != nullptr ? streams.output->get() : out.get();
    Child child =
        start({.argv = std::move(arguments), .env = env_, .descriptors = {input.get(), output, errors.get()}});
    const auto deadline = std::chrono::steady_clock::now() + time_;
    while (!await_exit(child.handle(), 20)) {
      if (!stop_.stop_requested() && std::chrono::steady_clock::now() < deadline) continue;
      child.signal_group(SIGKILL);
      throw_if_stopped(stop_);
      throw GitError("git did not finish in time");
    }
    for (const Fd* file : {&out, &errors}) ::lseek(file->get(), 0, SEEK_SET);
    return {child.wait() == 0, read_all(out), read_all(errors)};
  }

  /// Throws GitError, with git's own words, if it fails.
  GitResult run(std::vector<std::string> arguments, const GitStreams& streams = {}) const {  // NOLINT(*-use-nodiscard)
    GitResult result = attempt(std::move(arguments), streams);
    if (result.ok) return result;
    std::string said;
    for (const auto line : split_records(result.errors)) said += concat({said.empty() ? "" : "; ", line});
    throw GitError("git says: " + printable(abridge(said, 600)));
  }

 private:
  static Fd memory_file() { return Fd(os_check(::memfd_create("git", MFD_CLOEXEC), "cannot capture git's output")); }

  static Child start(const Launch& plan) {
    try {
      return launch(plan);
    } catch (const LaunchError& error) {
      throw GitError(concat({"cannot run git, which must be on the PATH: ", error.code().message()}));
    }
  }

  std::filesystem::path folder_;
  std::stop_token stop_;
  Duration time_;
  std::map<std::string, std::string> env_;
};

}  // namespace paddock::detail
