#pragma once

#include <paddock/detail/platform/cgroups.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <thread>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

inline constexpr const char* cgroups_record = "cgroups";

inline std::string_view cgroup_controller(Limit limit) { return limit == Limit::memory_bytes ? "memory" : "pids"; }

inline bool lists_word(std::string_view list, std::string_view word) {
  while (!list.empty()) {
    if (ascii::take_until(list, ", \n") == word) return true;
  }
  return false;
}

inline std::string read_kernel_file(const std::filesystem::path& file) {
  return read_all(Fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC)));
}

inline Fd open_cgroup_file(const std::filesystem::path& file, int flags) {
  const std::string what = concat({"cannot open '", printable(file.native()), "'"});
  return Fd(os_check(::open(file.c_str(), flags | O_CLOEXEC), what));
}

inline void write_cgroup_file(const std::filesystem::path& file, std::string_view text) {
  const std::string what = concat({"cannot write '", printable(file.native()), "'"});
  os_check(write_all(open_cgroup_file(file, O_WRONLY), text) ? 0 : -1, what);
}

/// Takes a path off a line of mountinfo, which writes a space or a backslash as three octal digits after a backslash.
inline std::string take_mount_path(std::string_view& line) {
  std::string_view field = ascii::take_until(line, " ");
  std::string path(ascii::take_until(field, "\\"));
  while (field.size() >= 3) {
    path += static_cast<char>((field[0] - '0') * 64 + (field[1] - '0') * 8 + (field[2] - '0'));
    field.remove_prefix(3);
    path += ascii::take_until(field, "\\");
  }
  return path;
}

PADDOCK_INLINE std::optional<CgroupFolder> find_cgroup(Limit limit, std::string_view membership,
                                                       std::string_view mounts) {
  // A controller that a version 1 hierarchy has is absent from version 2.
  std::string_view own;
  bool unified = true;
  while (unified && !membership.empty()) {
    std::string_view line = ascii::take_until(membership, "\n");
    ascii::take_until(line, ":");
    const std::string_view controllers = ascii::take_until(line, ":");
    unified = !lists_word(controllers, cgroup_controller(limit));
    if (!unified || controllers.empty()) own = line;
  }
  while (!own.empty() && !ascii::contains(own, "/..") && !mounts.empty()) {
    std::string_view line = ascii::take_until(mounts, "\n");
    std::string_view kind = line.substr(std::min(line.find(" - "), line.size()));
    if (!kind.starts_with(unified ? " - cgroup2 " : " - cgroup ")) continue;
    if (!unified && !lists_word(kind.substr(kind.rfind(' ')), cgroup_controller(limit))) continue;
    for (int field = 0; field < 3; ++field) ascii::take_until(line, " ");
    const std::string top = take_mount_path(line);  // a container mounts only its own part
    std::string_view shown = top;
    if (!is_within(own, shown)) continue;
    while (!pop_name(shown).empty()) pop_name(own);
    std::filesystem::path path = take_mount_path(line);
    for (auto name = pop_name(own); !name.empty(); name = pop_name(own)) path /= name;
    return CgroupFolder{std::move(path), unified};
  }
  return std::nullopt;
}

PADDOCK_INLINE bool enable_cgroup_controller(const std::filesystem::path& parent, Limit limit) {
  const std::string_view controller = cgroup_controller(limit);
  const auto control = parent / "cgroup.subtree_control";
  if (::access(parent.c_str(), W_OK) != 0) return false;
  if (lists_word(read_kernel_file(control), controller)) return true;
  // With processes in it, enabling `pids` would succeed, yet turn it into a threaded cgroup that no process can join.
  const bool is_root = ::access((parent / "cgroup.type").c_str(), F_OK) != 0;
  if (!is_root && !read_kernel_file(parent / "cgroup.procs").empty()) return false;
  return lists_word(read_kernel_file(parent / "cgroup.controllers"), controller) &&
         ignoring_errors([&] { write_cgroup_file(control, concat({"+", controller})); });
}

PADDOCK_INLINE Fd set_cgroup_limit(const CgroupFolder& folder, Limit limit, std::uint64_t most) {
  const std::string number = std::to_string(most);
  const auto set = [&](const char* name, std::string_view text) { write_cgroup_file(folder.path / name, text); };
  const auto set_if_there = [&](const char* name, std::string_view text) {
    if (std::filesystem::exists(folder.path / name)) set(name, text);
  };
  if (limit == Limit::processes) {
    set("pids.max", number);
    return open_cgroup_file(folder.path / "pids.events", O_RDONLY);
  }
  if (folder.unified) {
    set("memory.max", number);
    set_if_there("memory.swap.max", "0");
    return open_cgroup_file(folder.path / "memory.events", O_RDONLY);
  }
  set("memory.limit_in_bytes", number);
  set_if_there("memory.memsw.limit_in_bytes", number);
  set_if_there("memory.swappiness", "0");
  set("memory.oom_control", "0");  // a parent may have chosen to hang rather than kill
  return open_cgroup_file(folder.path / "memory.oom_control", O_RDONLY);
}

PADDOCK_INLINE std::uint64_t count_cgroup_events(const Fd& events, Limit limit) {
  std::array<char, 1024> buffer{};
  const auto size = std::max<ssize_t>(::pread(events.get(), buffer.data(), buffer.size(), 0), 0);
  for (std::string_view text(buffer.data(), static_cast<std::size_t>(size)); !text.empty();) {
    std::string_view line = ascii::take_until(text, "\n");
    if (ascii::take_until(line, " ") == (limit == Limit::memory_bytes ? "oom_kill" : "max")) {
      return ascii::number<std::uint64_t>(line).value_or(0);
    }
  }
  return 0;
}

PADDOCK_INLINE void remove_cgroups_of(const std::filesystem::path& sandbox_folder) {
  const Fd record(::open((sandbox_folder / cgroups_record).c_str(), O_RDONLY | O_CLOEXEC));
  if (!record) return;
  const std::string paths = read_all(record);
  for (std::string_view rest = paths; !rest.empty();) {
    const std::string path(ascii::take_until(rest, "\n"));
    // A killed process leaves its cgroup only once it has given back its memory.
    for (int attempt = 0; attempt < 500 && ::rmdir(path.c_str()) != 0 && errno == EBUSY; ++attempt) {
      std::this_thread::sleep_for(Duration(10));
    }
  }
  ::unlink((sandbox_folder / cgroups_record).c_str());
}

/// A service with Delegate=yes starts in the very cgroup that its user may manage, and is expected to move down from
/// there before it makes others. Root may write to any cgroup, so that says nothing of whose processes are in it.
inline bool vacate_delegated_cgroup(const std::filesystem::path& own, Limit limit) {
  if (::geteuid() == 0 || !lists_word(read_kernel_file(own / "cgroup.controllers"), cgroup_controller(limit))) {
    return false;
  }
  const auto leaf = own / "paddock-harness";
  if (::mkdir(leaf.c_str(), 0755) != 0 && errno != EEXIST) return false;
  // A process may start another while it is being moved.
  for (int round = 0; round < 8; ++round) {
    const std::string processes = read_kernel_file(own / "cgroup.procs");
    for (std::string_view rest = processes; !rest.empty();) {
      const std::string_view pid = ascii::take_until(rest, "\n");
      ignoring_errors([&] { write_cgroup_file(leaf / "cgroup.procs", pid); });
    }
    if (enable_cgroup_controller(own, limit)) return true;
  }
  return false;
}

/// In version 2 a cgroup that holds processes cannot limit its children, unless it is the root.
inline CgroupFolder cgroup_parent(Limit limit, const std::filesystem::path& chosen) {
  const auto own = chosen.empty() ? find_cgroup(limit, read_kernel_file("/proc/self/cgroup"),
                                                read_kernel_file("/proc/self/mountinfo"))
                                  : CgroupFolder{chosen, true};
  if (!own)
    throw SandboxError(concat({"no cgroup file system with the ", cgroup_controller(limit), " controller is mounted"}));
  if (!own->unified || enable_cgroup_controller(own->path, limit)) return *own;
  if (chosen.empty() && enable_cgroup_controller(own->path.parent_path(), limit))
    return {own->path.parent_path(), true};
  if (chosen.empty() && vacate_delegated_cgroup(own->path, limit)) return *own;
  throw SandboxError(concat(
      {"the ", cgroup_controller(limit), " controller cannot be enabled in '", printable(own->path.native()), "'"}));
}

inline CgroupFolder make_cgroup(CgroupFolder parent, const std::filesystem::path& sandbox_folder) {
  parent.path /= "paddock-" + sandbox_folder.filename().native();
  const Fd record(::open((sandbox_folder / cgroups_record).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  os_check(record && write_all(record, parent.path.native() + '\n') ? 0 : -1, "cannot note the cgroup");
  const std::string what = concat({"cannot make a cgroup in '", printable(parent.path.parent_path().native()), "'"});
  if (::mkdir(parent.path.c_str(), 0755) != 0 && errno != EEXIST) os_check(-1, what);
  return parent;
}

PADDOCK_INLINE Cgroups::Cgroups(const ResourceLimits& wanted, const std::filesystem::path& parent,
                                const std::filesystem::path& sandbox_folder, bool processes_optional) {
  if (!wanted.memory_bytes && !wanted.processes) return;
  remove_cgroups_of(sandbox_folder);
  for (const auto& [limit, most] :
       {std::pair(Limit::memory_bytes, wanted.memory_bytes), {Limit::processes, wanted.processes}}) {
    if (!most) continue;
    try {
      const CgroupFolder folder = make_cgroup(cgroup_parent(limit, parent), sandbox_folder);
      Fd events = set_cgroup_limit(folder, limit, *most);
      Fd entrance = open_cgroup_file(folder.path / (folder.unified ? "cgroup.procs" : "tasks"), O_WRONLY);
      enforced_.push_back({limit, std::move(entrance), std::move(events)});
    } catch (const std::exception& error) {
      if (limit == Limit::processes && processes_optional) continue;
      throw SandboxUnavailableError(
          concat({"cannot enforce the limit of ", wanted.describe(limit), ": ", error.what(),
                  ". Give this program a cgroup that it may write to, as with `systemd-run --user --scope PROGRAM` or ",
                  "Delegate=yes in its service, or name one in IsolatedOptions::cgroup, or use Docker"}));
    }
  }
}

PADDOCK_INLINE bool Cgroups::enforces(Limit limit) const {
  return std::ranges::count(enforced_, limit, &Enforced::limit) != 0;
}

PADDOCK_INLINE std::vector<int> Cgroups::entrances() const {
  std::vector<int> descriptors;
  descriptors.reserve(enforced_.size());
  for (const Enforced& one : enforced_) descriptors.push_back(one.entrance.get());
  return descriptors;
}

PADDOCK_INLINE std::function<std::optional<Limit>()> Cgroups::watch() const {
  std::array<std::uint64_t, 2> before{};
  for (std::size_t i = 0; i < enforced_.size(); ++i)
    before.at(i) = count_cgroup_events(enforced_[i].events, enforced_[i].limit);
  return [this, before]() -> std::optional<Limit> {
    for (std::size_t i = 0; i < enforced_.size(); ++i) {
      if (count_cgroup_events(enforced_[i].events, enforced_[i].limit) > before.at(i)) return enforced_[i].limit;
    }
    return std::nullopt;
  };
}

}  // namespace paddock::detail
