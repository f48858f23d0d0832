#include "measure.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <fstream>
#include <stdexcept>

namespace bench {

double cpu_ms() {
  timespec time{};
  expect(::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time) == 0, "clock works");
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

double wall_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double status_mib(const std::string& label) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != label) {
  }
  double kib = 0;
  expect(static_cast<bool>(status >> kib), "/proc/self/status gives " + label);
  return kib / 1024;
}

// getrusage would report the peak of the program that started this one, if that was higher.
double peak_rss_mib() { return status_mib("VmHWM:"); }

Figures measure(const std::function<void()>& action) {
  const double wall = wall_ms();
  const double cpu = cpu_ms();
  action();
  const double cpu_used = cpu_ms() - cpu;
  return {{"wall_ms", wall_ms() - wall}, {"cpu_ms", cpu_used}, {"peak_rss_mib", peak_rss_mib()}};
}

Figures measure_each(int times, const std::function<void()>& action) {
  for (int i = 0; i < times / 10; ++i) action();
  Figures figures = measure([&] {
    for (int i = 0; i < times; ++i) action();
  });
  figures["wall_ms_each"] = figures["wall_ms"].get<double>() / times;
  figures["cpu_ms_each"] = figures["cpu_ms"].get<double>() / times;
  return figures;
}

Figures measure_waits(int times, const std::function<double()>& wait) {
  std::vector<double> waits(static_cast<std::size_t>(times));
  std::ranges::generate(waits, wait);
  std::ranges::sort(waits);
  return {{"wall_ms", waits[waits.size() / 2]}, {"worst_ms", waits.back()}};
}

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("it is not true that " + what);
}

std::string spawn(std::vector<std::string> argv, bool capture) {
  std::vector<char*> words(argv.size() + 1);
  std::ranges::transform(argv, words.begin(), [](std::string& word) { return word.data(); });
  std::array<int, 2> pipe{};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  if (capture) {
    expect(::pipe2(pipe.data(), O_CLOEXEC) == 0, "a pipe opens");
    ::posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
  }
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  expect(error == 0, argv[0] + " starts");

  std::string printed;
  if (capture) {
    ::close(pipe[1]);
    std::array<char, 256> buffer{};
    for (ssize_t got = 0; (got = ::read(pipe[0], buffer.data(), buffer.size())) > 0;) {
      printed.append(buffer.data(), static_cast<std::size_t>(got));
    }
    ::close(pipe[0]);
  }
  int status = -1;
  expect(::waitpid(child, &status, 0) == child && status == 0, argv[0] + " succeeds");
  return printed;
}

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "paddock-bench-XXXXXX";
  expect(::mkdtemp(pattern.data()) != nullptr, "a temporary folder can be made");
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace bench
