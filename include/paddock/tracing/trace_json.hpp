#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/tracing/span.hpp>

namespace paddock {

/// Serialises a whole trace as JSON.
PADDOCK_INLINE std::string to_json(const Trace& trace);

/// Parses the output of `to_json`. Throws JsonError if it is malformed or has a newer version.
PADDOCK_INLINE Trace trace_from_json(std::string_view text);

/// Parses the output of `json_lines_exporter`, and returns the traces in the order of their first lines. An incomplete
/// last line is ignored, because it may still be being written. An earlier line that a crash cut short counts as a
/// dropped span. Any other problem throws a JsonError that gives the line number.
PADDOCK_INLINE std::vector<Trace> traces_from_json_lines(std::string_view text);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/tracing/trace_json.ipp>
#endif
