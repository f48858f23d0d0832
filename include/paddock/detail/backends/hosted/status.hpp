#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/remote/path_table.hpp>
#include <paddock/detail/platform/holes.hpp>
#include <paddock/sandbox/limits.hpp>

// What `find` prints about files, and its reader.
namespace paddock::detail::hosted {

using remote::Status;

struct ListingRecord : Status {
  bool is_note = false;  ///< The record is not a file, and `path` holds a line of text.
};

/// Makes `find` print three fields for each entry, each ending in NUL: its status, its path and its symlink target.
inline constexpr std::string_view find_status_actions =
    R"sh( \( -readable -printf r -o -printf - \) \( -executable -printf x -o -printf - \))sh"
    R"sh( -printf ' %y %m %s %n %D %i %T@ %C@ %b\0%p\0%l\0')sh";

class StatusReader {
 public:
  static constexpr std::size_t max_record_bytes =
      limits::walk_depth * (limits::path_name_bytes + 1) + 2 * limits::path_bytes;

  /// Throws SandboxError for a record that is too long.
  template <std::invocable<ListingRecord> Visit>
  void feed(std::string_view bytes, const Visit& visit) {
    while (!bytes.empty()) {
      const auto taken = bytes.substr(0, std::min(bytes.find('\0'), bytes.size() - 1) + 1);
      if (record_.size() + taken.size() > max_record_bytes)
        throw SandboxError("the sandbox listed a path that is too long");
      record_ += taken;
      bytes.remove_prefix(taken.size());
      if (taken.back() == '\0' && ++fields_ % 3 == 0) visit(parse(std::exchange(record_, {})));
    }
  }

  /// Throws SandboxError if the listing stops within a record.
  void finish() const {
    if (!record_.empty()) throw SandboxError("the sandbox's listing of files is cut short");
  }

 private:
  static ListingRecord parse(std::string_view record) {
    constexpr std::string_view nul("\0", 1);
    std::string_view fields = ascii::take_until(record, nul);
    const auto field = [&] { return ascii::take_until(fields, " "); };
    const auto time = [&] {
      std::string_view text = field();
      const std::string_view seconds = ascii::take_until(text, ".");
      return remote::parse_file_time(seconds, text);
    };

    ListingRecord status;
    const std::string_view access = field();
    status.is_note = access == "note";
    status.readable = access.starts_with('r');
    status.searchable = access.ends_with('x');
    const std::string_view type = field();
    status.kind = type.size() == 1 ? remote::kind_from_letter(type.front()) : FileKind::other;
    const std::string_view octal = field();
    std::from_chars(octal.data(), octal.data() + octal.size(), status.mode, 8);
    status.mode &= 07777U;
    for (std::uint64_t* number : {&status.size, &status.links, &status.device, &status.inode}) {
      *number = ascii::number<std::uint64_t>(field()).value_or(0);
    }
    status.mtime_ns = time();
    status.ctime_ns = time();
    status.hole_bytes = estimate_hole_bytes(status.size, ascii::number<std::uint64_t>(field()).value_or(status.size));
    const std::string_view path = ascii::take_until(record, nul);
    status.path = path.starts_with("./") ? path.substr(2) : path;
    status.target = ascii::take_until(record, nul);
    return status;
  }

  std::string record_;
  std::size_t fields_ = 0;
};

}  // namespace paddock::detail::hosted
