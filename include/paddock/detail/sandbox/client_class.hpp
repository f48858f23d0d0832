#pragma once

#include <concepts>
#include <memory>
#include <stop_token>
#include <string_view>
#include <type_traits>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/feature.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// The names of <paddock/sandbox/client.hpp>, without the sandbox's code.

namespace paddock {
namespace detail {

/// Registers the SandboxSupport implementation with the engine. In the header-only mode, a program that lacks this
/// definition must include <paddock/sandbox/client.hpp>.
PADDOCK_INLINE void install_sandbox_support();

}  // namespace detail

/// A sandbox backend. `create` returns an empty workspace that has the manifest's mounts and grants; the caller writes
/// the entries. Many threads may call it at once, and the driver may outlive the client.
template <class T>
concept SandboxClient = requires(const T& client, const ManifestSpec& manifest, const std::stop_token& stop) {
  { T::name } -> std::convertible_to<std::string_view>;
  typename std::integral_constant<Feature, T::features>;
  { client.create(manifest, stop) } -> std::convertible_to<std::unique_ptr<SessionDriver>>;
};

/// A backend that can open a kept sandbox again. The id is untrusted. `attach` throws SandboxGoneError if there is no
/// such sandbox, and SandboxBusyError if it is open.
template <class T>
concept AttachableSandboxClient =
    SandboxClient<T> &&
    requires(const T& client, std::string_view id, const ManifestSpec& manifest, const std::stop_token& stop) {
      { client.attach(id, manifest, stop) } -> std::convertible_to<std::unique_ptr<SessionDriver>>;
    };

/// A type-erased backend, for choosing one at run time. Copies share the same backend.
class AnySandboxClient {
 public:
  template <SandboxClient Client>
  AnySandboxClient(Client client)
      : name_(Client::name),
        features_(Client::features),
        can_attach_(AttachableSandboxClient<Client>),
        client_(std::make_shared<const Holder<Client>>(std::move(client))) {
    detail::install_sandbox_support();
  }

  [[nodiscard]] std::string_view name() const { return name_; }
  [[nodiscard]] Feature features() const { return features_; }
  [[nodiscard]] bool can_attach() const { return can_attach_; }

  [[nodiscard]] std::unique_ptr<SessionDriver> create(const ManifestSpec& manifest,
                                                      const std::stop_token& stop = {}) const {
    return client_->create(manifest, stop);
  }

  /// Throws SandboxGoneError too if the backend cannot attach at all.
  [[nodiscard]] std::unique_ptr<SessionDriver> attach(std::string_view id, const ManifestSpec& manifest,
                                                      const std::stop_token& stop = {}) const {
    return client_->attach(id, manifest, stop);
  }

  /// Whether a sandbox has the network policy and the limits that this backend would give it, as far as the backend
  /// reports them through `network()` and `resource_limits()`. `more` are the hosts of the manifest's secrets.
  [[nodiscard]] bool matches_policy(const SessionDriver::Identity& sandbox,
                                    const std::vector<HostRule>& more = {}) const {
    return client_->matches_policy(sandbox, more);
  }

  /// Calls the backend's own `sweep`, if it has one, to delete the sandboxes that dead processes left behind. Returns
  /// how many were deleted.
  std::size_t sweep() const { return client_->sweep(); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    [[nodiscard]] virtual bool matches_policy(const SessionDriver::Identity&, const std::vector<HostRule>&) const = 0;
    [[nodiscard]] virtual std::size_t sweep() const = 0;
    [[nodiscard]] virtual std::unique_ptr<SessionDriver> create(const ManifestSpec&, const std::stop_token&) const = 0;
    [[nodiscard]] virtual std::unique_ptr<SessionDriver> attach(std::string_view, const ManifestSpec&,
                                                                const std::stop_token&) const = 0;
  };

  template <class Client>
  struct Holder final : Interface {
    explicit Holder(Client held) : client(std::move(held)) {}

    [[nodiscard]] std::unique_ptr<SessionDriver> create(const ManifestSpec& manifest,
                                                        const std::stop_token& stop) const override {
      return client.create(manifest, stop);
    }

    [[nodiscard]] std::unique_ptr<SessionDriver> attach(std::string_view id, const ManifestSpec& manifest,
                                                        const std::stop_token& stop) const override {
      if constexpr (AttachableSandboxClient<Client>) {
        return client.attach(id, manifest, stop);
      } else {
        throw SandboxGoneError(detail::concat({"the backend ", Client::name, " cannot attach to an earlier sandbox"}));
      }
    }

    [[nodiscard]] std::size_t sweep() const override {
      if constexpr (requires { client.sweep(); }) return client.sweep();
      return 0;
    }

    [[nodiscard]] bool matches_policy([[maybe_unused]] const SessionDriver::Identity& sandbox,
                                      [[maybe_unused]] const std::vector<HostRule>& more) const override {
      bool same = true;
      if constexpr (requires { client.network() == sandbox.network; })
        same = client.network().with(more) == sandbox.network;
      if constexpr (requires { client.resource_limits() == sandbox.limits; })
        same = same && client.resource_limits() == sandbox.limits;
      return same;
    }

    Client client;
  };

  std::string_view name_;
  Feature features_;
  bool can_attach_;
  std::shared_ptr<const Interface> client_;
};

}  // namespace paddock
