#pragma once

#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>

namespace paddock {

/// Converts a hand-written schema to strict form: objects allow no additional properties, every property is required,
/// and `oneOf` becomes `anyOf`. If strict mode cannot express the schema, as with a map of arbitrary keys, it throws a
/// UserError that gives the location.
[[nodiscard]] PADDOCK_INLINE Json strict_schema(Json schema);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/schema/strict.ipp>
#endif
