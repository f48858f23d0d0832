#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/limits.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/platform/small_files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// Which values are hidden from a model and from the record of a run.
namespace paddock::detail {

/// Hides the credentials among the manifest's variables, and its bound secrets. Null if it has none.
inline std::shared_ptr<const Masker> manifest_masker(const ManifestSpec& manifest) {
  if (manifest.environment.empty() && manifest.secrets.empty()) return nullptr;
  auto masker = std::make_shared<Masker>();
  for (const auto& [name, value] : manifest.environment) masker->hide_variable(name, value);
  for (const BoundSecret& bound : manifest.secrets) masker->hide_named(bound.name, bound.value.reveal());
  return masker->empty() ? nullptr : masker;
}

/// Hides the credentials among this process's variables, as they are now.
inline std::shared_ptr<const Masker> environment_masker() {
  struct Known {
    std::mutex mutex;
    std::vector<char*> variables;  // setenv gives each new value a new address, so comparing these detects a change
    std::shared_ptr<const Masker> masker;
  };
  static auto* const known = new Known;  // a run on another thread may outlive static objects
  const auto variables = os::environment();
  const std::lock_guard lock(known->mutex);
  if (known->masker && std::ranges::equal(variables, known->variables)) return known->masker;
  auto masker = std::make_shared<Masker>();
  for (std::string_view value : variables) {
    const std::string_view name = ascii::take_until(value, "=");
    masker->hide_variable(name, value);
  }
  known->variables.assign(variables.begin(), variables.end());
  return known->masker = std::move(masker);
}

/// Hides what the two maskers above hide, and every live Secret.
inline std::shared_ptr<const Masker> whole_masker(const ManifestSpec& manifest) {
  auto masker = std::make_shared<Masker>();
  masker->add(manifest_masker(manifest));
  masker->add(environment_masker());
  masker->add(live_masker());
  return masker;
}

inline std::string small_entry_content(const Entry& entry) {
  constexpr std::size_t largest = 16 * limits::kib;  // a larger file is data, not a credential
  if (const auto* local = std::get_if<source::LocalFile>(&entry.source)) return read_small_file(local->host, largest);
  const auto* file = std::get_if<source::File>(&entry.source);
  return file != nullptr && file->content.size() <= largest ? file->content : std::string();
}

/// Hides each line, its last word, and what follows its first '=' or ':', so that a value is masked when it is used
/// alone.
inline void hide_values_in_file(std::string_view content, Masker& masker) {
  const auto hide = [&](std::string_view text) { masker.hide_strictly(ascii::trim(text, " \t\r\"',;{}")); };
  while (!content.empty()) {
    const std::string_view line = ascii::trim(ascii::take_until(content, "\n"));
    hide(line);
    hide(line.substr(line.rfind(' ') + 1));
    hide(line.substr(line.find_first_of("=:") + 1));
  }
}

/// A stricter masker for error messages and memory, where hiding a harmless word by mistake costs little. It also hides
/// shorter credentials, the manifest's other variables, and what its small ephemeral files hold.
inline Masker strict_masker(const ManifestSpec& manifest = {}) {
  Masker masker;
  masker.add(manifest_masker(manifest));
  masker.add(environment_masker());
  hide_live_secrets_strictly(masker);
  for (const auto& [name, value] : manifest.environment) {
    if (names_credential(name) || !value.starts_with('/')) masker.hide_strictly(value);
  }
  for (std::string_view value : os::environment()) {
    const std::string_view name = ascii::take_until(value, "=");
    if (names_credential(name) && !is_distinctive(value)) masker.hide_strictly(value);
  }
  for (const Entry& entry : manifest.entries) {
    if (entry.options.ephemeral) hide_values_in_file(small_entry_content(entry), masker);
  }
  return masker;
}

}  // namespace paddock::detail
