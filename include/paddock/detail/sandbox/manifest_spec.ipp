#pragma once

#include <algorithm>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/sandbox/cloud_storage.hpp>
#include <paddock/detail/sandbox/git_url.hpp>
#include <paddock/detail/sandbox/secret_checks.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock {
namespace detail {

[[noreturn]] inline void refuse_entry(const Entry& entry, std::string_view reason) {
  throw UserError(concat({"the manifest entry '", printable(entry.path), "' ", reason}));
}

inline void check_manifest_count(std::size_t count, std::size_t limit, std::string_view what) {
  if (count > limit) throw UserError(concat({"the manifest has more than ", std::to_string(limit), " ", what}));
}

inline bool is_file_entry(const Entry& entry) {
  return std::holds_alternative<source::File>(entry.source) || std::holds_alternative<source::LocalFile>(entry.source);
}

/// Returns null unless the entry is cloud storage.
inline const source::Mount* cloud_of(const Entry& entry) {
  const auto* mount = std::get_if<source::Mount>(&entry.source);
  return mount != nullptr && mount->cloud ? mount : nullptr;
}

inline bool is_backend_mount(const Entry& entry) {
  const auto* mount = std::get_if<source::Mount>(&entry.source);
  return mount != nullptr && !(mount->cloud && mount->copied);
}

inline std::filesystem::path absolute_host_path(const std::filesystem::path& path, std::string_view owner) {
  if (path.empty() || path.native().find('\0') != std::string::npos) {
    throw UserError(concat({"the host path of ", owner, " is empty or holds a NUL byte"}));
  }
  // `..` is kept, since it may come after a symlink.
  std::filesystem::path absolute;
  for (const auto& part : std::filesystem::absolute(path)) {
    if (!part.empty() && part != ".") absolute /= part;
  }
  return absolute;
}

inline void check_entry(Entry& entry) {
  entry.path = normal_path(entry.path);
  if (entry.path == "." && is_file_entry(entry)) refuse_entry(entry, "is the workspace's root, so it cannot be a file");
  if (entry.options.permissions.value_or(0) > 0777U) {
    refuse_entry(entry, "has permissions above 0777; write them in octal, as in 0644");
  }
  if (entry.options.permissions && std::holds_alternative<source::Mount>(entry.source)) {
    refuse_entry(entry, "is a mount, which keeps the host's permissions");
  }
  if (cloud_of(entry) != nullptr) {
    if (entry.path == ".") refuse_entry(entry, "is cloud storage, which needs a folder of its own in the workspace");
    return;
  }
  const auto check_git = [&](source::GitRepo& repo) {
    if (repo.url.empty()) refuse_entry(entry, "has no repository URL");
    if ((repo.url.reveal() + repo.ref).find_first_of(std::string_view("\0\r\n", 3)) != std::string::npos) {
      refuse_entry(entry, "has a line break or a NUL byte in its URL or ref");
    }
    if (repo.ref.starts_with('-') || repo.ref.starts_with('+') || repo.ref.find_first_of(":*^ ") != std::string::npos) {
      refuse_entry(entry, concat({"has the ref '", printable(repo.ref), "', which is not a branch, tag or commit"}));
    }
    if (is_git_host_path(repo.url.reveal())) repo.url = absolute_host_path(repo.url.reveal(), "a repository").native();
    if (!repo.subpath.empty()) repo.subpath = normal_path(repo.subpath);
  };
  const auto check_host = [&](auto& from) {
    if constexpr (requires { from.host; }) {
      from.host = absolute_host_path(from.host, concat({"the manifest entry '", printable(entry.path), "'"}));
    }
  };
  std::visit(Overloaded{check_git, check_host}, entry.source);
}

inline void check_entry_nesting(const std::vector<Entry>& sorted) {
  std::map<std::string_view, const Entry*> seen;
  for (const auto& entry : sorted) {
    if (!seen.emplace(entry.path, &entry).second) refuse_entry(entry, "appears twice");
    for (std::string_view folder = entry.path; folder != ".";) {
      folder = parent_path(folder);
      const auto outer = seen.find(folder);
      if (outer == seen.end()) continue;
      if (is_file_entry(*outer->second)) refuse_entry(entry, concat({"lies under the file '", folder, "'"}));
      if (cloud_of(*outer->second) != nullptr)
        refuse_entry(entry, concat({"lies in the cloud storage '", folder, "'"}));
      if (std::holds_alternative<source::Mount>(outer->second->source) && !is_backend_mount(entry)) {
        refuse_entry(entry, concat({"lies in the mount '", folder, "', so it would be written to the host's folder"}));
      }
    }
  }
}

inline void check_account_name(std::string_view name, std::string_view kind) {
  constexpr std::string_view first = "abcdefghijklmnopqrstuvwxyz_";
  if (name.empty() || name.size() > limits::user_name_bytes || first.find(name[0]) == std::string_view::npos ||
      name.find_first_not_of(concat({first, "0123456789-"})) != std::string_view::npos) {
    throw UserError(concat({"the ", kind, " '", printable(abridge(name, 100)), "' needs a name of 1 to ",
                            std::to_string(limits::user_name_bytes),
                            " small letters, digits, '_' or '-' that starts with a letter or '_'"}));
  }
  if (name == "root" || name == "nobody" || name == "nogroup") {
    throw UserError(concat({"the ", kind, " '", name, "' is reserved by the system; choose another name"}));
  }
}

template <class T>
void sort_unique(std::vector<T>& list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

inline void check_users(ManifestSpec& spec) {
  std::erase(spec.users, default_user);
  sort_unique(spec.users);
  check_manifest_count(std::max(spec.users.size(), spec.groups.size()), limits::manifest_users, "users or groups");
  for (const auto& user : spec.users) check_account_name(user, "user");
  const auto is_user = [&](const std::string& name) {
    return name == default_user || std::ranges::binary_search(spec.users, name);
  };
  const auto lacks = [](std::string_view kind, std::string_view name) {
    return concat({"names the ", kind, " '", printable(abridge(name, 100)), "', which the manifest lacks"});
  };
  for (const Group& group : spec.groups) {
    check_account_name(group.name, "group");
    if (std::ranges::count(spec.groups, group.name, &Group::name) > 1) {
      throw UserError(concat({"the group '", group.name, "' appears twice"}));
    }
    const auto unknown_user = std::ranges::find_if_not(group.users, is_user);
    if (unknown_user != group.users.end())
      throw UserError(concat({"the group '", group.name, "' ", lacks("user", *unknown_user)}));
  }
  for (const Entry& entry : spec.entries) {
    const EntryOptions& options = entry.options;
    if (!options.owner.empty() && !is_user(options.owner)) refuse_entry(entry, lacks("user", options.owner));
    if (!options.group.empty() && std::ranges::count(spec.groups, options.group, &Group::name) == 0) {
      refuse_entry(entry, lacks("group", options.group));
    }
    const unsigned mode = options.permissions.value_or(0);
    if (!spec.users.empty() && ((mode | mode >> 3U) & ~(mode >> 6U) & 07U) != 0) {
      refuse_entry(entry, "has permissions that give others more than its owner");
    }
  }
}

inline void check_ports(std::vector<std::uint16_t>& ports) {
  sort_unique(ports);
  if (ports.size() > limits::exposed_ports) {
    throw UserError(concat({"the manifest exposes more than ", std::to_string(limits::exposed_ports), " ports"}));
  }
  if (!ports.empty() && ports.front() == 0) throw UserError("an exposed port must be from 1 to 65535");
}

inline void check_secrets(ManifestSpec& spec) {
  check_manifest_count(spec.secrets.size(), limits::manifest_secrets, "secrets");
  for (BoundSecret& bound : spec.secrets) {
    check_secret(bound);
    const BoundSecret& first = *std::ranges::find(spec.secrets, bound.name, &BoundSecret::name);
    if (first.value.reveal() != bound.value.reveal()) refuse_secret(bound, "appears twice, with different values");
    for (const auto& [name, value] : spec.environment) {
      if (name == bound.name)
        refuse_secret(bound, "is also an ordinary variable of the manifest; give it only as a secret");
      if (value.find(bound.value.reveal()) != std::string::npos) {
        refuse_secret(bound, concat({"is also in the variable ", printable(name), ", where commands could read it"}));
      }
    }
  }
}

inline std::string entry_summary(const Entry& entry) {
  const auto* mount = std::get_if<source::Mount>(&entry.source);
  const auto* repo = std::get_if<source::GitRepo>(&entry.source);
  std::string line = concat({"- ", printable(entry.path), is_file_entry(entry) ? "" : "/"});
  if (cloud_of(entry) != nullptr) {
    line += mount->writable ? " (cloud storage: changes are uploaded; it keeps no links, modes or empty folders)"
                            : " (cloud storage, read-only)";
  } else if (mount != nullptr) {
    line += mount->writable ? " (the user's own folder: changes take effect at once)" : " (read-only)";
  }
  if (repo != nullptr) line += repo->ref.empty() ? " (from git)" : concat({" (from git, at ", repo->ref, ")"});
  if (entry.options.ephemeral && mount == nullptr) line += " (temporary: changes are not kept)";
  if (!entry.options.description.empty()) line += concat({": ", entry.options.description});
  return line + '\n';
}

}  // namespace detail

PADDOCK_INLINE ManifestSpec ManifestSpec::checked() const {
  detail::check_manifest_count(entries.size(), limits::manifest_entries,
                               "entries; put the files in a folder and use local_dir");
  ManifestSpec spec = *this;
  for (auto& entry : spec.entries) detail::check_entry(entry);
  std::ranges::sort(spec.entries, {},
                    [](const Entry& entry) { return entry.path == "." ? "" : std::string_view(entry.path); });
  detail::check_entry_nesting(spec.entries);
  detail::check_users(spec);
  detail::check_ports(spec.ports);
  detail::check_secrets(spec);
  for (auto& grant : spec.grants) grant.path = detail::absolute_host_path(grant.path, "a grant");
  for (auto* subtrees : {&spec.policy.read_only, &spec.policy.denied, &spec.revealed}) {
    for (auto& subtree : *subtrees) subtree = normal_path(subtree);
  }
  for (const auto& [name, value] : environment) {
    // What follows an `=` may be a secret that was put in the name by mistake.
    const auto shown = printable(name.substr(0, name.find('=')));
    if (name.empty() || name.find('=') != std::string::npos || (name + value).find('\0') != std::string::npos) {
      throw UserError(detail::concat(
          {"the manifest's variable '", shown, "' has an empty name, an '=' in its name, or a NUL byte"}));
    }
  }
  return spec;
}

PADDOCK_INLINE Feature ManifestSpec::needs() const {
  const bool mounts = std::ranges::any_of(entries, detail::is_backend_mount);
  const auto when = [](bool wanted, Feature feature) { return wanted ? feature : Feature::none; };
  return when(mounts || !grants.empty() || !toolchains.empty(), Feature::mounts) |
         when(!users.empty() || !groups.empty(), Feature::users) | when(!ports.empty(), Feature::ports) |
         when(!secrets.empty(), Feature::secrets);
}

PADDOCK_INLINE bool ManifestSpec::writes_to_host() const {
  const auto is_writable_mount = [](const Entry& entry) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    return mount != nullptr && mount->writable;
  };
  return std::ranges::any_of(entries, is_writable_mount) || std::ranges::any_of(grants, &PathGrant::writable);
}

PADDOCK_INLINE std::string ManifestSpec::hash() const {
  detail::Sha256 hasher;
  const auto add = [&](std::initializer_list<std::string_view> fields) {
    for (const auto field : fields) {
      hasher.update(std::to_string(field.size()) + ':');
      hasher.update(field);
    }
  };
  const auto access = [](bool writable) { return writable ? "writable" : "read-only"; };
  const ManifestSpec spec = checked();
  for (const auto& entry : spec.entries) {
    const auto& options = entry.options;
    add({"entry", entry.path, options.description, options.permissions ? std::to_string(*options.permissions) : "",
         options.ephemeral ? "ephemeral" : ""});
    std::visit(
        detail::Overloaded{
            [&](const source::File& file) { add({"file", options.ephemeral ? "" : file.content}); },
            [&](const source::Dir&) { add({"dir"}); },
            [&](const source::LocalFile& file) { add({"local-file", file.host.native()}); },
            [&](const source::LocalDir& dir) {
              add({"local-dir", dir.host.native()});
              for (const auto& pattern : dir.exclude) add({"exclude", pattern});
            },
            [&](const source::GitRepo& repo) {
              add({"git", detail::public_git_url(repo.url.reveal()), repo.ref, repo.subpath});
            },
            [&](const source::Mount& mount) {
              if (!mount.cloud) return add({"mount", mount.host.native(), access(mount.writable)});
              add({mount.copied ? "cloud-copy" : "cloud-mount", mount.cloud->location(), access(mount.writable)});
            },
        },
        entry.source);
    if (!options.owner.empty() || !options.group.empty()) add({"owned", options.owner, options.group});
  }
  for (const auto& user : spec.users) add({"user", user});
  for (const auto& group : spec.groups) {
    add({"group", group.name});
    for (const auto& user : group.users) add({"member", user});
  }
  for (const auto port : spec.ports) add({"port", std::to_string(port)});
  for (const auto& variable : spec.environment) add({"variable", variable.first});
  for (const auto& bound : spec.secrets) add({"secret", bound.name, detail::describe_binding(bound)});
  for (const auto& grant : spec.grants) add({"grant", grant.path.native(), access(grant.writable)});
  if (!spec.toolchains.empty()) add({"toolchains"});  // which ones are found depends on the shell
  for (const auto& subtree : spec.policy.read_only) add({"read-only", subtree});
  for (const auto& subtree : spec.policy.denied) add({"denied", subtree});
  for (const auto& subtree : spec.revealed) add({"revealed", subtree});
  return hasher.finish().hex();
}

PADDOCK_INLINE std::string ManifestSpec::describe() const {
  constexpr std::size_t most_listed = 50;
  std::string text;
  std::size_t listed = 0;
  for (const auto& entry : entries) {
    const bool is_plain_root = entry.path == "." && std::holds_alternative<source::LocalDir>(entry.source) &&
                               entry.options.description.empty() && !entry.options.ephemeral;
    if (!is_plain_root && policy.can_read(entry.path) && ++listed <= most_listed) text += detail::entry_summary(entry);
  }
  if (listed > most_listed) text += detail::concat({"- and ", std::to_string(listed - most_listed), " more\n"});
  if (listed > 0) text.insert(0, "The workspace starts with:\n");
  for (const auto& grant : grants) {
    text += detail::concat({"Outside the workspace, you can ", grant.writable ? "read and write " : "read ",
                            printable(grant.path.native()), "\n"});
  }
  if (!toolchains.names.empty()) {
    text += detail::concat({"Besides the system's programs, commands have the user's toolchains, read-only: ",
                            toolchains.summary(), "\n"});
  }
  for (const auto& subtree : policy.read_only) text += detail::concat({"You cannot change ", printable(subtree), "\n"});
  for (const auto& subtree : policy.denied) text += detail::concat({"You cannot open ", printable(subtree), "\n"});
  for (const auto port : ports) {
    text += detail::concat({"The user can open a server that listens on port ", std::to_string(port), "\n"});
  }
  for (const auto& bound : secrets) {
    text += detail::concat({"$", bound.name, " is a credential for ", detail::describe_binding(bound), "\n"});
  }
  if (!secrets.empty()) {
    text +=
        "Such a variable holds a placeholder, and you cannot read the real value. Use it as you would the value, in a "
        "request's header or as a Basic password, over HTTPS, or plain HTTP to a loopback address. The proxy swaps it "
        "there, and never in a URL's path or query or in a body. A response shows asterisks in place of the value. "
        "Such hosts take HTTP/1.1, without ranges or WebSockets. Leave the proxy and certificate variables as they "
        "are.\n";
  }
  return text;
}

}  // namespace paddock
