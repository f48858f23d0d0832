#pragma once

#include <paddock/detail/backends/hosted/backend.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/driver.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/core/ranges.hpp>

namespace paddock::detail::hosted {

/// Checks the image's tools, creates the workspace, and ends with a `find` that matches it if it is empty.
inline constexpr std::string_view setup_script = R"sh(
for tool in cat dd env grep gzip mv setsid split stty tail xargs; do
  command -v $tool >/dev/null || { echo "the image lacks $tool" >&2; exit 1; }
done
find / -maxdepth 0 -readable -printf '' 2>/dev/null || { echo "the image lacks GNU find" >&2; exit 1; }
tar --version 2>&1 | grep -q GNU || { echo "the image lacks GNU tar" >&2; exit 1; }
{ mkdir -p "$root" && [ -w "$root" ] || sudo -n install -d -o "$(id -u)" -g "$(id -g)" "$root"; } 2>/dev/null ||
  { echo "its user may not write to $root; choose another place with the option hosted.root" >&2; exit 1; }
cd "$root"; find . -maxdepth 0 -empty)sh";

PADDOCK_INLINE std::string setting(std::string_view given, const char* variable, std::string_view usual) {
  std::string value = given.empty() ? ascii::variable(variable) : std::string(ascii::trim(given));
  return value.empty() ? std::string(usual) : value;
}

PADDOCK_INLINE std::string required(std::string_view given, std::string_view option, const char* variable) {
  std::string value = setting(given, variable);
  if (value.empty()) throw UserError(concat({"set ", variable, ", or the backend's option ", option}));
  return value;
}

PADDOCK_INLINE std::vector<std::string> allowed_names(const Network& network) {
  return network.hosts() | ranges::views::transform(&HostRule::text) | ranges::to<std::vector<std::string>>;
}

PADDOCK_INLINE bool is_plain_id(std::string_view text) {
  const auto fits = [](char c) { return c == '-' || c == '_' || ascii::is_letter(c) || ascii::is_digit(c); };
  return !text.empty() && text.size() <= limits::hosted_id_bytes && std::ranges::all_of(text, fits);
}

inline constexpr std::size_t folder_digits = 24;
inline constexpr std::size_t hash_digits = 8;

/// The end of a sandbox's tag. The provider stores the tag, so saved state cannot claim that the sandbox was created
/// with other settings.
inline std::string settings_hash(const Network& network, std::string_view root) {
  const auto names = allowed_names(network);
  std::string settings = concat({root, "\n", network.mode() == Network::Mode::full ? "full" : "only"});
  for (const auto& name : std::set(names.begin(), names.end())) settings += ' ' + name;
  return sha256(settings).hex().substr(0, hash_digits);
}

PADDOCK_INLINE Backend::Backend(std::string_view name, HostedOptions options, Network network, Maker make)
    : name_(name),
      options_(std::move(options)),
      network_(std::move(network)),
      make_(std::move(make)),
      folders_(options_.folder, name) {
  const auto refuse = [&](std::string_view fault) { return UserError(concat({"the backend ", name, " ", fault})); };
  if (options_.root.empty()) options_.root = "/workspace";
  if (!options_.root.starts_with('/') || path_fault(options_.root.substr(1)) != PathFault::none ||
      is_within(".", options_.root)) {
    throw refuse("needs an absolute path other than / for hosted.root");
  }
  options_.root = '/' + normal_path(options_.root.substr(1));
  if (options_.lifetime < std::chrono::seconds(1) || options_.lifetime > limits::hosted_life_time) {
    throw refuse("needs a lifetime from 1 second to 24 hours");
  }
  if (options_.attempts < 1) throw refuse("needs at least 1 attempt");
  if (options_.first_backoff_time < Duration::zero() || options_.first_backoff_time > limits::hosted_retry_time) {
    throw refuse("needs a first_backoff_time from 0 to 60 seconds");
  }
  if (network_.asks()) throw refuse("cannot ask about hosts, since no provider says what it refused");
  for (const HostRule& rule : network_.hosts()) {
    if (rule.port || rule.host.find_first_not_of("0123456789.") == std::string::npos || ascii::contains(rule.host, ":"))
      throw refuse(concat({"allows hosts by name alone, with no address or port, so not ", rule.text()}));
  }
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Backend::create(const ManifestSpec& manifest,
                                                              const std::stop_token& stop) const {
  SandboxFolder folder = folders_.create();
  const std::string tag = folder.id() + settings_hash(network_, options_.root);
  const std::shared_ptr<Machine> machine = make_({tag, manifest.ports});
  try {
    machine->create(stop);
    throw_if_stopped(stop);
    auto shell = std::make_shared<Shell>(machine, name_, options_);
    const auto reply = shell->call(concat({"root=", word(options_.root).substr(1), setup_script, find_status_actions}),
                                   Shell::Effect::preparing, "/");
    if (reply->status != 0) {
      throw HostedError(ErrorKind::refused,
                        concat({"cannot use the sandbox on ", name_, ": ", printable(reply->errors)}));
    }
    throw_if_stopped(stop);
    std::optional<Status> empty_root;
    for_each_status(*reply, [&](Status root) { empty_root = std::move(root); });
    std::string id = concat({tag, "-", machine->id()});
    return std::make_unique<Driver>(std::move(shell), std::move(id), network_, std::move(folder), false,
                                    std::move(empty_root));
  } catch (const HostedError& error) {
    if (!machine->id().empty() || error.kind() == ErrorKind::unknown_outcome)
      ignoring_errors([&] { machine->destroy(); });
    throw;
  } catch (...) {
    ignoring_errors([&] { machine->destroy(); });
    throw;
  }
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Backend::attach(std::string_view id, const ManifestSpec& manifest,
                                                              const std::stop_token& stop) const {
  const auto gone = [&] {
    return SandboxGoneError(
        concat({"the sandbox '", printable(abridge(id, 100)), "' on ", name_, " has expired or was deleted"}));
  };
  std::string_view provider_id = id;
  const std::string tag(ascii::take_until(provider_id, "-"));
  if (!is_plain_id(provider_id) || tag.size() != folder_digits + hash_digits || !detail::is_lower_hex(tag))
    throw gone();

  if (!tag.ends_with(settings_hash(network_, options_.root))) {
    throw UserError(concat({"the sandbox ", id, " on ", name_,
                            " was made with another network or hosted.root. Attach with the same ones"}));
  }

  // A sandbox that another machine created has no folder on this one, and gets a temporary folder.
  std::optional<SandboxFolder> folder;
  try {
    folder.emplace(folders_.attach(tag.substr(0, folder_digits)));
  } catch (const SandboxGoneError&) {
    folder.emplace(folders_.create());
  }
  const std::shared_ptr<Machine> machine = make_({tag, manifest.ports});
  try {
    if (!machine->resume(std::string(provider_id), stop)) throw gone();
    auto shell = std::make_shared<Shell>(machine, name_, options_);
    shell->signal(signal_script(any_mark_pattern(), "KILL"), Shell::Effect::repeatable);
    return std::make_unique<Driver>(std::move(shell), std::string(id), network_, *std::move(folder), true);
  } catch (const SandboxGoneError&) {
    if (!machine->id().empty()) ignoring_errors([&] { machine->destroy(); });
    folder->keep(false);
    throw;
  } catch (...) {
    // The sandbox may hold the only copy of someone's work, and would expire if it kept running.
    if (!machine->id().empty()) ignoring_errors([&] { machine->pause(); });
    throw;
  }
}

}  // namespace paddock::detail::hosted
