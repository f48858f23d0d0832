#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/io/protobuf.hpp>
#include <paddock/detail/store/record_format.hpp>

namespace paddock::detail::cloud {

/// The state of a copied file when it was last downloaded or uploaded.
struct CopiedFile {
  Digest content{};
  /// The size and times that earlier releases stored. They are never trusted: a command may have had the file mapped.
  std::string stamp{};
  /// After an upload that may have failed, `content` is zero. The object then has one of these hashes, unless someone
  /// else has changed it.
  std::vector<Digest> candidates{};
  /// The ChangeTracker's version of the file when it had `content`. It is not stored, so a new process reads each file.
  std::uint64_t version = 0;

  [[nodiscard]] bool may_be(const Digest& digest) const {
    return digest == content || std::ranges::count(candidates, digest) > 0;
  }

  bool operator==(const CopiedFile&) const = default;
};

/// The files by their paths within the copy. See docs/formats.md.
using CopyRecord = std::map<std::string, CopiedFile>;

inline constexpr RecordFormat copy_record_format{"PDKCOPY"};

inline std::string encode_record(const CopyRecord& record) {
  protobuf::Writer message;
  for (const auto& [path, file] : record) {
    protobuf::Writer row;
    row.bytes(1, path).bytes(2, file.content.view()).bytes(3, file.stamp);
    if (!file.candidates.empty()) row.bytes(4, join_digests(file.candidates));
    message.message(1, row);
  }
  return copy_record_format.wrap(message.str());
}

inline CopyRecord decode_record(std::string_view bytes) {
  const std::string body = copy_record_format.unwrap(bytes, "the record of a cloud copy");
  CopyRecord record;
  for (const auto& row : protobuf::Reader(body).messages(1)) {
    record.emplace(row.bytes(1),
                   CopiedFile{digest_at(row.bytes(2)), std::string(row.bytes(3)), split_digests(row.bytes(4))});
  }
  return record;
}

}  // namespace paddock::detail::cloud
