#include <filesystem>
#include <set>
#include <stdexcept>
#include <string>

#include "support/local_service.hpp"

namespace service_test {

TEST_CASE("a service that dies as it starts is started again, twice at most") {
  const support::TempDir folder;
  const auto start = [&](const std::string& name, int crashes) {
    const std::string script = R"sh(echo start >> "$0"; [ $(wc -l < "$0") -gt $1 ] || { echo crashed; exit 1; }
                                    : > "$0.ready"; exec sleep 600)sh";
    const support::LocalService service({"sh", "-c", script, folder / name, std::to_string(crashes)},
                                        [&] { return std::filesystem::exists(folder / (name + ".ready")); });
    return service.output();
  };
  CHECK(start("recovers", 2) == "crashed\ncrashed\n");
  CHECK_ERROR(start("broken", 3), std::runtime_error, "did not get ready:\ncrashed\ncrashed\ncrashed\n");
}

TEST_CASE("a free port is given out once") {
  std::set<int> ports;
  for (int count = 0; count < 400; ++count) ports.insert(support::free_port());
  CHECK(ports.size() == 400);
}

}  // namespace service_test
