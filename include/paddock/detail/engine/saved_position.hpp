#pragma once

#include <iterator>

#include <paddock/core/json.hpp>
#include <paddock/run/data.hpp>
#include <paddock/schema/codec.hpp>

// Every journal entry repeats the run's position, and many members of that are empty. An entry may leave those out.
namespace paddock::detail::saved_position {

/// The members of a new position that are null, false, zero, an empty text or an empty list.
inline const Json& empty_members() {
  static const Json members = [] {
    Json empty = Json::object();
    const Json all = parse_json(paddock::encode(Position{}));
    for (const auto& item : all.items()) {
      const Json& value = item.value();
      if (!value.is_object() && value == Json(value.type())) empty[item.key()] = value;
    }
    return empty;
  }();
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

inline void shorten(Json& at) {
  for (const auto& empty : empty_members().items()) {
    if (const auto found = at.find(empty.key()); found != at.end() && *found == empty.value()) at.erase(found);
  }
  drop_nulls(at);
}

inline void complete(Json& at) {
  for (const auto& empty : empty_members().items()) at.emplace(empty.key(), empty.value());
}

}  // namespace paddock::detail::saved_position
