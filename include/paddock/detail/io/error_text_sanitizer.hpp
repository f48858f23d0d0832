#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/secret.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail {

/// Prepares a server's text for an error message: shortens it, makes it safe to print, and masks the credentials that
/// the server was sent.
class ErrorTextSanitizer {
 public:
  ErrorTextSanitizer() = default;

  /// Hides the URL's password, and each header and query parameter that is named like a credential.
  ErrorTextSanitizer(const Url& url, const HttpHeaders& headers) {
    for (const auto& [name, value] : headers) hide_if_credential(name, value);
    for (std::string_view query = url.query; !query.empty();) {
      std::string_view value = ascii::take_until(query, "&");
      const std::string_view name = ascii::take_until(value, "=");
      hide_if_credential(name, value);
    }
    const std::string& pair = url.credentials.reveal();
    if (pair.empty()) return;
    hide_word(pair.substr(pair.find(':') + 1));
    hide(basic_authorization(url.credentials));
  }

  /// Hides each word of a header's value, except for a scheme such as "Bearer".
  void hide(std::string_view value) {
    value = ascii::trim(value);
    const std::size_t space = value.find(' ');
    if (space != std::string_view::npos && value.find_first_of("=;,") > space) value.remove_prefix(space);
    while (!value.empty()) hide_word(ascii::take_until(value, " ;,"));
  }

  [[nodiscard]] std::string operator()(std::string_view words) const {
    Masker masker;
    masker.add(live_masker());
    for (const std::string& word : hidden_) masker.hide(word);
    const std::string masked = masker(std::string(words));
    return printable(abridge(masked, limits::quoted_error_bytes));
  }

 private:
  void hide_word(std::string_view word) {
    constexpr std::size_t min_bytes = 4;  // a shorter one is a placeholder, and masking it would garble the text
    if (word.size() >= min_bytes) hidden_.emplace_back(word);
  }

  void hide_if_credential(std::string_view name, std::string_view value) {
    const std::string lowered = ascii::lower(name);
    for (const std::string_view keyword : {"auth", "key", "token", "secret", "password", "cookie", "sig"}) {
      if (ascii::contains(lowered, keyword)) return hide(value);
    }
  }

  std::vector<std::string> hidden_;  // most requests never need their masker
};

}  // namespace paddock::detail
