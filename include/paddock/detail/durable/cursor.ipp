#pragma once

#include <paddock/durable/cursor.hpp>

#include <paddock/core/name.hpp>
#include <paddock/detail/durable/versioned.hpp>

namespace paddock {
namespace detail {

inline void check_cursor(const durable::Cursor& cursor) {
  constexpr std::int64_t most = std::int64_t{1} << 53;
  if (!is_tool_name(cursor.run) || !is_record_name(cursor.entry) || cursor.step < 0 || cursor.step > most ||
      cursor.decisions < 0 || cursor.decisions > cursor.step || cursor.deadline_unix_ms < 0) {
    throw UnreadableRunError("the engine's record of a run was not written by paddock");
  }
}

}  // namespace detail

namespace durable {

PADDOCK_INLINE std::string Cursor::to_json() const { return detail::to_versioned(*this); }
PADDOCK_INLINE std::string Task::to_json() const { return detail::to_versioned(*this); }

PADDOCK_INLINE Cursor Cursor::from_json(std::string_view text) {
  auto cursor = detail::from_versioned<Cursor>(text, "the engine's record of a run");
  detail::check_cursor(cursor);
  return cursor;
}

PADDOCK_INLINE Task Task::from_json(std::string_view text) {
  auto task = detail::from_versioned<Task>(text, "the engine's record of a step");
  detail::check_cursor(task.from);
  return task;
}

}  // namespace durable
}  // namespace paddock
