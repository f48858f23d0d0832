#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/process_figures.hpp>
#include <paddock/detail/platform/this_process.hpp>

// Limits on memory and processes, through cgroups of either version.
namespace paddock::detail {

enum class Controller : std::uint8_t { memory, processes };

struct CgroupFolder {
  std::filesystem::path path{};
  bool unified = false;  ///< Version 2.

  bool operator==(const CgroupFolder&) const = default;
};

inline constexpr const char* cgroups_record = "cgroups";

inline std::string_view controller_name(Controller controller) {
  return controller == Controller::memory ? "memory" : "pids";
}

inline bool lists_word(std::string_view list, std::string_view word) {
  return std::ranges::count(ascii::split(list, ", \n"), word) != 0;
}

inline Fd open_cgroup_file(const std::filesystem::path& file, Open flags) {
  const std::string what = concat({"cannot open '", printable(file.native()), "'"});
  return os_check(os::open(file, flags), what);
}

inline void write_cgroup_file(const std::filesystem::path& file, std::string_view text) {
  const std::string what = concat({"cannot write '", printable(file.native()), "'"});
  os_require(write_all(open_cgroup_file(file, Open::write), text), what);
}

inline bool try_write_cgroup_file(const std::filesystem::path& file, std::string_view text) {
  return write_all(os::open(file, Open::write), text);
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

/// A process's cgroup for a controller, given the text of its /proc files `cgroup` and `mountinfo`.
inline std::optional<CgroupFolder> find_cgroup(Controller controller, std::string_view membership,
                                               std::string_view mounts) {
  // A controller that a version 1 hierarchy has is absent from version 2.
  std::string_view own;
  bool unified = true;
  while (unified && !membership.empty()) {
    std::string_view line = ascii::take_until(membership, "\n");
    ascii::take_until(line, ":");
    const std::string_view controllers = ascii::take_until(line, ":");
    unified = !lists_word(controllers, controller_name(controller));
    if (!unified || controllers.empty()) own = line;
  }
  while (!own.empty() && !ascii::contains(own, "/..") && !mounts.empty()) {
    std::string_view line = ascii::take_until(mounts, "\n");
    std::string_view kind = line.substr(std::min(line.find(" - "), line.size()));
    if (!kind.starts_with(unified ? " - cgroup2 " : " - cgroup ")) continue;
    if (!unified && !lists_word(kind.substr(kind.rfind(' ')), controller_name(controller))) continue;
    for (int field = 0; field < 3; ++field) ascii::take_until(line, " ");
    // A container mounts only its own part.
    const auto inner = std::filesystem::path(own).lexically_relative(take_mount_path(line));
    if (inner.empty() || *inner.begin() == "..") continue;
    std::filesystem::path path = take_mount_path(line);
    if (inner != ".") path /= inner;
    return CgroupFolder{std::move(path), unified};
  }
  return std::nullopt;
}

/// Lets the children of a version 2 cgroup have the limit. Returns false where that cannot be done.
inline bool enable_cgroup_controller(const std::filesystem::path& parent, Controller controller) {
  const std::string_view name = controller_name(controller);
  const auto control = parent / "cgroup.subtree_control";
  if (!os::can_write(parent)) return false;
  if (lists_word(os::read_file(control), name)) return true;
  // With processes in it, enabling `pids` would succeed, yet turn it into a threaded cgroup that no process can join.
  const bool is_root = !os::exists(parent / "cgroup.type");
  if (!is_root && !os::read_file(parent / "cgroup.procs").empty()) return false;
  return lists_word(os::read_file(parent / "cgroup.controllers"), name) &&
         try_write_cgroup_file(control, concat({"+", name}));
}

/// Sets the limit in a cgroup, and opens the file that counts how often it is reached. Throws std::system_error.
inline Fd set_cgroup_limit(const CgroupFolder& folder, Controller controller, std::uint64_t most) {
  const std::string number = std::to_string(most);
  const auto set = [&](const char* name, std::string_view text) { write_cgroup_file(folder.path / name, text); };
  const auto set_if_there = [&](const char* name, std::string_view text) {
    if (std::filesystem::exists(folder.path / name)) set(name, text);
  };
  if (controller == Controller::processes) {
    set("pids.max", number);
    return open_cgroup_file(folder.path / "pids.events", Open::read);
  }
  if (folder.unified) {
    set("memory.max", number);
    set_if_there("memory.swap.max", "0");
    return open_cgroup_file(folder.path / "memory.events", Open::read);
  }
  set("memory.limit_in_bytes", number);
  set_if_there("memory.memsw.limit_in_bytes", number);
  set_if_there("memory.swappiness", "0");
  set("memory.oom_control", "0");  // a parent may have chosen to hang rather than kill
  return open_cgroup_file(folder.path / "memory.oom_control", Open::read);
}

/// Returns how often the limit has been reached so far.
inline std::uint64_t count_cgroup_events(const Fd& events, Controller controller) {
  std::array<char, 1024> buffer{};
  const std::size_t size = os::read_at(events, buffer, 0).value_or(0);
  return labelled_figure({buffer.data(), size}, controller == Controller::memory ? "oom_kill " : "max ").value_or(0);
}

/// Removes the cgroups that were made for the sandbox in this folder, whose processes have been killed.
inline void remove_cgroups_of(const std::filesystem::path& sandbox_folder) {
  const Fd record = os::open(sandbox_folder / cgroups_record);
  if (!record) return;
  const std::string paths = read_all(record);
  for (std::string_view rest = paths; !rest.empty();) {
    const std::string path(ascii::take_until(rest, "\n"));
    // A killed process leaves its cgroup only once it has given back its memory.
    for (int attempt = 0; attempt < 500 && !os::remove_folder(path) && errno == EBUSY; ++attempt) {
      std::this_thread::sleep_for(Duration(10));
    }
  }
  os::unlink(sandbox_folder / cgroups_record);
}

struct Cgroup {
  Controller controller;
  Fd entrance;  ///< A process joins by writing "0" to it.
  Fd events;
};

/// A service with Delegate=yes starts in the cgroup that its user may manage, and is expected to move to a child cgroup
/// before it makes others. Root may write to any cgroup, so for root, write access does not show whose processes are in
/// it.
inline bool vacate_delegated_cgroup(const std::filesystem::path& own, Controller controller) {
  if (os::user_id() == 0 || !lists_word(os::read_file(own / "cgroup.controllers"), controller_name(controller))) {
    return false;
  }
  const auto leaf = own / "paddock-harness";
  if (!os::make_folder(leaf, 0755) && errno != EEXIST) return false;
  // A process may start another while it is being moved.
  for (int round = 0; round < 8; ++round) {
    const std::string processes = os::read_file(own / "cgroup.procs");
    for (const auto pid : ascii::split(processes, "\n")) try_write_cgroup_file(leaf / "cgroup.procs", pid);
    if (enable_cgroup_controller(own, controller)) return true;
  }
  return false;
}

/// In version 2 a cgroup that holds processes cannot limit its children, unless it is the root.
inline CgroupFolder cgroup_parent(Controller controller, const std::filesystem::path& chosen) {
  const auto own = chosen.empty() ? find_cgroup(controller, os::read_file("/proc/self/cgroup"),
                                                os::read_file("/proc/self/mountinfo"))
                                  : CgroupFolder{chosen, true};
  if (!own)
    throw std::runtime_error(
        concat({"no cgroup file system with the ", controller_name(controller), " controller is mounted"}));
  if (!own->unified || enable_cgroup_controller(own->path, controller)) return *own;
  if (chosen.empty() && enable_cgroup_controller(own->path.parent_path(), controller))
    return {own->path.parent_path(), true};
  if (chosen.empty() && vacate_delegated_cgroup(own->path, controller)) return *own;
  throw std::runtime_error(concat(
      {"the ", controller_name(controller), " controller cannot be enabled in '", printable(own->path.native()), "'"}));
}

/// Makes a cgroup with a limit, in `parent` or else as near this process's as it can. It is noted in the sandbox's
/// folder first, so that `remove_cgroups_of` finds it after a crash too. Throws std::runtime_error.
inline Cgroup make_cgroup(Controller controller, std::uint64_t most, const std::filesystem::path& parent,
                          const std::filesystem::path& sandbox_folder) {
  CgroupFolder folder = cgroup_parent(controller, parent);
  const std::string what = concat({"cannot make a cgroup in '", printable(folder.path.native()), "'"});
  folder.path /= "paddock-" + sandbox_folder.filename().native();
  const Fd record = os::open(sandbox_folder / cgroups_record, Open::write | Open::create | Open::append);
  os_require(record && write_all(record, folder.path.native() + '\n'), "cannot note the cgroup");
  os_require(os::make_folder(folder.path, 0755) || errno == EEXIST, what);
  Fd events = set_cgroup_limit(folder, controller, most);
  return {controller, open_cgroup_file(folder.path / (folder.unified ? "cgroup.procs" : "tasks"), Open::write),
          std::move(events)};
}

}  // namespace paddock::detail
