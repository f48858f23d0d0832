#pragma once

#include <string>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>
#include <paddock/realtime/options.hpp>

// The Realtime API's forms of what paddock has.
namespace paddock::detail::realtime {

/// The fields of a session that last as long as it does.
PADDOCK_INLINE Json session_fields(const RealtimeOptions& options);

/// The fields of a session that belong to its active agent.
PADDOCK_INLINE Json agent_fields(const ModelRequest& briefing);

/// None for what a session has no use for, and two for a result with images. Throws UserError for a document.
PADDOCK_INLINE std::vector<Json> wire_items(const Item& item);

/// The text or transcript of a server's message.
PADDOCK_INLINE std::string text_of(const Json& item);

PADDOCK_INLINE Usage usage_of(const Json& response);

}  // namespace paddock::detail::realtime

#ifndef PADDOCK_COMPILED
#include <paddock/detail/realtime/wire.ipp>
#endif
