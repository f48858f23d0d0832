#pragma once

#include <paddock/models/gemini.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/models/client.hpp>
#include <paddock/detail/models/code_fence.hpp>
#include <paddock/detail/models/gemini/model_name.hpp>
#include <paddock/detail/models/gemini/reply.hpp>
#include <paddock/detail/models/gemini/request.hpp>
#include <paddock/detail/models/server_options.hpp>

namespace paddock {
namespace detail::gemini {

inline ModelOptions with_api_version(ModelOptions options) {
  std::string& url = options.base_url;
  const std::size_t query = std::min(url.find('?'), url.size());
  std::string_view root = std::string_view(url).substr(0, query);
  while (root.ends_with('/')) root.remove_suffix(1);
  if (url.empty() || root.ends_with("/v1beta") || root.ends_with("/v1alpha") || root.ends_with("/v1")) return options;
  static_cast<void>(Url::parse(url, "the base URL"));
  url = concat({root, "/v1beta", std::string_view(url).substr(query)});
  return options;
}

inline std::string request_path(const WireRequest& wire) {
  std::string_view name = wire.model;
  const std::string_view collection = name.starts_with("tunedModels/") ? "tunedModels/" : "models/";
  if (name.starts_with(collection)) name.remove_prefix(collection.size());
  return concat(
      {"/", collection, percent_encode(name), wire.streams() ? ":streamGenerateContent?alt=sse" : ":generateContent"});
}

inline void add_headers(HttpHeaders& headers, const ModelOptions& options, const Secret& key) {
  if (options.token) return add_server_headers(headers, options, key);
  if (!key.empty()) headers.emplace_back("x-goog-api-key", key.reveal());
  headers.insert(headers.end(), options.headers.begin(), options.headers.end());
}

inline Quirks add_model_quirks(std::string_view model, Quirks quirks) {
  if (ModelName(model).is_before_3()) quirks.schema_disables_tools = quirks.text_only_results = true;
  return quirks;
}

inline constexpr WireFormat wire_format{
    .name = "Gemini",
    .vendor = gemini_vendor,
    .quirks = {.no_custom_tools = true, .no_stored_state = true, .no_compaction = true, .parses_arguments = true},
    // What is known about kinds of server holds for OpenAI's formats only.
    .add_quirks_of = [](ServerKind, Quirks quirks) { return quirks; },
    .add_model_quirks = add_model_quirks,
    .path = request_path,
    .add_headers = add_headers,
    .write = write_request,
    .make_reader = make_reply_reader<Reader>};

}  // namespace detail::gemini

PADDOCK_INLINE Gemini::Gemini(ModelOptions options)
    : client_(std::make_shared<detail::ModelClient>(detail::gemini::wire_format,
                                                    detail::gemini::with_api_version(std::move(options)))) {}

PADDOCK_INLINE Gemini Gemini::from_env(ModelOptions options) {
  return Gemini(detail::with_variables_of(detail::gemini_vendor, std::move(options)));
}

PADDOCK_INLINE Gemini Gemini::from_env() { return from_env({}); }

PADDOCK_INLINE ModelResponse Gemini::respond(const ModelRequest& request) const {
  return detail::without_code_fence(client_->respond(request), request);
}

PADDOCK_INLINE ModelTraits Gemini::traits() const { return client_->traits(); }

}  // namespace paddock
