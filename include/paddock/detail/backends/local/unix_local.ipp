#pragma once

#include <paddock/backends/unix_local.hpp>

#include <cstdlib>
#include <utility>

#include <paddock/detail/backends/local/local_driver.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/outside_files.hpp>

namespace paddock {
namespace detail {

class UnixLocalDriver final : public LocalDriver, public OutsideFiles {
 public:
  static std::unique_ptr<SessionDriver> open(SandboxFolder folder, const std::optional<WorkspaceSeed>& seed = {}) {
    const char* path = std::getenv("PATH");
    std::map<std::string, std::string> environment{{"PATH", path != nullptr ? path : "/usr/local/bin:/usr/bin:/bin"},
                                                   {"HOME", folder.home()}};
    std::string root = folder.workspace();
    return std::make_unique<UnixLocalDriver>(std::move(folder), seed, std::move(root), std::move(environment));
  }

  UnixLocalDriver(SandboxFolder folder, const std::optional<WorkspaceSeed>& seed, std::string root,
                  std::map<std::string, std::string> environment)
      : LocalDriver(std::move(folder), {.seed = seed}, std::move(root), std::move(environment), Network::full()) {}
  ~UnixLocalDriver() override {
    ignoring_errors([&] { close(); });
  }

  [[nodiscard]] bool is_sealed() const override { return false; }

  PortAddress expose(std::uint16_t port) override { return {.host = "127.0.0.1", .port = port}; }

  // Commands use the host's /tmp, which outlasts the sandbox.
  [[nodiscard]] bool reads_outside_quickly() const override { return true; }

  void read_outside(const Request& request, const FolderVisitor& read) override {
    if (request.with_homes) read(home());
  }

  void write_outside(const std::string& user, bool is_home, const FolderVisitor& write) override {
    if (is_home && user.empty()) write(home());
  }

  std::optional<std::vector<std::string>> running_commands(std::size_t most, bool may_be_slow) override {
    const auto hold = hold_commands();
    std::vector<std::string> lines;
    if (!started_) return lines;
    if (!may_be_slow) return std::nullopt;
    const auto is_ours = [&](int pid) { return pid != os::process_id() && folder().has_marked(pid); };
    add_command_lines(open_proc(), is_ours, most, lines);
    return lines;
  }

 private:
  OutsideFolder home() {
    const auto hold = hold_commands();
    return {"", true, folder().home(), HostFolder(folder().home())};
  }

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

PADDOCK_INLINE std::unique_ptr<SessionDriver> UnixLocal::create(const ManifestSpec& manifest,
                                                                const std::stop_token&) const {
  return detail::UnixLocalDriver::open(folders_.create(), manifest.seed);
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> UnixLocal::attach(std::string_view id, const ManifestSpec&,
                                                                const std::stop_token&) const {
  return detail::UnixLocalDriver::open(folders_.attach(id));
}

}  // namespace paddock
