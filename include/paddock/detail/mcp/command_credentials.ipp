#pragma once

#include <paddock/mcp/command_credentials.hpp>

#include <algorithm>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/value_forms.hpp>
#include <paddock/detail/sandbox/maskers.hpp>

namespace paddock {
namespace detail {

struct CommandValue {
  std::string_view place;
  std::string_view value;
};

/// Each argument is split further, because it may be a script for `sh -c`, a header or a JSON object.
inline std::vector<CommandValue> credential_values_in(const std::vector<std::string>& command) {
  const auto environment = environment_masker();
  std::vector<CommandValue> found;
  std::string_view name;  // If set, the next piece is the value of this credential.
  const auto add = [&](std::string_view place, std::string_view value) {
    if (value.empty() || value.starts_with('$') || value.starts_with('-') || value_forms::is_path(value)) return;
    found.push_back({place, value});
  };
  for (const std::string& word : command) {
    for (const std::string_view piece : ascii::split(word, " \t\r\n\"'{},;&?")) {
      if (piece == "Bearer" || piece == "Basic" || piece == "$") {
        name = piece == "$" ? std::string_view() : piece;  // The split separates `$` from `{TOKEN}`.
        continue;
      }
      if (piece == ":") continue;
      const std::string_view key = piece.substr(0, piece.find_first_of("=:"));
      std::string_view value = piece.substr(std::min(key.size() + 1, piece.size()));
      if (const auto scheme = piece.find("://"); scheme != std::string_view::npos) {
        std::string_view authority = piece.substr(scheme + 3);
        authority = authority.substr(0, authority.find('/'));
        const std::string_view pair = authority.substr(0, std::max(authority.rfind('@') + 1, std::size_t{1}) - 1);
        if (pair.find(':') != std::string_view::npos || pair.size() >= 20)
          add("a URL", pair.substr(pair.find(':') + 1));
        name = {};
      } else if (!name.empty() && !piece.starts_with('-')) {
        add(std::exchange(name, {}), piece);
      } else if (looks_like_token(piece) || looks_like_token(value)) {
        add(looks_like_token(piece) ? "a word" : key, looks_like_token(piece) ? piece : value);
      } else if (names_credential(key) && !key.starts_with('$') && key.find('/') == std::string_view::npos) {
        // `-e TOKEN image` only names a variable, but `"TOKEN": "value"` gives it a value.
        const auto after = static_cast<std::size_t>(piece.data() - word.data()) + piece.size();
        const bool takes_value =
            key.size() < piece.size() || key.starts_with('-') || word.compare(after, 2, "\":") == 0;
        name = takes_value && (value.empty() || value == "Bearer") ? key : std::string_view();
        if (name.empty()) add(key, value);
      } else {
        name = {};
      }
      // The user's shell may have expanded a secret variable into the command.
      const bool is_found = !found.empty() && piece.find(found.back().value) != std::string_view::npos;
      if (!is_found && environment->finds(piece)) add("a word", piece);
    }
  }
  return found;
}

PADDOCK_INLINE void hide_credentials_in(const std::vector<std::string>& command, Masker& masker) {
  for (const CommandValue& found : credential_values_in(command)) masker.hide_strictly(found.value);
}

}  // namespace detail

PADDOCK_INLINE std::vector<CommandCredential> credentials_in(const std::vector<std::string>& command) {
  std::vector<CommandCredential> found;
  for (const auto& [place, value] : detail::credential_values_in(command)) {
    found.push_back({std::string(place), detail::is_distinctive(value)});
  }
  return found;
}

}  // namespace paddock
