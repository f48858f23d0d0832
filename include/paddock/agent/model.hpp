#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model_error.hpp>
#include <paddock/agent/model_settings.hpp>
#include <paddock/core/history.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/usage.hpp>

namespace paddock {

/// A tool that takes JSON arguments.
struct FunctionInput {
  std::string schema{};
  bool strict = true;
};

/// A tool that takes free text. Where a server has no such tools, it is a function of one string, `parameter`.
struct TextInput {
  std::string parameter = "input";
  std::string lark_grammar{};
};

/// A tool that the server runs. `declaration` is its entry in a Responses request's `tools`, as JSON text.
struct HostedInput {
  std::string declaration{};
};

/// Describes a tool to the model.
struct ToolDefinition {
  std::string name{};
  std::string description{};
  std::variant<FunctionInput, TextInput, HostedInput> input{};
  bool deferred = false;  ///< The model is shown the tool only once a search has found it.
};

struct TextDelta {
  std::string text;
};
struct ReasoningDelta {
  std::string text;
};
struct ArgumentsDelta {
  std::string call_id;
  std::string tool;
  std::string text;
};
/// The request will be sent again after `delay`. Discard the deltas of the failed attempt.
struct Retrying {
  int attempt = 0;
  Duration delay{};
  std::string reason{};
};
using ModelEvent = std::variant<TextDelta, ReasoningDelta, ArgumentsDelta, Retrying>;

/// A change to requests that made a server accept them. The run's own record stays whole.
struct Repair {
  enum class Kind : std::uint8_t {
    setting,       ///< An optional field or feature is left out, or put another way.
    attachment,    ///< One image or document is left out.
    images,        ///< Every image is left out.
    tool_schema,   ///< A tool's schema is corrected, and is not strict.
    plain_schema,  ///< A tool's schema is cut down to the keywords that every server knows.
    tool,          ///< A tool is left out, and the model is told its name.
    hidden_tool,   ///< A tool is left out without a word.
    reasoning,     ///< The reasoning, signatures and server ids of one reply are left out.
    call,          ///< A past call and its result are sent as text.
    long_result,   ///< Only the head and the tail of a result are sent.
    result,        ///< The text of a result is left out.
    item,          ///< A past call with its result, or another item from the model, is only mentioned.
  };

  Kind kind = Kind::setting;
  std::string model{};        ///< The model whose requests it applies to.
  std::string server{};       ///< That model's API and host, since two servers may use one name.
  std::string subject{};      ///< Which one of its kind: a setting's or a tool's name, or a digest.
  std::string description{};  ///< What was changed and what the server had said. Empty if it needs no warning.

  bool operator==(const Repair&) const = default;
};

/// One request to a model. It refers to the caller's data, and is valid until `respond` returns.
struct ModelRequest {
  const History& input;
  const ModelSettings& settings;
  std::string_view instructions{};
  std::span<const ToolDefinition* const> tools{};
  std::string_view output_schema{};  ///< The strict JSON schema of the answer; empty for plain text.
  const Prompt* prompt = nullptr;
  std::string_view previous_response_id{};
  std::string_view conversation_id{};
  bool stream = false;                         ///< Whether deltas are wanted.
  std::function<void(ModelEvent)> on_event{};  ///< Called on the thread of `respond`. May be empty, and may throw.
  std::stop_token stop{};
  std::span<const Repair> repairs{};  ///< Those that the run's earlier replies reported.
  bool has_fallback = false;          ///< Another model is asked if this one fails, so a rate limit is not waited out.
};

/// `interrupted` is any other early end, such as that of an overloaded server. A run then asks again.
enum class StopReason : std::uint8_t { complete, token_limit, content_filter, interrupted };

/// A whole reply. One that was cut short is returned rather than thrown, so that its usage is counted.
struct ModelResponse {
  std::vector<Item> items{};
  Usage usage{.requests = 1};
  std::string id{};
  std::string model{};  ///< The name of the model that answered.
  StopReason stop_reason = StopReason::complete;
  std::string stop_detail{};      ///< The server's own reason, if the reply was `interrupted`.
  std::vector<Repair> repairs{};  ///< The further repairs that this request needed.
  /// Whether the server may drop the oldest input in silence when a request is too long. The run then checks `usage`.
  bool may_drop_input = false;
  std::optional<std::int64_t> context_window{};  ///< In tokens, if such a server says what its window is.
};

struct ModelTraits {
  std::string name{};               ///< The model to use if the settings name none.
  bool server_compaction = false;   ///< Whether the server honours `compact_threshold`.
  bool server_tool_search = false;  ///< Whether the server searches among deferred tools itself.
};

/// Answers requests, from many threads at once. It throws ModelError, or CancelledError soon after `stop` is triggered.
/// It may also have `ModelTraits traits() const`.
template <class M>
concept Model = requires(M& model, const ModelRequest& request) {
  { model.respond(request) } -> std::same_as<ModelResponse>;
};

/// Holds any Model. Copies share it.
class AnyModel {
 public:
  template <class M>
    requires(!std::same_as<M, AnyModel> && Model<M>)
  AnyModel(M model) : model_(std::make_shared<Holder<M>>(std::move(model))) {}

  /// A reply counts as at least one request, whatever the model says.
  [[nodiscard]] ModelResponse respond(const ModelRequest& request) const {
    ModelResponse response = model_->respond(request);
    if (response.usage.requests < 1) response.usage.requests = 1;
    return response;
  }
  [[nodiscard]] ModelTraits traits() const { return model_->traits(); }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual ModelResponse respond(const ModelRequest& request) = 0;
    [[nodiscard]] virtual ModelTraits traits() const = 0;
  };

  template <class M>
  struct Holder final : Interface {
    explicit Holder(M&& held) : model(std::move(held)) {}
    ModelResponse respond(const ModelRequest& request) override { return model.respond(request); }
    [[nodiscard]] ModelTraits traits() const override {
      if constexpr (requires { model.traits(); }) {
        return model.traits();
      } else {
        return {};
      }
    }
    M model;
  };

  std::shared_ptr<Interface> model_;
};

}  // namespace paddock
