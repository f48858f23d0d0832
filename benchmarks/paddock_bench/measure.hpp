#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <paddock/paddock.hpp>

namespace pd = paddock;

namespace bench {

/// A workload's figures, in the order in which they are printed.
using Figures = nlohmann::ordered_json;
using Workloads = std::map<std::string, std::function<Figures()>>;

Workloads run_workloads();
Workloads sandbox_workloads();
Workloads tree_workloads();
Workloads soak_workloads();

/// Forks a sandbox that holds `project`, or else the test tree, until `most` forks are live or each is plainly a copy.
Figures forks(int most, std::filesystem::path project);

namespace trees {
/// Writes the test tree, which has 100 files of 10,000 bytes in each folder.
void write_tree(std::uint64_t folders, const std::filesystem::path& root);
}  // namespace trees

/// The scripted server at OPENAI_BASE_URL.
pd::OpenAI served_model();

/// Milliseconds from cancelling a run to its end.
double time_to_cancel(const pd::RunHandle<>& run);

/// The CPU time of all this process's threads, without its children.
double cpu_ms();
double wall_ms();
double peak_rss_mib();
/// A size from /proc/self/status.
double status_mib(const std::string& label);

Figures measure(const std::function<void()>& action);

/// Measures `times` calls, after a tenth as many to warm up.
Figures measure_each(int times, const std::function<void()>& action);

/// The median and the worst of `times` waits, each of which `wait` makes and measures.
Figures measure_waits(int times, const std::function<double()>& wait);

/// Every workload checks its result, so that it cannot get fast by doing less.
void expect(bool holds, const std::string& what);

/// Runs a program with `posix_spawn` to its end, and returns what it printed if `capture` is set.
std::string spawn(std::vector<std::string> argv, bool capture);

/// A temporary folder, removed with all that it holds.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] std::filesystem::path operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace bench
