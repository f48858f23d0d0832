#include "signals.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <tuple>

namespace program {
namespace {

/// Otherwise the next file to be opened, such as the journal, would get the output.
void fill_closed_streams() {
  int spare = 0;
  do {
    spare = ::open("/dev/null", O_RDWR);
  } while (spare >= 0 && spare <= STDERR_FILENO);
  ::close(spare);
}

[[noreturn]] void await_signals(sigset_t signals, std::stop_source source) {
  int signal = 0;
  ::sigwait(&signals, &signal);
  // One request often arrives twice: `timeout` signals the process, and then its group.
  const auto echoes_end = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  // Stop callbacks run on the thread that asks, and this one must stay free to hear the next signal.
  std::thread([&source] { source.request_stop(); }).detach();
  do {
    ::sigwait(&signals, &signal);
  } while (signal == SIGHUP || std::chrono::steady_clock::now() < echoes_end);
  constexpr int killed_by_signal = 128;
  std::_Exit(killed_by_signal + signal);
}

}  // namespace

std::stop_token guard_process() {
  fill_closed_streams();
  std::ignore = std::signal(SIGPIPE, SIG_IGN);

  sigset_t signals{};
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGINT);
  ::sigaddset(&signals, SIGTERM);
  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) ::sigaddset(&signals, SIGHUP);  // nohup means to carry on
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::stop_source source;
  std::thread(await_signals, signals, source).detach();
  return source.get_token();
}

}  // namespace program
