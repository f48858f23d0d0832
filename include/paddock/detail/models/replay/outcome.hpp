#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/agent/model_error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/repairs.hpp>
#include <paddock/detail/models/replay/json_layout.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/models/spent_usage.hpp>

// What a model answered or threw, and its form in a recording.
namespace paddock::detail::replay {

struct Failure {
  enum class Type : std::uint8_t {
    model,
    connection,
    timeout,
    server,
    late_server,
    context_length,
    malformed_reply,
    refusal,
    truncated_reply,
    no_answer,
    output_schema,
    user,
    cancelled
  };

  Type type = Type::model;
  std::string message{};
  int status = 0;
  std::string code{};
  std::optional<std::int64_t> token_limit{};
  Usage usage{};  ///< What the call had used before it failed.
};

using Outcome = std::variant<ModelResponse, Failure>;

inline std::optional<Failure> current_failure_without_usage() {
  using Type = Failure::Type;
  try {
    throw;
  } catch (const ContextLengthError& error) {
    return Failure{Type::context_length, error.what(), error.status(), error.code(), error.token_limit()};
  } catch (const LateServerError& error) {
    return Failure{Type::late_server, error.what(), error.status(), error.code()};
  } catch (const ModelServerError& error) {
    return Failure{Type::server, error.what(), error.status(), error.code()};
  } catch (const ModelTimeoutError& error) {
    return Failure{Type::timeout, error.what()};
  } catch (const ModelConnectionError& error) {
    return Failure{Type::connection, error.what()};
  } catch (const MalformedReplyError& error) {
    return Failure{Type::malformed_reply, error.what()};
  } catch (const ModelRefusalError& error) {
    return Failure{Type::refusal, error.what()};
  } catch (const TruncatedReplyError& error) {
    return Failure{Type::truncated_reply, error.what()};
  } catch (const NoAnswerError& error) {
    return Failure{Type::no_answer, error.what()};
  } catch (const OutputSchemaError& error) {
    return Failure{Type::output_schema, error.what()};
  } catch (const ModelError& error) {
    return Failure{Type::model, error.what()};
  } catch (const UserError& error) {
    return Failure{Type::user, error.what()};
  } catch (const CancelledError& error) {
    return Failure{Type::cancelled, error.what()};
  } catch (...) {
    return std::nullopt;
  }
}

/// Describes the exception that is being handled. Empty unless it is one that a model throws.
inline std::optional<Failure> current_failure() {
  auto failure = current_failure_without_usage();
  try {
    throw;
  } catch (const SpentUsage& spent) {
    if (failure) failure->usage = spent.usage;
    return failure;
  } catch (...) {
    return failure;
  }
}

[[noreturn]] inline void throw_without_usage(const Failure& failure) {
  const std::string message = printable(failure.message);
  switch (failure.type) {
    case Failure::Type::context_length:
      throw ContextLengthError(message, failure.status, failure.code, failure.token_limit);
    case Failure::Type::late_server:
      throw LateServerError(message, failure.status, failure.code);
    case Failure::Type::server:
      throw ModelServerError(message, failure.status, failure.code);
    case Failure::Type::timeout:
      throw ModelTimeoutError(message);
    case Failure::Type::connection:
      throw ModelConnectionError(message);
    case Failure::Type::malformed_reply:
      throw MalformedReplyError(message);
    case Failure::Type::refusal:
      throw ModelRefusalError(message);
    case Failure::Type::truncated_reply:
      throw TruncatedReplyError(message);
    case Failure::Type::no_answer:
      throw NoAnswerError(message);
    case Failure::Type::output_schema:
      throw OutputSchemaError(message);
    case Failure::Type::user:
      throw UserError(message);
    case Failure::Type::cancelled:
      throw CancelledError(message);
    case Failure::Type::model:
      break;
  }
  throw ModelError(message);
}

[[noreturn]] inline void throw_failure(const Failure& failure) {
  try {
    throw_without_usage(failure);
  } catch (Error& error) {
    rethrow_with_usage(error, failure.usage);
  }
}

/// All of an item. A refusal that was not read from a server is only text in the item's own JSON.
inline Json item_to_json(const Item& item) {
  Json json = parse_json(item.stored());
  const auto* message = item.as<Message>();
  if (message != nullptr && !message->refusal.empty() && member(json, "content").is_string()) {
    Json& content = json["content"] = Json::array();
    if (!message->text.empty()) content.push_back({{"type", "output_text"}, {"text", message->text}});
    content.push_back({{"type", "refusal"}, {"refusal", message->refusal}});
  }
  return json;
}

/// A secret or a path may lie across two parts of a message. All the text then goes into the first.
inline void set_text(Json& content, std::string text) {
  if (!content.is_array()) return;
  std::string joined;
  for (const Json& part : content) joined += string_member(part, "text");
  if (joined == text) return;
  for (Json& part : content) {
    if (part.contains("text")) part["text"] = std::exchange(text, {});
  }
}

/// Returns `item` with `change(key, text)` applied to each of its strings. Citations stay on their words.
template <class Change>
Json changed_item(const Item& item, const Change& change) {
  Json json = item_to_json(item);
  for_each_string(json, [&](std::string_view key, std::string& text) { text = change(key, text); });
  const auto* message = item.as<Message>();
  if (message == nullptr) return json;
  const std::string whole = change("text", message->text);
  if (whole == message->text) return json;
  set_text(json["content"], whole);
  if (message->citations.empty()) return json;

  std::map<std::size_t, std::size_t> moved;
  for (const Citation& citation : message->citations) moved[citation.begin] = moved[citation.end] = 0;
  std::size_t from = 0;
  std::size_t length = 0;
  for (auto& [offset, new_offset] : moved) {
    const std::size_t to = std::min(offset, message->text.size());
    new_offset = length += change("text", message->text.substr(from, to - from)).size();
    from = to;
  }
  for (Json& citation : json["paddock_citations"]) {
    for (const char* end : {"begin", "end"}) citation[end] = moved[citation.value(end, std::size_t{0})];
  }
  return json;
}

/// The members of a reply that are neither items nor repairs.
struct ReplyDetails {
  std::string id{};
  std::string model{};
  StopReason stop_reason = StopReason::complete;
  std::string stop_detail{};
  bool may_drop_input = false;
  std::optional<std::int64_t> context_window{};
};

/// All of a reply but its items.
inline Json details_to_json(const ModelResponse& reply) {
  // The binding stops compiling if a member is added.
  const auto& [items, usage, id, model, stop_reason, stop_detail, repairs, may_drop_input, context_window] = reply;
  Json json = to_sparse_json(ReplyDetails{id, model, stop_reason, stop_detail, may_drop_input, context_window});
  json["usage"] = to_sparse_json(usage);
  for (const Repair& repair : repairs) json["repairs"].push_back(to_sparse_json(repair));
  return json;
}

/// Removes and returns a member that must be a list. Throws JsonError.
inline Json take_list(Json& object, const char* key) {
  if (!member(object, key).is_array()) throw JsonError(concat({"'", key, "' is missing, or is not a list"}));
  Json list = std::move(object[key]);
  object.erase(key);
  return list;
}

inline Usage usage_from_json(const Json& json) {
  constexpr std::int64_t most_tokens = std::int64_t{1} << 40U;  // so that sums cannot overflow
  const auto usage = from_sparse_json<Usage>(json, "usage");
  for (const Json& count : json) {
    if (count < 0 || count > most_tokens) throw JsonError("a count in 'usage' is out of range");
  }
  return usage;
}

inline Failure failure_from_json(const Json& json) {
  auto failure = from_sparse_json<Failure>(json, "error");
  failure.usage = usage_from_json(member(json, "usage"));
  return failure;
}

inline ModelResponse reply_from_json(Json json) {
  ModelResponse reply;
  for (Json& item : take_list(json, "items")) reply.items.push_back(Item::from_json(std::move(item)));
  if (json.contains("repairs")) {
    for (const Json& repair : take_list(json, "repairs")) {
      reply.repairs.push_back(from_sparse_json<Repair>(repair, "repairs"));
    }
  }
  reply.usage = usage_from_json(member(json, "usage"));
  json.erase("usage");
  auto [id, model, stop_reason, stop_detail, may_drop_input, context_window] =
      from_sparse_json<ReplyDetails>(json, "reply");
  reply.id = std::move(id);
  reply.model = std::move(model);
  reply.stop_reason = stop_reason;
  reply.stop_detail = std::move(stop_detail);
  reply.may_drop_input = may_drop_input;
  reply.context_window = context_window;
  return reply;
}

}  // namespace paddock::detail::replay
