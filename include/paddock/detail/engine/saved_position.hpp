#pragma once

#include <iterator>

#include <paddock/core/json.hpp>
#include <paddock/run/data.hpp>
#include <paddock/schema/codec.hpp>

// Every journal entry repeats the run's position, and many members of that are empty. An entry may leave those out.
namespace paddock::detail::saved_position {

/// The members that are null, false, zero, an empty text or an empty list, also in the objects that `object` holds.
inline Json empty_members_of(const Json& object) {
  Json empty = Json::object();
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    if (value.is_object()) {
      empty[item.key()] = empty_members_of(value);
    } else if (value == Json(value.type())) {
      empty[item.key()] = value;
    }
  }
  return empty;
}

inline const Json& empty_members() {
  static const Json members = empty_members_of(parse_json(paddock::encode(Position{})));
  return members;
}

/// An optional member that is missing reads as null.
inline void drop_nulls(Json& value) {
  if (!value.is_structured()) return;
  for (auto next = value.begin(); next != value.end();) {
    drop_nulls(*next);
    next = value.is_object() && next->is_null() ? value.erase(next) : std::next(next);
  }
}

inline void drop_empty(Json& object, const Json& empty = empty_members()) {
  for (const auto& item : empty.items()) {
    const auto found = object.find(item.key());
    if (found == object.end()) continue;
    if (*found == item.value()) {
      object.erase(found);
    } else if (item.value().is_object()) {
      drop_empty(*found, item.value());
    }
  }
}

/// Takes back `drop_empty`. What is not an object is left for the decoder to refuse.
inline void restore_empty(Json& object, const Json& empty = empty_members()) {
  if (!object.is_object()) return;
  for (const auto& item : empty.items()) {
    Json& value = *object.emplace(item.key(), item.value()).first;
    if (item.value().is_object()) restore_empty(value, item.value());
  }
}

}  // namespace paddock::detail::saved_position
