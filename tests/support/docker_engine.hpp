#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/backends/docker/options.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>

#include "support/local_service.hpp"

namespace support {

/// A real Docker engine in namespaces of its own, which can reach no network. It has one image, made from busybox.
/// Without root, dockerd or a static busybox, the test calls `missing`.
///
/// It sees this process's files, and later mounts only where they are made beneath a shared mount.
class DockerEngine {
 public:
  static constexpr const char* image = "test-busybox:1";

  /// `flags` are added to dockerd's.
  explicit DockerEngine(std::vector<std::string> flags = {});

  /// Podman's service, in the place of dockerd.
  struct Podman {};
  explicit DockerEngine(Podman tag);

  ~DockerEngine();

  /// Options for this engine and its image, which never pull.
  [[nodiscard]] pd::DockerOptions options() const;
  [[nodiscard]] std::filesystem::path socket() const { return folder_ / "docker.sock"; }

  /// The body of the answer to a request that must succeed.
  std::string request(std::string_view method, std::string_view path, std::string_view body = {}) const;
  [[nodiscard]] pd::Json get(std::string_view path) const { return pd::Json::parse(request("GET", path)); }

  /// How many containers and volumes there are.
  [[nodiscard]] std::size_t objects() const;

  /// The image's files, as a tar archive.
  [[nodiscard]] std::string image_archive() const { return read_file(folder_ / "image.tar"); }

  /// Runs `action` on a thread that has the engine's network, and so its loopback address.
  void in_network(const std::function<void()>& action) const;

  /// Kills the engine and its containers.
  void kill() { daemon_.reset(); }

  /// Lends this engine to the tests of a CTest fixture, and returns when they have ended.
  void share() const;

 private:
  friend const DockerEngine& docker_engine();

  DockerEngine(const char* start_script, std::vector<std::string> flags);

  /// The engine that another process shares, without what earlier tests have left in it.
  DockerEngine(std::filesystem::path folder, pid_t pid);

  std::optional<TempDir> own_folder_;
  std::filesystem::path folder_;
  pid_t pid_ = 0;
  std::string cgroup_ = "paddock-tests-" + pd::detail::random_hex(12);
  std::optional<LocalService> daemon_;
};

/// One engine for all the tests that this process runs. Under CTest, the tests of tests/docker that are tagged
/// `[docker]` take turns with the fixture's engine, and each finds it empty.
const DockerEngine& docker_engine();

}  // namespace support
