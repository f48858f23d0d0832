#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "support/loopback_server.hpp"

namespace support {

/// Checks values against the schemas of an OpenAPI 3 document.
///
/// It is stricter than the standard in one way: a member that no schema names is a fault, so that a misspelt field is
/// caught. It is laxer in one: `oneOf` is read as `anyOf`, since published alternatives overlap.
class OpenApi {
 public:
  explicit OpenApi(nlohmann::json document) : document_(std::move(document)) {}

  /// Where and how `value` departs from the named schema. Empty if it fits.
  [[nodiscard]] std::string fault(std::string_view schema, const nlohmann::json& value) const;

 private:
  nlohmann::json document_;
};

/// To compare a fault with, so that a failed check shows it.
inline const std::string no_fault;

/// OpenAI's published document. Calls `missing` without it.
const OpenApi& openai_spec();

/// The fault in the body of a Responses or Chat Completions request. Empty if there is none.
std::string openai_request_fault(const ReceivedRequest& request);

}  // namespace support
