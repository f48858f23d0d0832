#pragma once

#include <atomic>
#include <concepts>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/docker/engine.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail::docker {

inline constexpr const char* sandbox_label = "paddock.sandbox";
inline constexpr const char* role_label = "paddock.role";
inline constexpr const char* format_label = "paddock.format";

/// The version of how a sandbox is laid out in an engine.
inline constexpr const char* parts_format = "1";

/// Identifies one container or volume of a sandbox.
struct Part {
  std::string sandbox;
  std::string role;

  [[nodiscard]] std::string name() const { return concat({"paddock-", sandbox, "-", role}); }
  [[nodiscard]] Json labels() const {
    return {{sandbox_label, sandbox}, {role_label, role}, {format_label, parts_format}};
  }
};

/// If another process's sweep has just removed the new volume, the engine makes it again.
inline Json volume_mount(const Part& volume, std::string_view target, bool writable = true) {
  return {{"Type", "volume"},
          {"Source", volume.name()},
          {"Target", target},
          {"ReadOnly", !writable},
          {"VolumeOptions", {{"NoCopy", true}, {"Labels", volume.labels()}}}};
}

/// `source` is a path on the engine's machine. Mounts beneath it are left out, because they could not be read-only.
inline Json bind_mount(std::string_view source, std::string_view target, bool writable) {
  for (const std::string_view path : {source, target}) {
    if (to_utf8(path) == path) continue;
    throw UserError(concat({"Docker cannot mount or protect '", printable(path), "': the name is not UTF-8"}));
  }
  return {{"Type", "bind"},
          {"Source", source},
          {"Target", target},
          {"ReadOnly", !writable},
          {"BindOptions", {{"NonRecursive", true}}}};
}

/// Returns when the container and its processes are gone.
inline void remove_container(const Engine& engine, const std::string& id) {
  HttpResponse response = engine.send("DELETE", concat({"/containers/", id, "?force=true&v=true"}));
  // The engine is removing it already.
  if (response.status == conflict)
    response = engine.send("POST", concat({"/containers/", id, "/wait?condition=removed"}));
  if (response.status != not_found) engine.expect(response, "remove a container");
}

/// The engine gets a second, late report of each pause and resumption, and believes it. So it may briefly be wrong
/// about a container's state, and refuse a request. A refused request changes nothing, so it is safe to retry.
template <std::invocable Request>
auto despite_late_pause_reports(const Request& request) {
  return retry<PauseStateError>({.time = limits::docker_pause_time, .first_pause = Duration(10)}, {}, request);
}

struct ContainerSpec {
  Part part;
  std::string image{};
  std::string user = "0:0";
  Json host = Json::object();  ///< Members of the API's HostConfig, over the defaults.
  std::string seccomp{};       ///< A profile in place of the engine's.
};

struct ExecSpec {
  std::vector<std::string> argv{};
  std::vector<std::string> env{};
  std::string user{};  ///< By default, the container's.
  bool input = true;
  bool terminal = false;
};

struct Exec {
  std::string id;
  Channel channel;
};

/// The container has stopped, or was removed.
struct ContainerGoneError : SandboxUnavailableError {
  ContainerGoneError() : SandboxUnavailableError("the sandbox's Docker container has stopped") {}
};

/// A running container with no network or privileges, unless its spec adds some. Thread-safe.
///
/// Its first process only waits for the end of its input, which this object holds open. So if this process dies, the
/// container stops, and the engine removes it.
class Container {
 public:
  /// Throws SandboxBusyError if the name is taken. It cannot be cancelled, since that could leak a container.
  Container(std::shared_ptr<const Engine> engine, const ContainerSpec& spec) : engine_(std::move(engine)) {
    const auto created = engine_->send("POST", "/containers/create?name=" + spec.part.name(), configuration(spec));
    if (created.status == conflict) {
      throw SandboxBusyError(concat({"the sandbox ", spec.part.sandbox, " is open in another session or process"}));
    }
    const Json answer = engine_->expect(created, "create a container");
    id_ = string_member(answer, "Id");
    try {
      main_input_.emplace(engine_->attach(path("/attach?stream=true&stdin=true&stdout=true"), {}, false));
      engine_->expect(engine_->send("POST", path("/start")), "start a container (the image needs /bin/sh)");
    } catch (...) {
      ignoring_errors([&] { remove(); });
      throw;
    }
  }

  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;
  ~Container() {
    ignoring_errors([&] { remove(); });
  }

  [[nodiscard]] const Engine& engine() const { return *engine_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] std::string path(std::string_view rest) const { return concat({"/containers/", id_, rest}); }
  [[nodiscard]] Json inspect() const { return expect(engine_->send("GET", path("/json")), "inspect a container"); }

  /// Like `Engine::expect`, but throws ContainerGoneError where that is the cause.
  Json expect(const HttpResponse& response, std::string_view action) const {  // NOLINT(*-use-nodiscard)
    if (!response.ok() && !is_running()) throw ContainerGoneError();
    return engine_->expect(response, action);
  }

  [[nodiscard]] Exec exec(const ExecSpec& spec) const {
    // The usual keys for detaching, Ctrl-P and Ctrl-Q, belong to the command.
    const Json request{
        {"Cmd", spec.argv},          {"Env", spec.env},
        {"User", spec.user},         {"Tty", spec.terminal},
        {"AttachStdin", spec.input}, {"AttachStdout", true},
        {"AttachStderr", true},      {"DetachKeys", "ctrl-^,ctrl-_,ctrl-],ctrl-@,ctrl-_,ctrl-^,ctrl-@,ctrl-]"}};
    std::string id(string_member(expect(engine_->send("POST", path("/exec"), request), "start a process"), "Id"));
    Channel channel =
        engine_->attach(concat({"/exec/", id, "/start"}), {{"Detach", false}, {"Tty", spec.terminal}}, spec.terminal);
    return {std::move(id), std::move(channel)};
  }

  /// Like `exec`, for a container that gets paused. The process must at once print something of paddock's own.
  [[nodiscard]] Exec exec_between_pauses(const ExecSpec& spec, Duration idle) const {
    return despite_late_pause_reports([&] {
      Exec started = exec(spec);
      // Once the engine has accepted the request, it can only refuse in the output.
      const auto first = started.channel.peek(idle);
      if (first && !first->is_error && first->bytes.starts_with("Container ") &&
          ascii::contains(first->bytes, "is paused")) {
        engine_->refuse("start a process", ascii::trim(first->bytes));
      }
      return started;
    });
  }

  /// Runs a process through `exec_between_pauses`, and gives its standard output to `take` for as long as that returns
  /// true. Errors are ignored, so the caller must check that the output is complete.
  template <std::predicate<std::string_view> Take>
  void read_output(const ExecSpec& spec, Duration idle, const Take& take) const {
    ignoring_errors([&] {
      Exec started = exec_between_pauses(spec, idle);
      while (const auto piece = started.channel.read(idle)) {
        if (!piece->is_error && !take(piece->bytes)) return;
      }
    });
  }

  /// Like `read_output`, but collects the output. It stops once there is more than `max_bytes`.
  [[nodiscard]] std::string output_of(const ExecSpec& spec, Duration idle, std::size_t max_bytes) const {
    std::string output;
    read_output(spec, idle, [&](std::string_view bytes) { return output.append(bytes).size() <= max_bytes; });
    return output;
  }

  /// Returns the status of a process whose output has ended, or nothing if the container was removed first.
  [[nodiscard]] std::optional<int> exit_code(const Exec& exec) const {
    Backoff backoff({.time = engine_->idle_timeout(), .first_pause = Duration(20)});
    do {
      const auto response = engine_->send("GET", concat({"/exec/", exec.id, "/json"}));
      if (removed_ || response.status == not_found || response.status == conflict) return std::nullopt;
      const Json state = engine_->expect(response, "tell how a command ended");
      if (member(state, "ExitCode").is_number()) return static_cast<int>(number_member(state, "ExitCode"));
    } while (backoff.wait());
    engine_->fail("lost the connection to a command");
  }

  void set_paused(bool paused) const {
    despite_late_pause_reports(
        [&] { expect(engine_->send("POST", path(paused ? "/pause" : "/unpause")), "pause or resume a container"); });
  }

  void remove() {
    removed_ = true;
    const std::lock_guard lock(removing_);
    if (!gone_) remove_container(*engine_, id_);
    gone_ = true;
    main_input_.reset();
  }

  [[nodiscard]] bool removed() const { return removed_; }

 private:
  /// Podman joins a mount's members into one line without quoting them, so a name could add members of its own.
  static void check_names_for_podman(const Json& mounts) {
    for (const Json& mount : mounts) {
      for (const std::string_view path : {string_member(mount, "Source"), string_member(mount, "Target")}) {
        if (path.find_first_of(",\"\r\n") == std::string_view::npos) continue;
        throw UserError(concat({"Podman cannot mount or protect '", printable(path),
                                "': the name has a comma, a double quote or a line break"}));
      }
    }
  }

  /// Podman would raise these two to about a million, and fails where it may not.
  static void keep_own_rlimits(Json& host) {
    for (const auto& [name, resource] :
         {std::pair("nofile", os::Resource::open_files), std::pair("nproc", os::Resource::processes)}) {
      const auto own = os::limit_on(resource);
      if (!own || own->hard == UINT64_MAX) continue;
      host["Ulimits"].push_back({{"Name", name}, {"Soft", own->hard}, {"Hard", own->hard}});
    }
  }

  [[nodiscard]] Json configuration(const ContainerSpec& spec) const {
    Json host{{"AutoRemove", true},
              {"NetworkMode", "none"},
              {"CapDrop", Json::array({"ALL"})},
              {"SecurityOpt", Json::array({"no-new-privileges"})},
              {"Init", false},
              {"LogConfig", {{"Type", "none"}}}};
    host.update(spec.host);
    if (engine_->is_podman()) check_names_for_podman(member(host, "Mounts"));
    if (engine_->is_podman() && engine_->is_local()) keep_own_rlimits(host);
    if (!spec.seccomp.empty()) host["SecurityOpt"].push_back("seccomp=" + spec.seccomp);
    // `wait` reaps orphans meanwhile.
    return {{"Image", spec.image},
            {"User", spec.user},
            {"WorkingDir", "/"},
            {"Entrypoint", Json::array({"/bin/sh", "-c"})},
            {"Cmd", Json::array({"exec 3<&0; read -r line <&3 & wait $!"})},
            {"AttachStdin", true},
            {"OpenStdin", true},
            {"StdinOnce", true},
            {"Healthcheck", {{"Test", Json::array({"NONE"})}}},
            {"Labels", spec.part.labels()},
            {"HostConfig", std::move(host)}};
  }

  [[nodiscard]] bool is_running() const {
    const auto response = engine_->send("GET", path("/json"));
    if (removed_ || response.status == not_found) return false;
    return member(member(engine_->expect(response, "inspect a container"), "State"), "Running") == true;
  }

  std::shared_ptr<const Engine> engine_;
  std::string id_;
  std::atomic<bool> removed_ = false;
  std::mutex removing_;  // Guards the next two members.
  bool gone_ = false;
  std::optional<Channel> main_input_;
};

}  // namespace paddock::detail::docker
