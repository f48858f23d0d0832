// Runs one workload and prints its figures as a line of JSON. docs/performance.md defines the workloads.

#include <cmath>
#include <iostream>

#include "measure.hpp"

int main(int argc, char** argv) try {
  bench::Workloads workloads = bench::run_workloads();
  workloads.merge(bench::sandbox_workloads());
  workloads.merge(bench::tree_workloads());
  workloads.merge(bench::soak_workloads());

  const auto chosen = argc == 2 ? workloads.find(argv[1]) : workloads.end();
  if (chosen == workloads.end()) {
    std::cerr << "usage: paddock_bench WORKLOAD\nworkloads:";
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
