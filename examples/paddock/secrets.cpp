#include "secrets.hpp"

#include <ranges>
#include <string_view>
#include <vector>

#include <paddock/sandbox/limits.hpp>

#include "launch.hpp"

namespace program {
namespace {

std::vector<std::string> comma_separated(std::string_view text) {
  std::vector<std::string> words;
  for (const auto word : std::views::split(text, ',')) {
    std::string& added = words.emplace_back(word.begin(), word.end());
    std::erase(added, ' ');
  }
  return words;
}

}  // namespace

pd::BoundSecret secret_of_flag(const std::string& given) {
  // What follows the name is never quoted here, since it may be the value, typed there by mistake.
  const auto equals = given.find('=');
  if (equals == 0 || equals == std::string::npos || equals + 1 == given.size()) {
    throw UsageError("--secret takes the name of a variable and a host, as in --secret GITHUB_TOKEN=api.github.com");
  }
  const std::string name = given.substr(0, equals);
  const std::string flag = "--secret " + in_quotes(name);
  const std::string value = variable(name.c_str());
  if (value.empty())
    throw UsageError(flag + ": no such variable is set. Its value is never stored, so set it each time");
  std::string_view rest = std::string_view(given).substr(equals + 1);
  if (value.size() >= pd::limits::min_secret_bytes && rest.find(value) != std::string_view::npos) {
    throw UsageError(flag + ": write the host after the '='. The value comes from the variable");
  }
  if (rest.find("://") != std::string_view::npos) throw UsageError(flag + ": write the host without https://");

  pd::BoundSecret bound{.name = name, .value = value};
  if (const auto slash = rest.find('/'); slash != std::string_view::npos) {
    // A lone slash, as at the end of a copied address, narrows nothing.
    if (slash + 1 < rest.size()) bound.scope.paths.emplace_back(rest.substr(slash));
    rest = rest.substr(0, slash);
  }
  // A space after a comma is part of a list. Any other ends the methods.
  for (std::size_t at = 1; at < rest.size(); ++at) {
    if (rest[at] != ' ' || rest[at - 1] == ',' || rest[at - 1] == ' ') continue;
    bound.scope.methods = comma_separated(rest.substr(0, at));
    rest.remove_prefix(at + 1);
    break;
  }
  bound.hosts = comma_separated(rest);
  return bound;
}

}  // namespace program
