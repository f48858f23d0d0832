#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/tracing/span.hpp>

namespace paddock {

/// The whole trace as one JSON text.
PADDOCK_INLINE std::string to_json(const Trace& trace);

/// Reads what `to_json` wrote. Throws JsonError if it is malformed, or of a newer version.
PADDOCK_INLINE Trace trace_from_json(std::string_view text);

/// Reads what `json_lines_exporter` wrote, and gives the traces in the order of their first lines.
/// A line that is still being written is left out, and one that a crash tore counts as a dropped span. Throws
/// JsonError, with the line's number, for any other fault.
PADDOCK_INLINE std::vector<Trace> traces_from_json_lines(std::string_view text);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/tracing/trace_json.ipp>
#endif
