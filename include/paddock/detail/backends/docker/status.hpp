#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/remote/path_table.hpp>
#include <paddock/detail/platform/holes.hpp>

// Reads what `file_functions` print about files.
namespace paddock::detail::docker {

using remote::Status;

/// Takes one entry's `$fields`, and the character after them.
inline Status take_status(std::string_view& text) {
  const auto field = [&] { return ascii::take_until(text, " \n"); };
  const auto count = [&] { return ascii::number<std::uint64_t>(field()).value_or(0); };
  // Seconds since 1970, then a date, a time of day with a fraction, and a zone.
  const auto time = [&] {
    const std::array shown{field(), field(), field(), field()};
    return remote::parse_file_time(shown[0], shown[2].substr(shown[2].find('.') + 1));
  };
  std::uint32_t mode = 0;
  const std::string_view hex = field();
  std::from_chars(hex.data(), hex.data() + hex.size(), mode, 16);

  Status status;
  status.kind = file_kind_of(mode);
  status.mode = mode & 07777U;
  std::string_view size_and_blocks = field();
  status.size = ascii::number<std::uint64_t>(ascii::take_until(size_and_blocks, ":")).value_or(0);
  status.hole_bytes =
      estimate_hole_bytes(status.size, ascii::number<std::uint64_t>(size_and_blocks).value_or(status.size));
  for (std::uint64_t* number : {&status.links, &status.device, &status.inode}) *number = count();
  for (std::uint32_t* id : {&status.user, &status.group}) *id = static_cast<std::uint32_t>(count());
  status.mtime_ns = time();
  status.ctime_ns = time();
  return status;
}

/// Parses the two parts that `describe` prints. The image's tools are not trusted, so only plain file names are kept.
inline std::vector<Status> parse_entries(std::string_view records, std::string_view links) {
  const auto take_name = [](std::string_view& text) {
    ascii::take_until(text, "/");
    return ascii::take_until(text, "/");
  };
  std::map<std::string_view, std::string_view> targets;
  while (!links.empty()) {
    const auto name = take_name(links);
    targets[name] = ascii::take_until(links, {"\0", 1});
  }
  std::vector<Status> entries;
  for (; !records.empty(); ascii::take_until(records, "\n")) {
    Status status = take_status(records);
    const std::string_view name = take_name(records);
    status.path = name;
    if (status.kind == FileKind::symlink) status.target = targets[name];
    const bool was_just_replaced = status.kind == FileKind::symlink && status.target.empty();
    if (!was_just_replaced && remote::is_file_name(status.path)) entries.push_back(std::move(status));
  }
  return entries;
}

}  // namespace paddock::detail::docker
