#pragma once

#include <paddock/backends/unix_local.hpp>

#include <cstdlib>
#include <utility>

#include <paddock/backends/local_driver.hpp>

namespace paddock {
namespace detail {

class UnixLocalDriver final : public LocalDriver {
 public:
  static std::unique_ptr<SessionDriver> open(SandboxFolder folder) {
    const char* path = std::getenv("PATH");
    std::map<std::string, std::string> environment{{"PATH", path != nullptr ? path : "/usr/local/bin:/usr/bin:/bin"},
                                                   {"HOME", folder.home()}};
    std::string root = folder.workspace();
    return std::make_unique<UnixLocalDriver>(std::move(folder), std::move(root), std::move(environment));
  }

  UnixLocalDriver(SandboxFolder folder, std::string root, std::map<std::string, std::string> environment)
      : LocalDriver(std::move(folder), {}, std::move(root), std::move(environment), Network::full()) {}
  ~UnixLocalDriver() override {
    ignoring_errors([&] { close(); });
  }

  PortAddress expose(std::uint16_t port) override { return {.host = "127.0.0.1", .port = port}; }

 private:
  LaunchSite prepare(Command& /*command*/) override {
    started_ = true;
    return {};
  }

  void end_processes() override {
    if (std::exchange(started_, false)) folder().kill_all_marked();
  }

  bool started_ = false;
};

}  // namespace detail

PADDOCK_INLINE std::unique_ptr<SessionDriver> UnixLocal::create(const ManifestSpec&, const std::stop_token&) const {
  return detail::UnixLocalDriver::open(folders_.create());
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> UnixLocal::attach(std::string_view id, const ManifestSpec&,
                                                                const std::stop_token&) const {
  return detail::UnixLocalDriver::open(folders_.attach(id));
}

}  // namespace paddock
