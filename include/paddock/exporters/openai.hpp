#pragma once

#include <chrono>
#include <memory>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/exporters/exporter.hpp>
#include <paddock/net/http.hpp>

namespace paddock {

struct OpenAIExportOptions {
  Secret api_key{};
  std::string organization{};
  std::string project{};
  std::string url = "https://api.openai.com/v1/traces/ingest";
  HttpOptions http{.timeout = std::chrono::seconds(60)};
  ExportOptions queue{};

  /// Reads OPENAI_API_KEY, OPENAI_ORG_ID and OPENAI_PROJECT_ID. Throws UserError if OPENAI_BASE_URL points to another
  /// provider, because the key then probably belongs to that provider and must not be sent to OpenAI.
  [[nodiscard]] static PADDOCK_INLINE OpenAIExportOptions from_env();
};

/// Uploads traces to OpenAI's dashboard. Throws UserError if there is no API key.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<Exporter> openai_exporter(
    const OpenAIExportOptions& options = OpenAIExportOptions::from_env());

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/openai.ipp>
#endif
