#pragma once

#include <string>
#include <string_view>

#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/sandbox/git_url.hpp>
#include <paddock/detail/sandbox/url_paths.hpp>
#include <paddock/detail/workspace/git/git_process.hpp>

namespace paddock::detail {

/// Git gives a remote's URL to its HTTP helper as an argument, which every user can see in the process list. So this
/// moves the user and the password of `url` into the environment, for that host alone. Returns the URL without them.
inline std::string move_login_out_of_url(Git& git, const std::string& url) {
  std::string_view password = git_url_credentials(url);
  if (password.empty() || !(url.starts_with("https://") || url.starts_with("http://"))) return url;
  const std::size_t start = url.find("://") + 3;
  std::string plain = concat({url.substr(0, start), url.substr(start + password.size() + 1)});
  const auto user = ascii::take_until(password, ":");
  const std::string login =
      concat({"username=", percent_decode_leniently(user), "\npassword=", percent_decode_leniently(password)});
  git.set_variable("PADDOCK_GIT_LOGIN", login);
  // The empty value drops the user's own helpers, which would answer first, and store the password.
  const std::string key = concat({"credential.", plain.substr(0, plain.find_first_of("/?#", start)), ".helper"});
  git.configure(key, "");
  git.configure(key, R"sh(!f() { [ "$1" != get ] || printf '%s\n' "$PADDOCK_GIT_LOGIN"; }; f)sh");
  return plain;
}

}  // namespace paddock::detail
