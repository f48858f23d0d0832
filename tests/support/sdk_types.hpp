#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace support {

/// Checks JSON values against a type of an npm package, in one run of the TypeScript compiler. Returns the compiler's
/// complaints about each value, in order: an empty string for one that fits. An unknown field is a complaint, and a
/// string enum is met by its values.
///
/// `type` is a TypeScript expression in which the module is `sdk`, such as `sdk.Content[]`. `module` may name a part of
/// a package, as `@anthropic-ai/sdk/resources/messages` does. Calls `missing` without the packages, and throws if the
/// module or the type is wrong.
std::vector<std::string> sdk_type_complaints(std::string_view module, std::string_view type,
                                             const std::vector<nlohmann::json>& values);

}  // namespace support
