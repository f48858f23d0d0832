#include "support/local_service.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include <paddock/net/http.hpp>

#include "support/loopback_server.hpp"

namespace support {

void wait_until(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the awaited condition never held");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

int free_port() {
  return LoopbackServer([](Peer&) {}).port();
}

bool answers(const std::string& url, int status) {
  try {
    return pd::detail::HttpClient(url, {.proxy = ""}).send({.method = "GET"}).status == status || status == 0;
  } catch (const pd::HttpError&) {
    return false;
  }
}

LocalService::LocalService(std::vector<std::string> command, const std::function<bool()>& ready) {
  constexpr int not_found = 127;
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const auto log = folder_ / "output";

  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork");
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int fd = ::open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    ::dup2(fd, STDOUT_FILENO);
    ::dup2(fd, STDERR_FILENO);
    ::execvp(arguments[0], arguments.data());
    ::_exit(not_found);
  }
  wait_until([&] {
    int status = 0;
    if (::waitpid(pid_, &status, WNOHANG) == 0) return ready();
    if (WIFEXITED(status) && WEXITSTATUS(status) == not_found) missing(command[0] + " on PATH");
    throw std::runtime_error(command[0] + " exited:\n" + output());
  });
}

LocalService::~LocalService() {
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

namespace {
void set_variable(const char* name, const char* value) {
  value != nullptr ? ::setenv(name, value, 1) : ::unsetenv(name);
}
}  // namespace

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  set_variable(name, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, before_ ? before_->c_str() : nullptr); }

}  // namespace support
