#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <paddock/detail/io/protobuf.hpp>
#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/detail/workspace/change_tracker.hpp>

// What a tracker knows, saved so that the next one need not read the files again. See docs/formats.md.
namespace paddock::detail::tracker_record {

/// Its name in a sandbox's private folder, and beside a tree in a cache.
inline constexpr const char* file_name = "entries";

inline constexpr RecordFormat record_format{"PDKSEEN"};

enum Field : std::uint8_t { boot = 1, rows };
enum RowField : std::uint8_t { entry = 1, flags, ctime, inode, source_ctime, source_device, source_inode };
enum Flag : std::uint8_t { settled = 1, has_hard_links = 2, pristine = 4 };

inline protobuf::Writer encode_row(const TrackedEntry& tracked) {
  constexpr std::size_t usual_bytes = 128;  // beside the path
  protobuf::Writer row;
  row.reserve(tracked.entry.path.size() + usual_bytes);
  const bool is_unconfirmed = !tracked.pristine_parts.empty();
  if (is_unconfirmed) {
    TreeEntry as_it_was = tracked.entry;
    as_it_was.parts = tracked.pristine_parts;
    row.message(entry, encode_entry(as_it_was, as_it_was.path));
  } else {
    row.message(entry, encode_entry(tracked.entry, tracked.entry.path));
  }
  const auto bit = [](bool is_set, Flag flag) { return is_set ? std::uint64_t{flag} : 0; };
  row.varint(flags, bit(tracked.settled && !is_unconfirmed, settled) | bit(tracked.has_hard_links, has_hard_links) |
                        bit(tracked.pristine, pristine))
      .fixed64(ctime, static_cast<std::uint64_t>(tracked.stamp.ctime_ns))
      .varint(inode, tracked.stamp.inode)
      .fixed64(source_ctime, static_cast<std::uint64_t>(tracked.source.ctime_ns))
      .varint(source_device, tracked.source.device)
      .varint(source_inode, tracked.source.inode);
  return row;
}

inline TrackedEntry decode_row(std::string_view row) {
  TrackedEntry tracked;
  while (!row.empty()) {
    const auto [id, type, number, bytes] = protobuf::Reader::take_field(row);
    if (id == entry) tracked.entry = decode_entry(protobuf::Reader(bytes));
    if (id == ctime) tracked.stamp.ctime_ns = static_cast<std::int64_t>(number);
    if (id == inode) tracked.stamp.inode = number;
    if (id == source_ctime) tracked.source.ctime_ns = static_cast<std::int64_t>(number);
    if (id == source_device) tracked.source.device = number;
    if (id == source_inode) tracked.source.inode = number;
    if (id != flags) continue;
    tracked.settled = (number & settled) != 0;
    tracked.has_hard_links = (number & has_hard_links) != 0;
    tracked.pristine = (number & pristine) != 0;
  }
  return tracked;
}

/// Entries that are skipped in any way are left out.
inline std::string encode(const TrackedEntries& entries, const std::function<bool(const TrackedEntry&)>& is_wanted) {
  constexpr std::size_t long_row_bytes = 256;  // memory that is reserved and not used costs nothing
  protobuf::Writer message;
  message.reserve(entries.size() * long_row_bytes).bytes(boot, boot_id());
  for (const TrackedEntry& tracked : entries) {
    const bool is_plain = tracked.status == TrackedEntry::Status::present && tracked.reason.empty();
    if (is_plain && !tracked.just_written && is_wanted(tracked)) message.message(rows, encode_row(tracked));
  }
  return record_format.wrap(message.str());
}

/// Gives a new tracker the entries of a record, for files that are now on `device`. Throws if the record is damaged.
/// After a restart of the machine, every file is read again: a power cut may have kept its times but not its content.
inline void recall(std::string bytes, std::uint64_t device, ChangeTracker& tracker) {
  bytes = record_format.unwrap(bytes, "the record of a workspace's files");
  bool is_same_boot = false;
  for (std::string_view rest = bytes; !rest.empty();) {
    const protobuf::Field field = protobuf::Reader::take_field(rest);
    if (field.id == boot) is_same_boot = !field.bytes.empty() && field.bytes == boot_id();
    if (field.id != rows) continue;
    TrackedEntry tracked = decode_row(field.bytes);
    tracked.stamp.device = device;
    if (tracked.entry.is_file() && !is_same_boot) tracked.settled = false;
    tracker.recall(std::move(tracked));
  }
}

}  // namespace paddock::detail::tracker_record
