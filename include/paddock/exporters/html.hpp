#pragma once

#include <string>

#include <paddock/core/config.hpp>
#include <paddock/tracing/span.hpp>

namespace paddock {

/// Renders a trace as one self-contained page: a timeline with each call's input, output, tokens and patch. The page
/// contains no scripts and loads nothing, and its content security policy forbids both.
[[nodiscard]] PADDOCK_INLINE std::string to_html(const Trace& trace);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/html.ipp>
#endif
