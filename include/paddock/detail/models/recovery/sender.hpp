#pragma once

#include <algorithm>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <paddock/detail/models/model_call.hpp>
#include <paddock/detail/models/recovery/mended_request.hpp>

namespace paddock::detail::recovery {

/// An error that something in the request may have caused.
struct Refusal {
  ServerFault fault;
  ModelServerError error;
  std::exception_ptr thrown;  ///< `error` with its whole type.
};

/// A reply, and what is known of the request that it answers.
struct Accepted {
  ModelResponse response{};
  bool deferred_schema = false;
  bool lost_images = false;
};

using Outcome = std::variant<Accepted, Refusal>;

/// An error's text in lower case, with its parameter in quotes. It is only used to decide what to try first.
inline std::string text_of(const ServerFault& fault) {
  return ascii::lower(concat({"'", fault.parameter, "' ", utf8_head(fault.message, limits::quoted_error_bytes)}));
}

/// Some servers, such as llama.cpp, answer 500 to a request that they cannot take.
inline bool may_be_refusal(const ServerFault& fault) {
  if (fault.code == "insufficient_quota" || fault.code.starts_with("API_KEY_")) return false;
  if (fault.status == 500 || fault.status == 501) return true;
  const bool is_about_account = fault.status == 401 || fault.status == 402 || fault.status == 407;
  return fault.status / 100 == 4 && !is_about_account && !is_transient_status(fault.status) && !fault.is_transient();
}

/// Whether a 500 names an image or one of the request's fields, so that a plain retry would be a waste of time.
inline bool names_a_field(const ServerFault& fault) {
  const std::string text = text_of(fault);
  const auto is_named = [&](const SettingRule& rule) {
    return ascii::contains(rule.words, "_") && holds_any(text, rule.words);
  };
  return fault.status == 500 && (ascii::contains(text, "image") || std::ranges::any_of(setting_rules, is_named));
}

/// Sends requests for one model, each with its own changes.
class Sender {
 public:
  Sender(const ModelEndpoint& endpoint, std::string_view model, const Quirks& quirks)
      : endpoint_(endpoint), model_(model), quirks_(quirks) {}

  [[nodiscard]] const ModelEndpoint& endpoint() const { return endpoint_; }

  /// Those that it was given, and those that responses have revealed. Those of changes are not among them.
  [[nodiscard]] const Quirks& quirks() const { return quirks_; }

  /// An error with `final_status` is not retried. Throws every error that is not a refusal.
  Outcome send(const ModelRequest& request, const Changes& changes, int final_status = 0) {
    std::optional<MendedRequest> mended;
    if (!changes.empty()) mended.emplace(request, changes, quirks_);
    WireRequest wire{mended ? mended->request() : request, model_, mended ? mended->quirks() : quirks_};
    const Quirks sent = wire.quirks;
    ModelCall call(endpoint_, wire, [final_status](const ServerFault& fault) {
      return fault.status == final_status || names_a_field(fault);
    });
    try {
      ModelResponse response = call.run();
      learn(sent, wire.quirks);
      const auto& limit = wire.request.settings.max_output_tokens;
      if (wire.quirks.hides_token_limit && limit && response.usage.output_tokens >= *limit) {
        response.stop_reason = StopReason::token_limit;
      }
      return Accepted{std::move(response), wire.defers_schema(), mended && mended->lost_images()};
    } catch (const ModelTimeoutError&) {
      learn(sent, wire.quirks);
      throw;
    } catch (const ContextLengthError&) {
      throw;
    } catch (const ModelServerError& error) {
      if (!call.fault() || !may_be_refusal(*call.fault())) throw;
      learn(sent, wire.quirks);
      return Refusal{*call.fault(), error, std::current_exception()};
    }
  }

  /// Differs between two sets of changes if the server would get different requests.
  [[nodiscard]] std::string fingerprint(const ModelRequest& request, const Changes& changes) const {
    const MendedRequest mended(request, changes, quirks_);
    const RequestBody body = endpoint_.format.write({mended.request(), model_, mended.quirks()});
    Sha256 hash;
    for (const std::string_view piece : body.pieces()) hash.update(piece);
    return hash.finish().hex();
  }

 private:
  void learn(const Quirks& sent, Quirks revealed) {
    if (revealed == sent) return;
    for (const SettingRule& rule : setting_rules) {
      for (const auto quirk : {rule.quirk, rule.second_quirk}) {
        if (quirk != nullptr && sent.*quirk) revealed.*quirk = quirks_.*quirk;
      }
    }
    quirks_ = revealed;
  }

  const ModelEndpoint& endpoint_;
  std::string_view model_;
  Quirks quirks_;
};

}  // namespace paddock::detail::recovery
