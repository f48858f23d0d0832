#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/backends/hosted/error.hpp>
#include <paddock/backends/hosted/machine.hpp>
#include <paddock/backends/hosted/options.hpp>
#include <paddock/core/config.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/sandbox/client.hpp>

namespace paddock::detail::hosted {

/// Creates the object for one sandbox, without sending any request.
using Maker = std::function<std::unique_ptr<Machine>(Order)>;

/// The base of each hosted backend, which adds its `name`, its traits and a Machine.
class Backend {
 public:
  /// Throws HostedError, and leaves no sandbox behind.
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> create(const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;

  /// Works from any machine that has the key. It ends what an earlier session left running.
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> attach(std::string_view id, const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;

  /// Deletes what dead processes left on this machine. Their sandboxes expire by themselves.
  std::size_t sweep() const { return folders_.sweep(); }  // NOLINT(*-use-nodiscard)

  [[nodiscard]] const Network& network() const { return network_; }

 protected:
  /// `name` must be a literal. Throws UserError for a bad option.
  PADDOCK_INLINE Backend(std::string_view name, HostedOptions options, Network network, Maker make);

 private:
  std::string_view name_;
  HostedOptions options_;
  Network network_;
  Maker make_;
  SandboxFolders folders_;
};

/// Returns `given` if it is not empty, then the environment variable if it is set, and otherwise `usual`.
PADDOCK_INLINE std::string setting(std::string_view given, const char* variable, std::string_view usual = {});

/// Like `setting`, but throws UserError, which names `option` and the variable, if neither is set.
PADDOCK_INLINE std::string required(std::string_view given, std::string_view option, const char* variable);

/// The names of an allowlist, as `example.com` or `*.example.com`.
PADDOCK_INLINE std::vector<std::string> allowed_names(const Network& network);

/// Whether `text` is a valid `Machine::id`, and therefore safe in a URL.
PADDOCK_INLINE bool is_plain_id(std::string_view text);

}  // namespace paddock::detail::hosted

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/hosted/backend.ipp>
#endif
