#pragma once

#include <algorithm>
#include <csignal>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/stores/cloud/cloud_folder.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock::detail::cloud {

/// Runs rclone under a shell that kills it and unmounts its folder when a pipe from this process delivers a line or
/// closes. rclone therefore ends with this process, even after SIGKILL. PR_SET_PDEATHSIG would tie it to one thread.
class RcloneProcess {
 public:
  static constexpr int not_found = 127;

  RcloneProcess(Launch plan, const Fd& input, const Fd& output, const Fd& folder_lock)
      : shutdown_pipe_(make_pipe()), shell_([&] {
          plan.argv.insert(plan.argv.begin(), {"/bin/sh", "-c", script, "paddock-rclone"});
          plan.descriptors = {shutdown_pipe_.reader.get(), output.get(), log_.get(), input.get(), folder_lock.get()};
          return launch(plan);
        }()) {}

  ~RcloneProcess() {
    if (!shell_.handle()) return;
    write_all(shutdown_pipe_.writer, "\n");
    if (!await_exit(shell_.handle(), 10'000)) shell_.signal_group(SIGKILL);
  }

  /// Returns the exit code if the process ends within the time.
  std::optional<int> wait(int milliseconds) {
    if (shell_.handle() && await_exit(shell_.handle(), milliseconds)) code_ = shell_.wait().value_or(1);
    return code_;
  }

  /// Returns what rclone has logged since the last call.
  std::string take_log() {
    std::string text(os::seek(log_, os::From::here).value_or(0), '\0');
    text.resize(os::read_at(log_, text, 0).value_or(0));
    os::seek(log_, os::From::start);
    return text;
  }

 private:
  static constexpr const char* script = R"(exec 5<&0
"$@" <&3 4<&- 5<&- & rclone=$!
{ read -r line; kill -KILL $rclone; } <&5 4<&- 2>/dev/null & watcher=$!
wait $rclone 2>/dev/null; code=$?
kill $watcher 2>/dev/null; wait 2>/dev/null
fusermount3 -u -z "$PWD/mount" 2>/dev/null
exit $code)";

  // The log's size is limited, because commands can make rclone report any number of errors.
  Fd log_ = os_check(os::make_memory_file("rclone", limits::rclone_log_bytes), "cannot capture its output");
  Pipe shutdown_pipe_;
  Child shell_;
  std::optional<int> code_;
};

/// Runs rclone on one remote, in a work folder. It gets the remote's settings in an environment of its own, which
/// keeps credentials out of arguments and files, and keeps the user's own configuration out of it.
class Rclone {
 public:
  Rclone(std::filesystem::path program, RcloneRemote remote, const WorkFolder& folder)
      : program_(std::move(program)), remote_(std::move(remote)), folder_(folder.path()), lock_(folder.lock().get()) {}

  [[nodiscard]] std::string target() const { return "cloud:" + remote_.root; }
  [[nodiscard]] std::string quoted_url() const { return concat({"'", printable(remote_.url), "'"}); }

  [[nodiscard]] std::unique_ptr<RcloneProcess> start(const std::vector<std::string>& arguments, const Fd& input = {},
                                                     const Fd& output = {}) const {
    try {
      const Fd nothing = os_check(os::open("/dev/null", Open::read_write), "cannot open /dev/null");
      const Fd lock = os_check(os::duplicate(lock_), "cannot pass a lock");
      return std::make_unique<RcloneProcess>(plan(arguments), input ? input : nothing, output ? output : nothing, lock);
    } catch (const std::system_error& error) {
      throw CloudError(CloudError::Kind::other, concat({"cannot start rclone: ", error.what()}));
    }
  }

  /// Runs rclone to completion. `verb` describes the operation in an error message, as in "copy from".
  void run(std::string_view verb, const std::vector<std::string>& arguments, const std::stop_token& stop,
           const Fd& input = {}, const Fd& output = {}) const {
    const auto process = start(arguments, input, output);
    while (!process->wait(20)) throw_if_stopped(stop);
    if (process->wait(0) != 0) throw failure(verb, *process);
  }

  /// Works like `run`, and returns the output as a file that is positioned at its start.
  [[nodiscard]] Fd output_of(std::string_view verb, const std::vector<std::string>& arguments,
                             const std::stop_token& stop) const {
    Fd output = os::make_memory_file("rclone");
    if (!output) throw CloudError(CloudError::Kind::other, "cannot capture the output of rclone");
    run(verb, arguments, stop, {}, output);
    os::seek(output, os::From::start);
    return output;
  }

  /// An older rclone would ignore the settings that it does not know, and then look for credentials by itself.
  void check_version(const std::stop_token& stop) const {
    const std::string output = read_all(output_of("use", {"version"}, stop));
    std::string_view rest = output;
    const std::string_view line = ascii::take_until(rest, "\n");
    rest = line;
    ascii::take_until(rest, "v");
    const int first = ascii::number<int>(ascii::take_until(rest, ".")).value_or(0);
    const int second = ascii::number<int>(ascii::take_until(rest, ".-")).value_or(0);
    if (std::pair(first, second) >= std::pair(1, 69)) return;
    throw CloudError(CloudError::Kind::no_rclone, concat({"cannot use ", quoted_url(), ": ", requirement, ", not '",
                                                          printable(abridge(line, 100)), "'"}));
  }

  /// Returns the error that describes why `process` has ended.
  [[nodiscard]] CloudError failure(std::string_view verb, RcloneProcess& process) const {
    using Kind = CloudError::Kind;
    const std::string log = log_tail(process);
    const auto log_contains = [&](std::initializer_list<std::string_view> markers) {
      return std::ranges::any_of(markers, [&](std::string_view marker) { return ascii::contains(log, marker); });
    };
    const auto error = [&](Kind kind, std::string_view cause) {
      return CloudError(kind, concat({"cannot ", verb, " ", quoted_url(), ": ", cause, " (", log, ")"}));
    };
    if (process.wait(0) == RcloneProcess::not_found || log_contains({"unknown flag"})) {
      return error(Kind::no_rclone, requirement);
    }
    if (log_contains({"failed to mount FUSE", "fusermount"}))
      return error(Kind::no_fuse, "FUSE does not work; use cloud_copy");
    if (log_contains({"StatusCode: 401", "StatusCode: 403", "RESPONSE 401", "RESPONSE 403", "Error 401", "Error 403",
                      "(401 ", "InvalidAccessKeyId", "ExpiredToken", "oauth2: cannot fetch token: 4",
                      "decode account key"})) {
      return error(Kind::credentials, "the credentials are wrong, or do not allow it");
    }
    if (log_contains({"directory not found", "NoSuchBucket", "ContainerNotFound"}))
      return error(Kind::missing, "it is not there");
    if (log_contains({"dial tcp", "timeout", "connection re", "StatusCode: 5", "RESPONSE 5"})) {
      return error(Kind::unreachable, "the service cannot be reached");
    }
    return error(Kind::other, "rclone failed");
  }

  /// Returns the end of the process's log, with secrets redacted.
  [[nodiscard]] std::string log_tail(RcloneProcess& process) const {
    std::string log = redact_secrets(process.take_log());
    for (const auto& [name, secret] : remote_.secrets) log = secret.redact(std::move(log));
    // rclone quotes URLs, in which the parts of a SAS token come in another order.
    for (auto at = log.find("sig="); at != std::string::npos; at = log.find("sig=", at + 1)) {
      log.replace(at + 4, log.find_first_of("&\" \n", at) - at - 4, mask_mark);
    }
    std::ranges::replace(log, '\n', ' ');
    return printable(utf8_tail(ascii::trim(log), 900));
  }

 private:
  static constexpr std::string_view requirement = "it needs rclone 1.69 or later on the PATH";

  [[nodiscard]] Launch plan(const std::vector<std::string>& arguments) const {
    Launch plan{.argv = {program_, "--config=", "--cache-dir=cache", "--log-format=", "--retries=1",
                         "--low-level-retries=3", "--contimeout=10s", "--timeout=1m"},
                .env = {{"HOME", folder_}, {"TMPDIR", folder_}, {"AWS_EC2_METADATA_DISABLED", "true"}},
                .cwd = folder_};
    if (!remote_.ca_file.empty()) plan.argv.push_back("--ca-cert=" + remote_.ca_file.native());
    plan.argv.insert(plan.argv.end(), arguments.begin(), arguments.end());
    for (const char* name : {"PATH", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
                             "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
      if (std::string value = ascii::variable(name); !value.empty()) plan.env[name] = std::move(value);
    }
    const auto set = [&](std::string_view name, const std::string& value) {
      if (!value.empty()) plan.env["RCLONE_CONFIG_CLOUD_" + ascii::upper(name)] = value;
    };
    for (const auto& [name, value] : remote_.settings) set(name, value);
    for (const auto& [name, secret] : remote_.secrets) set(name, secret.reveal());
    return plan;
  }

  std::filesystem::path program_;
  RcloneRemote remote_;
  std::filesystem::path folder_;
  int lock_;  // The work folder's lock, which outlives this object.
};

}  // namespace paddock::detail::cloud
