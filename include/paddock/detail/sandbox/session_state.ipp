#pragma once

#include <paddock/sandbox/session_state.hpp>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>

namespace paddock {
namespace detail {
inline constexpr int session_state_version = 1;
}

PADDOCK_INLINE Json SessionState::to_json() const {
  Json json{{"version", detail::session_state_version}, {"backend", backend}, {"id", id}};
  if (snapshot_id) json["snapshot_id"] = *snapshot_id;
  return json;
}

PADDOCK_INLINE SessionState SessionState::from_json(const Json& json) {
  const Json& format = detail::member(json, "version");
  if (!format.is_number_integer() || format < 1) throw StoreError("the session state has no valid \"version\"");
  if (format > detail::session_state_version) {
    throw StoreError("the session state has version " + format.dump() + ", which needs a newer paddock");
  }
  const auto text = [&](std::string_view key) {
    const auto value = detail::string_member(json, key);
    if (value.empty()) throw StoreError(detail::concat({"the session state has no valid \"", key, "\""}));
    return std::string(value);
  };
  SessionState state{.backend = text("backend"), .id = text("id")};
  if (!detail::member(json, "snapshot_id").is_null()) state.snapshot_id = text("snapshot_id");
  return state;
}

}  // namespace paddock
