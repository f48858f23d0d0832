// Runs one workload and prints its figures as a line of JSON. docs/performance.md defines the workloads.

#include <charconv>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "measure.hpp"

namespace {

int count_in(const std::string& word) {
  int count = 0;
  const char* end = word.data() + word.size();
  bench::expect(std::from_chars(word.data(), end, count).ptr == end && count > 0, word + " is a count above zero");
  return count;
}

}  // namespace

int main(int argc, char** argv) try {
  bench::Workloads workloads = bench::run_workloads();
  workloads.merge(bench::sandbox_workloads());
  workloads.merge(bench::tree_workloads());
  workloads.merge(bench::soak_workloads());

  const std::vector<std::string> words(argv + 1, argv + argc);
  workloads["forks"] = [&] {
    return bench::forks(words.size() > 1 ? count_in(words[1]) : 200, words.size() > 2 ? words[2] : "");
  };

  const bool well_formed = words.size() == 1 || (words.size() > 1 && words.size() <= 3 && words[0] == "forks");
  const auto chosen = well_formed ? workloads.find(words[0]) : workloads.end();
  if (chosen == workloads.end()) {
    std::cerr << "usage: paddock_bench WORKLOAD\n       paddock_bench forks [COUNT [PROJECT]]\nworkloads:";
    for (const auto& [name, workload] : workloads) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
  }

  bench::Figures line{{"workload", chosen->first}};
  line.update(chosen->second());
  for (auto& value : line) {
    if (value.is_number_float()) value = std::round(value.get<double>() * 1e4) / 1e4;
  }
  std::cout << line << '\n';
} catch (const std::exception& error) {
  std::cerr << "paddock_bench: " << error.what() << '\n';
  return 1;
}
