#pragma once

#include <paddock/backends/docker.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include <paddock/detail/backends/docker/driver.hpp>
#include <paddock/detail/backends/docker/image.hpp>

namespace paddock {

class Docker::Client {
 public:
  explicit Client(DockerOptions options)
      : options_(std::move(options)),
        folders_(options_.folder, name),
        engine_(std::make_shared<detail::docker::Engine>(detail::docker::Address::of(options_))) {
    detail::docker::check_image_name(options_.image);
    detail::docker::check_image_name(options_.relay_image);
    options_.limits.check();
  }

 private:
  friend Docker;
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool sweep_is_due() {
    auto due = next_sweep_.load();
    return Clock::now() >= due && next_sweep_.compare_exchange_strong(due, Clock::now() + std::chrono::minutes(1));
  }

  /// The engine is slow to describe itself, so it is asked once. Only a limit that was set needs an answer.
  [[nodiscard]] Json engine_info() const {
    const std::lock_guard lock(info_mutex_);
    if (info_) return *info_;
    const auto response = engine_->send("GET", "/info");
    if (!response.ok() && !options_.limits.memory_bytes && !options_.limits.processes) return {};
    return info_.emplace(engine_->expect(response, "describe itself"));
  }

  /// A sandbox that another machine created has no folder on this one, and gets a temporary folder.
  [[nodiscard]] detail::SandboxFolder local_folder(std::string_view id) const {
    try {
      return folders_.attach(id);
    } catch (const SandboxGoneError&) {
      return folders_.create();
    }
  }

  void await_last_owner(const std::string& sandbox, const std::stop_token& stop) const {
    using namespace detail::docker;
    const auto is_owner = [&](const ListedPart& found) {
      return found.part.sandbox == sandbox && found.part.role == files_role;
    };
    for (const auto end = Clock::now() + limits::docker_takeover_time; Clock::now() < end;) {
      const auto containers = list_parts(*engine_, true);
      const auto owner = std::ranges::find_if(containers, is_owner);
      if (owner == containers.end()) return;
      if (owner->abandoned) return remove_container(*engine_, owner->id);
      detail::sleep_or_throw(std::chrono::milliseconds(100), stop);
    }
  }

  [[nodiscard]] std::unique_ptr<SessionDriver> open(const std::string& id, detail::SandboxFolder folder, bool kept,
                                                    const ManifestSpec& manifest, const std::stop_token& stop) const {
    using namespace detail::docker;
    detail::EgressPlan egress(options_.network, options_.proxy, manifest.secrets);
    Areas areas(*engine_, id, manifest);
    if (areas.exposes(folders_.base())) {
      throw UserError(detail::concat({"cannot keep sandboxes in '", printable(folders_.base().native()),
                                      "': commands could see it through a mount or a grant. Choose another place with "
                                      "the backend's `folder` option or TMPDIR"}));
    }
    if (engine_->is_local() && areas.exposes(engine_->socket())) {
      throw UserError(
          "a mount or a grant holds the Docker engine's socket, which would give commands the whole machine");
    }
    Resources resources(*engine_, engine_info(), options_.limits, users_of(manifest).size());
    SandboxPlan plan{engine_,          id,       obtain_image(*engine_, options_.image, options_, stop),
                     options_,         manifest, std::move(resources),
                     std::move(egress)};
    detail::throw_if_stopped(stop);
    auto driver = std::make_unique<Driver>(std::move(plan), std::move(areas), std::move(folder), kept, stop);
    detail::throw_if_stopped(stop);
    return driver;
  }

  const DockerOptions options_;
  const detail::SandboxFolders folders_;
  const std::shared_ptr<detail::docker::Engine> engine_;
  std::atomic<Clock::time_point> next_sweep_{};
  mutable std::mutex info_mutex_;
  mutable std::optional<Json> info_;
};

PADDOCK_INLINE Docker::Docker(DockerOptions options) : client_(std::make_shared<Client>(std::move(options))) {}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Docker::create(const ManifestSpec& manifest,
                                                             const std::stop_token& stop) const {
  if (!manifest.toolchains.empty()) {
    throw UserError("the manifest's toolchains need Isolated; on Docker, choose an image that has the tools");
  }
  client_->engine_->negotiate(stop);
  // One sandbox that cannot be removed must not keep new ones from opening.
  if (client_->sweep_is_due()) detail::ignoring_errors([&] { detail::docker::sweep(*client_->engine_); });
  detail::SandboxFolder folder = client_->folders_.create();
  const std::string id = folder.id();
  return client_->open(id, std::move(folder), false, manifest, stop);
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Docker::attach(std::string_view id, const ManifestSpec& manifest,
                                                             const std::stop_token& stop) const {
  const std::string sandbox(id);
  detail::docker::Engine& engine = *client_->engine_;
  engine.negotiate(stop);
  const auto check_kept = [&] {
    const auto format = detail::docker::is_id(id) ? detail::docker::kept_format(engine, sandbox) : std::nullopt;
    if (format == detail::docker::parts_format) return;
    if (format) {
      engine.fail(detail::concat({"keeps the sandbox ", id, " in the format '", detail::abridge(*format, 20),
                                  "', which needs a newer paddock"}));
    }
    throw SandboxGoneError(detail::concat(
        {"the Docker engine at ", host(), " has no kept sandbox '", printable(detail::abridge(id, 100)), "'"}));
  };
  check_kept();
  detail::SandboxFolder folder = client_->local_folder(id);
  client_->await_last_owner(sandbox, stop);
  check_kept();
  return client_->open(sandbox, std::move(folder), true, manifest, stop);
}

PADDOCK_INLINE std::size_t Docker::sweep() const {
  client_->folders_.sweep();
  client_->engine_->negotiate({});
  return detail::docker::sweep(*client_->engine_);
}

PADDOCK_INLINE const std::string& Docker::host() const { return client_->engine_->shown(); }
PADDOCK_INLINE const Network& Docker::network() const { return client_->options_.network; }
PADDOCK_INLINE const ResourceLimits& Docker::resource_limits() const { return client_->options_.limits; }

}  // namespace paddock
