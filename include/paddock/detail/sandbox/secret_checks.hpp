#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/sandbox/url_paths.hpp>
#include <paddock/sandbox/bound_secret.hpp>
#include <paddock/sandbox/limits.hpp>

// Checks and describes the secrets of a manifest.
namespace paddock::detail {

[[noreturn]] inline void refuse_secret(const BoundSecret& bound, std::string_view reason) {
  throw UserError(concat({"the secret ", bound.name, " ", reason}));
}

inline void check_secret_value(BoundSecret& bound) {
  // A value that was read from a file often ends in a line break.
  const std::string_view value = ascii::trim(bound.value.reveal());
  if (value.empty()) refuse_secret(bound, "is empty");
  if (value.size() < limits::min_secret_bytes) {
    refuse_secret(bound, concat({"is shorter than ", std::to_string(limits::min_secret_bytes),
                                 " bytes, so masking it would damage ordinary responses"}));
  }
  if (value.size() > limits::secret_bytes) {
    refuse_secret(bound, concat({"is longer than ", std::to_string(limits::secret_bytes), " bytes"}));
  }
  if (std::ranges::any_of(value, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    refuse_secret(bound, "holds a line break or a control character, which no HTTP header can carry");
  }
  if (value.size() != bound.value.reveal().size()) bound.value = std::string(value);
}

inline void check_secret_scope(BoundSecret& bound) {
  for (std::string& method : bound.scope.methods) {
    if (!ascii::is_token(method)) {
      refuse_secret(bound, concat({"has the method '", printable(abridge(method, 100)), "', which is not one word"}));
    }
    method = ascii::upper(method);
  }
  for (const std::string& path : bound.scope.paths) {
    const bool is_ascii = std::ranges::all_of(path, [](unsigned char c) { return c > ' ' && c < 0x7f; });
    if (is_ascii && path.find_first_of("?#*") == std::string::npos && is_plain_url_path(path)) continue;
    refuse_secret(bound, concat({"has the path '", printable(abridge(path, 100)),
                                 "'. Write a prefix as a URL has it, such as /repos/me, with no query, wildcard or "
                                 "dot segment"}));
  }
}

/// Normalises each part. Throws UserError, which never quotes the value.
inline void check_secret(BoundSecret& bound) {
  const std::string& name = bound.name;
  // The name is not quoted, since it may be a value that was put there by mistake.
  if (name.empty() || ascii::is_digit(name.front()) || !std::ranges::all_of(name, is_word_char)) {
    throw UserError("a secret's name must be that of a variable: letters, digits and '_', with no digit first");
  }
  check_secret_value(bound);
  if (bound.hosts.empty()) refuse_secret(bound, "is bound to no host");
  if (std::max({bound.hosts.size(), bound.scope.methods.size(), bound.scope.paths.size()}) > limits::secret_rules) {
    refuse_secret(bound, concat({"has more than ", std::to_string(limits::secret_rules), " hosts, methods or paths"}));
  }
  for (std::string& host : bound.hosts) {
    if (ascii::contains(host, bound.value.reveal())) refuse_secret(bound, "has its own value in place of a host");
    if (ascii::trim(host) == "*") refuse_secret(bound, "cannot be bound to every host; name those that may have it");
    try {
      host = HostRule::parse(host).text();
    } catch (const UserError& error) {
      refuse_secret(bound, concat({"has a bad host: ", error.what()}));
    }
  }
  check_secret_scope(bound);
}

/// Returns the hosts of all the secrets.
inline std::vector<HostRule> hosts_of(std::span<const BoundSecret> secrets) {
  std::vector<HostRule> rules;
  for (const BoundSecret& bound : secrets) {
    for (const std::string& host : bound.hosts) rules.push_back(HostRule::parse(host));
  }
  return rules;
}

/// Describes where the secret may be sent, as in `api.example.com:443 (only GET; only under /v1)`.
inline std::string describe_binding(const BoundSecret& bound) {
  const auto listed = [](const std::vector<std::string>& words) { return join_texts(words, ", "); };
  const auto& [methods, paths] = bound.scope;
  if (methods.empty() && paths.empty()) return listed(bound.hosts);
  return concat({listed(bound.hosts), " (", methods.empty() ? "" : "only ", listed(methods),
                 methods.empty() || paths.empty() ? "" : "; ", paths.empty() ? "" : "only under ", listed(paths), ")"});
}

}  // namespace paddock::detail
