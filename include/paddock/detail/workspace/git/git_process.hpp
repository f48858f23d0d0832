#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/program_output.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock::detail {

/// Git is missing, failed or took too long. The message is safe to print.
struct GitError : SandboxError {
  using SandboxError::SandboxError;
};

/// The non-empty pieces of `text` between separators.
inline std::vector<std::string_view> split_records(std::string_view text, char separator = '\n') {
  return ascii::split(text, {&separator, 1});
}

/// Runs the host's git in one folder, with the user's own configuration, but with no hook, monitor or clean-up.
class Git {
 public:
  /// `time` is for each command.
  Git(std::filesystem::path folder, std::stop_token stop, Duration time = limits::command_time)
      : folder_(std::move(folder)), stop_(std::move(stop)), time_(time) {
    for (std::string_view value : os::environment()) {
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

  /// Creates a Git that cannot use the network. A partial clone would otherwise fetch missing objects.
  static Git offline(std::filesystem::path folder, std::stop_token stop) {
    Git git(std::move(folder), std::move(stop));
    git.env_["GIT_ALLOW_PROTOCOL"] = "none";
    git.env_["GIT_NO_LAZY_FETCH"] = "1";
    git.env_["GIT_NO_REPLACE_OBJECTS"] = "1";
    git.env_["GIT_OPTIONAL_LOCKS"] = "0";
    return git;
  }

  void set_variable(const std::string& name, std::string value) { env_[name] = std::move(value); }

  /// Passes a setting through the environment, so that it cannot be mistaken for an option and is not written to a
  /// file.
  void configure(std::string_view key, std::string value) {
    std::string& count = env_["GIT_CONFIG_COUNT"];
    const auto index = ascii::number<unsigned>(count).value_or(0);
    env_["GIT_CONFIG_KEY_" + std::to_string(index)] = key;
    env_["GIT_CONFIG_VALUE_" + std::to_string(index)] = std::move(value);
    count = std::to_string(index + 1);
  }

  /// Throws GitError only if git cannot be run, or does not finish.
  [[nodiscard]] ProgramResult attempt(std::vector<std::string> arguments, const ProgramStreams& streams = {}) const {
    // It starts outside the folder, so that a relative entry of the PATH cannot find a program there.
    arguments.insert(arguments.begin(), {"git", "-C", folder_.native()});
    try {
      auto result = run_program({.argv = std::move(arguments), .env = env_}, streams, time_, stop_);
      if (!result) throw GitError("git did not finish in time");
      return *std::move(result);
    } catch (const std::system_error& error) {
      throw GitError(concat({"cannot run git, which must be on the PATH: ", error.code().message()}));
    }
  }

  /// Runs git, and throws GitError with git's message if it fails.
  ProgramResult run(std::vector<std::string> arguments,
                    const ProgramStreams& streams = {}) const {  // NOLINT(*-use-nodiscard)
    ProgramResult result = attempt(std::move(arguments), streams);
    if (result.ok) return result;
    std::string message;
    for (const auto line : split_records(result.errors)) message += concat({message.empty() ? "" : "; ", line});
    throw GitError("git failed: " + printable(abridge(message, 600)));
  }

  /// Runs git with `input` on its standard input, and returns its output. It throws as `run` does.
  [[nodiscard]] std::string output(std::vector<std::string> arguments, std::string_view input = {}) const {
    return run(std::move(arguments), {.text = input}).out;
  }

 private:
  std::filesystem::path folder_;
  std::stop_token stop_;
  Duration time_;
  std::map<std::string, std::string> env_;
};

}  // namespace paddock::detail
