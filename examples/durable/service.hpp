#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/net/http.hpp>

// Servers and workers on this machine, for the example, its benchmark and the tests.
namespace fleet {

namespace fs = std::filesystem;
namespace pd = paddock;

using Variables = std::map<std::string, std::string>;

struct MissingProgram : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A new folder, which goes with all that it holds. Others may pass through it, as a sandbox's user must.
class Scratch {
 public:
  Scratch() {
    std::string name = fs::temp_directory_path() / "paddock-fleet-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make a temporary folder");
    path_ = name;
    fs::permissions(path_, fs::perms::others_exec, fs::perm_options::add);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// A new socket that is bound to `address`, or an empty descriptor if the address is in use.
template <class Address>
pd::detail::Fd bound_socket(int family, const Address& address) {
  pd::detail::Fd socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return {};
  return socket;
}

/// A port of 127.0.0.1 on which nothing listens now, and which no other caller gets while this process lives.
inline std::uint16_t free_port() {
  static std::mutex mutex;
  static std::vector<pd::detail::Fd> locks;
  // These lie below the ports that Linux assigns by itself, so no connection takes one before its server has started.
  std::uniform_int_distribution<std::uint16_t> ports(20'000, 32'767);
  std::random_device random;
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const std::uint16_t port = ports(random);
    // An abstract socket serves as a lock: its name is released when the process ends.
    sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
    ("paddock-port-" + std::to_string(port)).copy(&name.sun_path[1], sizeof name.sun_path - 1);
    pd::detail::Fd lock = bound_socket(AF_UNIX, name);
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    if (!lock || !bound_socket(AF_INET, address)) continue;
    const std::lock_guard guard(mutex);
    locks.push_back(std::move(lock));
    return port;
  }
  throw std::runtime_error("there is no free port");
}

inline std::string local_url(std::uint16_t port) { return "http://127.0.0.1:" + std::to_string(port); }

/// The status is 0 if nothing answers.
inline pd::detail::HttpResponse request(std::string_view method, const std::string& url, std::string_view json = {}) {
  pd::detail::HttpRequest sent{.method = method, .headers = {{"Accept", "application/json"}}};
  if (!json.empty()) {
    sent.headers.emplace_back("Content-Type", "application/json");
    sent.body = {json};
  }
  try {
    return pd::detail::HttpClient(url, {.proxy = ""}).send(sent);
  } catch (const pd::HttpError&) {
    return {};
  }
}

/// A child process. It is killed when this goes, or when the thread that started it ends.
class Service {
 public:
  /// Its output is added to the file `log`.
  Service(const std::vector<std::string>& command, const Variables& variables, fs::path log)
      : name_(command.at(0)), log_(std::move(log)) {
    for (const auto& [name, value] : variables) words_.push_back(std::string(name).append("=").append(value));
    words_.insert(words_.end(), command.begin(), command.end());
    spawn();
  }

  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service() { kill(); }

  [[nodiscard]] pid_t pid() const { return pid_; }

  void signal(int number) const {
    if (!status_) ::kill(pid_, number);
  }

  /// Waits for its end, and gives its exit code, or -1 after a signal.
  int wait() {
    reap(0);
    return *status_;
  }

  void kill() {
    signal(SIGKILL);
    wait();
  }

  /// Returns once `ready` holds. Throws if the process ends first, or after two minutes.
  void await(const std::function<bool()>& ready) {
    if (!gets_ready(ready)) throw std::runtime_error(name_ + " did not get ready:\n" + output());
  }

  /// The same for a server that has just been started. One that does not come up is started again, twice at most.
  /// The folder `new_data`, which a failed start may have left half written, is emptied first.
  void await_start(const std::function<bool()>& ready, const fs::path& new_data = {}) {
    for (int restarts = 0; restarts < 2; ++restarts) {
      if (gets_ready(ready)) return;
      std::cerr << name_ << " did not get ready, and is started again. Its output:\n" << output();
      kill();
      if (!new_data.empty()) {
        fs::remove_all(new_data);
        fs::create_directory(new_data);
      }
      spawn();
    }
    await(ready);
  }

  [[nodiscard]] std::string output() const {
    std::ostringstream text;
    text << std::ifstream(log_).rdbuf();
    return text.str();
  }

 private:
  static constexpr int not_found = 127;

  void spawn() {
    std::vector<char*> arguments(words_.size() + 1);
    for (std::size_t i = 0; i < words_.size(); ++i) arguments[i] = words_[i].data();

    const pid_t child = ::fork();
    if (child < 0) throw std::runtime_error("cannot fork");
    if (child > 0) {
      pid_ = child;
      status_.reset();
      return;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::setpgid(0, 0);  // so that Ctrl-C reaches only the parent, which stops its children in order
    const int output = ::open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    ::dup2(output, STDOUT_FILENO);
    ::dup2(output, STDERR_FILENO);
    ::execvp(arguments[0], arguments.data());
    ::_exit(not_found);
  }

  bool gets_ready(const std::function<bool()>& ready) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    for (reap(WNOHANG); status_ || !ready(); reap(WNOHANG)) {
      if (status_ == not_found) throw MissingProgram(name_ + " on PATH");
      if (status_ || std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return true;
  }

  void reap(int flags) {
    int status = 0;
    if (!status_ && ::waitpid(pid_, &status, flags) != 0) status_ = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  std::string name_;
  fs::path log_;
  std::vector<std::string> words_{"env"};
  pid_t pid_ = -1;
  std::optional<int> status_;
};

}  // namespace fleet
