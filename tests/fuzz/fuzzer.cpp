// Runs one target under libFuzzer. Usage: fuzzer TARGET CORPUS_FOLDER [LIBFUZZER_FLAG...]; alone, it lists the targets.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "fuzz/targets.hpp"

extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*test)(const std::uint8_t*, std::size_t));

int main(int argc, char** argv) try {
  const fuzz::Targets targets = fuzz::all_targets();
  if (argc < 3) {
    for (const auto& [name, target] : targets) std::cout << name << '\n';
    return 0;
  }
  static const fuzz::Target target = targets.at(argv[1]);
  const std::filesystem::path corpus = argv[2];
  std::filesystem::create_directories(corpus);
  for (int number = 0; const std::string& seed : target.seeds()) {
    std::ofstream(corpus / ("seed-" + std::to_string(number++)), std::ios::binary) << seed;
  }

  argv[1] = argv[0];
  --argc, ++argv;
  // NOLINTNEXTLINE(bugprone-exception-escape): libFuzzer keeps the input that ends the process
  return LLVMFuzzerRunDriver(&argc, &argv, [](const std::uint8_t* bytes, std::size_t size) noexcept {
    target.check({reinterpret_cast<const char*>(bytes), size});
    return 0;
  });
} catch (const std::exception& error) {
  std::cerr << "fuzzer: " << error.what() << '\n';
  return 1;
}
