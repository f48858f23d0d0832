#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include <paddock/net/protobuf.hpp>
#include <paddock/sandbox/envelope.hpp>

namespace paddock::detail::cloud {

/// A file of a copy, as it last came from the cloud or went there.
struct CopiedFile {
  Digest content{};
  /// While the file's size and times give this text, it has that content. Empty if they cannot be trusted to.
  std::string stamp{};

  bool operator==(const CopiedFile&) const = default;
};

/// By path within the copy. See docs/formats.md.
using CopyRecord = std::map<std::string, CopiedFile>;

inline constexpr Envelope copy_envelope{"PDKCOPY"};

inline std::string encode_record(const CopyRecord& record) {
  protobuf::Writer message;
  for (const auto& [path, file] : record) {
    message.message(1, protobuf::Writer().bytes(1, path).bytes(2, file.content.view()).bytes(3, file.stamp));
  }
  return copy_envelope.wrap(message.str());
}

inline CopyRecord decode_record(std::string_view bytes) {
  const std::string body = copy_envelope.unwrap(bytes, "the record of a cloud copy");
  CopyRecord record;
  for (const auto& row : protobuf::Reader(body).messages(1)) {
    record.emplace(row.bytes(1), CopiedFile{digest_at(row.bytes(2)), std::string(row.bytes(3))});
  }
  return record;
}

}  // namespace paddock::detail::cloud
