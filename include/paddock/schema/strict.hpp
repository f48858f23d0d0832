#pragma once

#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>

namespace paddock {

/// A hand-written schema in the form of a generated one: objects closed, every property required, `oneOf` as `anyOf`.
/// Throws UserError, naming the place, for what strict mode cannot express, such as an open map.
[[nodiscard]] PADDOCK_INLINE Json strict_schema(Json schema);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/schema/strict.ipp>
#endif
