#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/net/ascii.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// Masks every Secret that this process holds, its variables that are named like credentials, and the manifest's.
class Redactor {
 public:
  explicit Redactor(const ManifestSpec& manifest) {
    constexpr std::size_t shortest = 6;  // below this, masking would ruin ordinary text
    std::vector<std::string> values = live_secrets();
    const auto add_unless_path = [&](std::string_view value) {
      if (!value.starts_with('/')) values.emplace_back(value);
    };
    for (const auto& [name, value] : manifest.environment) add_unless_path(value);
    for (char** variable = environ; *variable != nullptr; ++variable) {
      std::string_view value = *variable;
      if (names_credential(ascii::take_until(value, "="))) add_unless_path(ascii::trim(value));
    }
    // A secret may hold a shorter one.
    std::ranges::sort(values, std::greater(), &std::string::size);
    for (const auto& value : values) {
      if (value.size() < shortest) break;
      const std::string quoted = dump_json(value);  // as it stands in a call's arguments
      secrets_.emplace_back(value);
      if (quoted.size() != value.size() + 2) secrets_.emplace_back(quoted.substr(1, quoted.size() - 2));
    }
  }

  std::string operator()(std::string text) const {
    for (const Secret& secret : secrets_) text = secret.redact(std::move(text));
    return text;
  }

 private:
  static bool names_credential(std::string_view name) {
    return std::ranges::any_of(std::array{"KEY", "TOKEN", "SECRET", "PASSWORD"},
                               [&](const char* word) { return name.ends_with(word); });
  }

  std::vector<Secret> secrets_;
};

}  // namespace paddock::detail
