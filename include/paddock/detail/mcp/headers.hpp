#pragma once

// Builds the HTTP headers that repeat parts of a request, and parses authentication challenges.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail::mcp {

/// Returns whether `text` is printable ASCII without spaces, and so is safe in a header or a request line.
inline bool is_visible(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

inline std::string header_value(std::string_view text) {
  const bool plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }) &&
                     ascii::trim(text) == text && !(text.starts_with("=?base64?") && text.ends_with("?="));
  return plain ? std::string(text) : concat({"=?base64?", to_base64(text), "?="});
}

/// The arguments that a tool's schema marks with `x-mcp-header`.
class MirroredArguments {
 public:
  explicit MirroredArguments(const Json& schema) { visit(schema, true); }

  /// Returns whether the schema follows the protocol's rules for `x-mcp-header`. If not, the tool must not be used.
  [[nodiscard]] bool valid() const { return valid_; }

  [[nodiscard]] HttpHeaders headers_for(const Json& arguments) const {
    constexpr double largest_exact = 9007199254740991;
    HttpHeaders headers;
    for (const auto& [name, path] : paths_) {
      const Json* value = &arguments;
      for (const std::string& key : path) value = &member(*value, key);
      if (value->is_null() || value->is_structured()) continue;
      std::string text = value->is_string() ? value->get<std::string>() : dump_json(*value);
      if (const double number = value->is_number_float() ? value->get<double>() : 0.5;
          std::trunc(number) == number && std::abs(number) <= largest_exact) {
        text = std::to_string(static_cast<std::int64_t>(number));
      }
      headers.emplace_back("Mcp-Param-" + name, header_value(text));
    }
    return headers;
  }

 private:
  /// `reachable` says whether the path from the root passes only through `properties`.
  void visit(const Json& schema, bool reachable) {
    if (!schema.is_structured()) return;
    for (const auto& entry : schema.items()) {
      const std::string& key = entry.key();
      if (key == "x-mcp-header") {
        mark(schema, reachable);
      } else if (key == "properties" && entry.value().is_object()) {
        for (const auto& property : entry.value().items()) {
          path_.push_back(property.key());
          visit(property.value(), reachable);
          path_.pop_back();
        }
      } else if (key != "default" && key != "const" && key != "enum" && key != "examples") {
        visit(entry.value(), false);
      }
    }
  }

  void mark(const Json& schema, bool reachable) {
    const auto name = string_member(schema, "x-mcp-header");
    const auto type = string_member(schema, "type");
    valid_ = valid_ && reachable && !path_.empty() && ascii::is_token(name) &&
             (type == "string" || type == "integer" || type == "boolean") && names_.insert(ascii::lower(name)).second;
    if (valid_) paths_.emplace(name, path_);
  }

  bool valid_ = true;
  std::vector<std::string> path_;
  std::set<std::string> names_;
  std::map<std::string, std::vector<std::string>> paths_;
};

/// The parameters of the Bearer challenge in a WWW-Authenticate header (RFC 9110), by lower-case name.
inline std::map<std::string, std::string> bearer_challenge(std::string_view header) {
  const auto take_while = [&](auto wanted) {
    const std::string_view taken(header.begin(), std::ranges::find_if_not(header, wanted));
    header.remove_prefix(taken.size());
    return taken;
  };
  const auto skip = [&](char wanted) {
    take_while([](char c) { return c == ' ' || c == '\t'; });
    const bool found = header.starts_with(wanted);
    if (found) header.remove_prefix(1);
    return found;
  };
  const auto take_quoted = [&] {
    std::string text;
    for (; !header.empty() && header.front() != '"'; header.remove_prefix(1)) {
      if (header.front() == '\\' && header.size() > 1) header.remove_prefix(1);
      text += header.front();
    }
    return text;
  };

  std::map<std::string, std::string> parameters;
  for (bool bearer = false; !header.empty();) {
    take_while([](char c) { return !ascii::is_token_char(c); });
    const std::string word = ascii::lower(take_while(ascii::is_token_char));
    if (!skip('=')) {
      bearer = word == "bearer";
      continue;
    }
    std::string value =
        skip('"') ? take_quoted() : std::string(take_while([](char c) { return c != ',' && c != ' '; }));
    if (bearer) parameters.emplace(word, std::move(value));
  }
  return parameters;
}

}  // namespace paddock::detail::mcp
