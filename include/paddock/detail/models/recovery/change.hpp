#pragma once

#include <compare>
#include <cstddef>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>

namespace paddock::detail::recovery {

using Kind = Repair::Kind;

/// What a Repair does to a request.
struct Change {
  Kind kind = Kind::setting;
  std::string subject{};

  auto operator<=>(const Change&) const = default;
};

using Changes = std::set<Change>;

inline bool has_any(const Changes& changes, Kind kind) {
  const auto first = changes.lower_bound({kind});
  return first != changes.end() && first->kind == kind;
}

inline Changes with(Changes changes, const Change& added) {
  changes.insert(added);
  return changes;
}

inline std::string digest_of(std::initializer_list<std::string_view> fields) {
  constexpr std::size_t digits = 24;
  Sha256 hash;
  for (const std::string_view field : fields) {
    hash.update(std::to_string(field.size()) + ":");
    hash.update(field);
  }
  return hash.finish().hex().substr(0, digits);
}

// A subject is made from content and not from a position, so that it outlasts saving, filters and compaction. A call's
// id alone would not do, since some servers reuse ids.

inline std::string subject_of(const Attachment& attachment) { return digest_of({attachment.url, attachment.file_id}); }

inline std::string subject_of(const Item& item) {
  if (const auto* call = item.as<ToolCall>()) return digest_of({call->id, call->name, call->arguments});
  if (const auto* result = item.as<ToolResult>()) return digest_of({result->call_id, to_utf8(result->text)});
  if (const auto* message = item.as<Message>()) return digest_of({to_utf8(message->text + message->refusal)});
  return digest_of({item.json()});
}

/// Whether `changes` has one of this kind for an item or an attachment.
template <class Subject>
bool has(const Changes& changes, Kind kind, const Subject& subject) {
  return has_any(changes, kind) && changes.contains({kind, subject_of(subject)});
}

inline bool leaves_out(const Changes& changes, const ToolDefinition& tool) {
  return changes.contains({Kind::tool, tool.name}) || changes.contains({Kind::hidden_tool, tool.name});
}

}  // namespace paddock::detail::recovery
