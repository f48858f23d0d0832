#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/request_body.hpp>
#include <paddock/detail/models/server_options.hpp>

namespace paddock::detail {

/// All that sets one model API apart from the others.
struct WireFormat {
  std::string_view name;
  Vendor vendor = openai_vendor;
  Quirks quirks{};  ///< What the format lacks on every server.
  /// Adds what a kind of server lacks when it speaks this format.
  Quirks (*add_quirks_of)(ServerKind server, Quirks quirks) = with_quirks_of;
  /// Adds what a model lacks, going by its name.
  Quirks (*add_model_quirks)(std::string_view model, Quirks quirks) = nullptr;
  std::string (*path)(const WireRequest& wire);  ///< It follows the base URL.
  void (*add_headers)(HttpHeaders& headers, const ModelOptions& options, const Secret& key) = add_server_headers;
  RequestBody (*write)(const WireRequest& wire);
  std::unique_ptr<ReplyReader> (*make_reader)(DeltaSink deltas);
};

template <std::derived_from<ReplyReader> Reader>
std::unique_ptr<ReplyReader> make_reply_reader(DeltaSink deltas) {
  return std::make_unique<Reader>(std::move(deltas));
}

/// The fixed settings of a model server.
struct ModelEndpoint {
  WireFormat format;
  ModelOptions options;
  HttpClient http;

  /// Adds the known quirks of `server` to `quirks`, except where the options override them.
  [[nodiscard]] Quirks quirks_for(ServerKind server, const Quirks& quirks) const {
    Quirks all = format.add_quirks_of(server, quirks);
    if (options.custom_tools) all.no_custom_tools = format.quirks.no_custom_tools || !*options.custom_tools;
    all.schema_disables_tools = options.schema_after_tools.value_or(all.schema_disables_tools);
    return all;
  }

  /// The same for the known quirks of `model`.
  [[nodiscard]] Quirks quirks_for(std::string_view model, const Quirks& quirks) const {
    if (format.add_model_quirks == nullptr) return quirks;
    return quirks_for(options.server, format.add_model_quirks(model, quirks));
  }
};

}  // namespace paddock::detail
