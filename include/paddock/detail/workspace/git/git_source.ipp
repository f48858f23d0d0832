#pragma once

#include <paddock/detail/workspace/git/git_source.hpp>

#include <string_view>
#include <utility>

#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/sandbox/git_url.hpp>
#include <paddock/detail/sandbox/url_paths.hpp>
#include <paddock/detail/workspace/git/git_process.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>

namespace paddock::detail {

/// Moves the user name and password of `url` into the environment, for that host only, and returns the URL without
/// them. Git passes a remote's URL to its HTTP helper as an argument, which every user can see in the process list.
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

/// Throws a SandboxError whose message has the credentials of `url` masked.
[[noreturn]] inline void refuse_fetch(const std::string& url, std::string reason) {
  std::string_view credentials = url.starts_with("ssh://") ? "" : git_url_credentials(url);
  Masker mask;
  mask.hide(url.substr(std::min(url.find('?'), url.size())));
  while (!credentials.empty()) mask.hide(ascii::take_until(credentials, ":/@"));
  reason = mask(std::move(reason));
  throw SandboxError(concat({"cannot fetch the repository '", printable(public_git_url(url)),
                             "': ", printable(abridge(ascii::trim(reason), 2 * limits::kib))}));
}

/// Git always gives the query to its helper as an argument, so there is no other way to keep it out of the process
/// list.
inline void refuse_credential_in_query(const std::string& url) {
  if (!url.starts_with("https://") && !url.starts_with("http://")) return;
  std::string_view query = url;
  ascii::take_until(query, "?");
  while (!query.empty()) {
    std::string_view parameter = ascii::take_until(query, "&");
    if (!names_credential(ascii::take_until(parameter, "="))) continue;
    refuse_fetch(url,
                 "its query holds a credential, which git would show in the process list. Give it as the URL's "
                 "password, or through a credential helper");
  }
}

PADDOCK_INLINE std::string fetch_git(const source::GitRepo& repo, const std::filesystem::path& folder,
                                     const std::stop_token& stop) {
  const std::string& url = repo.url.reveal();
  refuse_credential_in_query(url);
  Git git(folder, stop);
  git.configure("remote.origin.url", is_git_host_path(url) ? std::filesystem::absolute(url).native() : url);
  git.configure("core.autocrlf", "false");
  git.configure("core.logAllRefUpdates", "false");
  const auto run = [&](std::vector<std::string> arguments) {
    if (ProgramResult result = git.attempt(std::move(arguments)); !result.ok)
      refuse_fetch(url, std::move(result.errors));
  };
  try {
    std::filesystem::create_directories(folder);
    run({"init", "--quiet", "--template="});
    std::string remote = "origin";
    if (!git_url_credentials(url).empty()) {
      // The user's settings may rewrite the URL.
      const std::string rewritten = git.attempt({"ls-remote", "--get-url", remote}).line();
      if (const std::string plain = move_login_out_of_url(git, rewritten); plain != rewritten) {
        remote = "without-login";
        git.configure("remote." + remote + ".url", plain);
      }
    }
    const std::string ref = repo.ref.empty() ? "HEAD" : repo.ref;
    const std::vector<std::string> shallow{"fetch", "--quiet", "--no-tags", "--depth=1", "--", remote, ref};
    std::string commit = "FETCH_HEAD";
    if (!is_commit_id(ref, 7)) {
      run(shallow);
    } else if (!git.attempt(shallow).ok) {
      // A short id can only be resolved after fetching the whole history.
      run({"fetch", "--quiet", "--tags", "--", remote, "+refs/heads/*:refs/remotes/origin/*"});
      commit = ref;
    }
    run({"checkout", "--quiet", "--detach", commit, "--"});
    if (!is_git_host_path(url) && !url.starts_with("file://")) {
      run({"config", "--", "remote.origin.url", public_git_url(url)});
    }
    std::filesystem::remove(folder / ".git/FETCH_HEAD");
    return git.run({"rev-parse", "HEAD"}).line();
  } catch (const GitError& error) {
    refuse_fetch(url, error.what());
  } catch (const std::system_error& error) {
    refuse_fetch(url, error.what());
  }
}

}  // namespace paddock::detail
