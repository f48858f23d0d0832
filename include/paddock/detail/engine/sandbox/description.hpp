#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/active_agent.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

inline std::string describe_rights(const Session& session) {
  if (session.manifest().users.empty()) return {};
  std::string text = concat({"You are the user ", session.user(), "."});
  const Rights rights(session.manifest(), session.user());
  for (const auto& [path, right] : rights.changes()) {
    text += right == Right::write  ? " You can change "
            : right == Right::read ? " You can read, but not change, "
                                   : " You cannot open ";
    text += path == "." ? "the workspace as a whole." : concat({"'", printable(path), "'."});
  }
  return text;
}

inline std::string describe_network(const Session& session) {
  constexpr std::size_t most_listed = 50;
  const Network& network = session.network();
  if (network.mode() == Network::Mode::none) return {};
  if (network.mode() == Network::Mode::full) return "Commands can reach the network.";
  std::string hosts;
  for (const HostRule& rule : std::span(network.hosts()).first(std::min(most_listed, network.hosts().size()))) {
    hosts += concat({hosts.empty() ? " It allows " : ", ", rule.text()});
  }
  return concat({session.driver().identity().proxied
                     ? "Commands reach the network only through the HTTP proxy that their environment names."
                     : "Commands reach the network only through a firewall.",
                 hosts,
                 network.hosts().size() > most_listed ? ", and more."
                 : hosts.empty()                      ? ""
                                                      : ".",
                 network.asks() ? " When it refuses a host, the user is asked, and you are told the answer." : ""});
}

inline std::string describe_limits(const ResourceLimits& given) {
  std::string text;
  for (const Limit limit : {Limit::memory_bytes, Limit::disk_bytes, Limit::processes, Limit::cpu_time,
                            Limit::file_bytes, Limit::wall_time}) {
    const std::string one = given.describe(limit);
    if (!one.empty()) text += concat({text.empty() ? "The sandbox's limits: " : "; ", one});
  }
  return text.empty() ? text : text + '.';
}

/// This is made afresh in each process, since saved state must hold no host path.
inline std::string describe_host_paths(const Session& session) {
  const SessionDriver::Identity& identity = session.driver().identity();
  std::string text;
  const HostPath* start = nullptr;
  for (const HostPath& folder : identity.host_paths) {
    text += concat({printable(join_path(session.root(), folder.path)), " is also at ", printable(folder.host), ".\n"});
    if (is_within(session.cwd(), folder.path) && (start == nullptr || is_within(folder.path, start->path))) {
      start = &folder;
    }
  }
  if (text.empty()) return text;
  const std::string folder = start != nullptr && identity.starts_at_host_paths
                                 ? join_path(start->host, relative_path(session.cwd(), start->path))
                                 : join_path(session.root(), session.cwd());
  return concat({text, "Both names lead to the same files. Commands start in ", printable(folder), "."});
}

inline std::string describe_workspace(const Session& session) {
  std::string text = concat({"# Workspace\nThe workspace is ", session.root(), "."});
  if (session.cwd() != ".") text += concat({" Commands and relative paths start in its folder ", session.cwd(), "."});
  append_paragraph(text, describe_host_paths(session));
  append_paragraph(text, session.manifest().describe());
  return text;
}

/// Describes what may differ when a run is resumed.
inline std::string describe_conditions(const Session& session) {
  std::string text;
  const std::vector<std::string> withheld = withheld_files(session);
  new_to_model(session, withheld);
  append_paragraph(text, describe_withheld(withheld));
  if (manifest_masker(session.manifest())) {
    append_paragraph(
        text,
        "Where a variable or a file here holds a real credential, its value is shown to you as [redacted]. "
        "Commands get the value itself, so use it by its variable, and never write that mark in its place.");
  }
  append_paragraph(text, describe_rights(session));
  append_paragraph(text, describe_network(session));
  append_paragraph(text, describe_limits(session.resource_limits()));
  return text;
}

}  // namespace paddock::detail
