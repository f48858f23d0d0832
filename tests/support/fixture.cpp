#include "support/fixture.hpp"

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>

#include "support/support.hpp"

namespace support {

void serve_fixture(const paddock::Json& description) {
  const char* file = std::getenv("PADDOCK_TEST_FIXTURE");
  const char* owner = std::getenv("PADDOCK_TEST_FIXTURE_OWNER");
  if (file == nullptr || owner == nullptr) SKIP("only CTest runs this");
  const std::string partial = std::string(file) + ".part";
  write_file(partial, description.dump());
  std::filesystem::rename(partial, file);
  while (std::filesystem::exists(file) && ::kill(std::stoi(owner), 0) == 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  std::filesystem::remove(file);
}

std::optional<paddock::Json> fixture() {
  const char* file = std::getenv("PADDOCK_TEST_FIXTURE");
  if (file == nullptr || !std::filesystem::exists(file)) return std::nullopt;
  return std::optional<paddock::Json>(std::in_place, paddock::Json::parse(read_file(file)));
}

}  // namespace support
