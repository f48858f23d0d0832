#pragma once

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/platform/sockets.hpp>

// What Linux tells about Unix sockets, and about who has a file open.
namespace paddock::detail {

struct BoundSocket {
  std::uint64_t inode = 0;  ///< Of the socket, not of its file.
  std::string name{};       ///< As it was given to `bind`: it may be relative, and the file may have moved since.
};

/// The sockets with a name in a file system, given the text of a network namespace's /proc/net/unix.
inline std::vector<BoundSocket> parse_bound_sockets(std::string_view table) {
  std::vector<BoundSocket> sockets;
  while (!table.empty()) {
    std::string_view line = ascii::take_until(table, "\n");
    std::string_view field;
    for (int column = 0; column < 7; ++column) {
      line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
      field = ascii::take_until(line, " ");
    }
    const std::uint64_t inode = ascii::number<std::uint64_t>(field).value_or(0);
    if (inode != 0 && !line.empty() && !line.starts_with('@')) sockets.push_back({inode, std::string(line)});
  }
  return sockets;
}

/// Whether no socket is bound to this file any more, in which case none can ever be. A server does not notice the
/// question: a datagram socket makes no connection.
inline bool is_abandoned_socket(const Fd& file) {
  const Fd probe(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto address = os::local_address(file.proc_path());
  return probe && address && !os::connect(probe, *address) && errno == ECONNREFUSED;
}

/// Calls `visit` for each descriptor of each process in `proc` that this one may inspect, with the process's `fd`
/// folder, the descriptor's name there, and the text of that link.
inline void for_each_open_file(const Fd& proc,
                               const std::function<void(const Fd&, const char*, std::string_view)>& visit) {
  for_each_process_id(proc, [&](int pid) {
    const Fd folder = os::open({proc, std::to_string(pid) + "/fd"}, Open::directory);
    if (!folder) return;
    for_each_name(folder, [&](const char* name) {
      std::array<char, 4096> target;
      if (const auto text = os::read_link({folder, name}, target)) visit(folder, name, *text);
    });
  });
}

}  // namespace paddock::detail
