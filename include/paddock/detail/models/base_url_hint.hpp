#pragma once

#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/models/server_fault.hpp>

namespace paddock::detail {

/// The first part of `path` that is an API's version, such as `/v1` or `/v1beta`. It is empty if there is none.
inline std::string_view version_in(std::string_view path) {
  for (auto at = path.find("/v"); at != std::string_view::npos; at = path.find("/v", at + 1)) {
    if (at + 2 < path.size() && ascii::is_digit(path[at + 2])) return path.substr(at, path.find('/', at + 1) - at);
  }
  return {};
}

/// Whether the server has nothing at `path`, as opposed to no such model or item.
inline bool is_unknown_path(const ServerFault& fault, const Url& base, std::string_view path) {
  if (fault.status != 404) return fault.status == 405;
  // Gemini's path has the word "model" in it, and many servers quote the path that they lack.
  if (ascii::contains(path, "model") && ascii::contains(fault.message, path.substr(0, path.find('?')))) return true;
  const bool has_one_version = version_in(base.path).empty() != version_in(path).empty();
  return has_one_version ? !fault.mentions({"model", " id "}) : fault.code != "model_not_found";
}

/// Names the address that was tried, and what the base URL may lack or have too much. `path` is what the API `api` adds
/// to the base URL. The queries are left out, since they may hold a key.
inline std::string base_url_hint(const Url& base, std::string_view path, std::string_view api) {
  const std::string origin = concat({base.tls ? "https://" : "http://", base.authority()});
  std::string_view folder = base.path;
  while (folder.ends_with('/')) folder.remove_suffix(1);
  path = path.substr(0, path.find('?'));

  const std::string_view given = version_in(folder);
  const std::string_view added = version_in(path);
  std::string advice;
  if (added.empty() && given.empty()) {
    std::string_view root = folder;
    if (root.ends_with(path)) root.remove_suffix(path.size());
    advice = concat({" Most end in /v1, as in ", origin, root, "/v1."});
  } else if (folder.ends_with(path)) {
    advice = concat({" It must not end in ", path, ", which paddock adds."});
  } else if (!added.empty() && !given.empty()) {
    advice = concat({" It must not have ", given, ", since paddock adds ", added, "."});
  } else if (const std::size_t end = folder.find(given) + given.size();
             added.empty() && !version_in(folder.substr(end)).empty()) {  // Gemini's client has added the second.
    advice = concat({" It should probably be ", origin, folder.substr(0, end), "."});
  }
  return concat({"paddock tried ", origin, folder, path, ": is the base URL right, and does the server have the ", api,
                 " API?", advice});
}

}  // namespace paddock::detail
