#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <paddock/core/attachment.hpp>
#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>

namespace paddock {

enum class Role : std::uint8_t { user, assistant, system, developer };

/// A source that the model gives for a part of its message. What the server does not say is empty.
struct Citation {
  std::size_t begin = 0;  ///< The part is the bytes of the message's text from `begin` up to `end`.
  std::size_t end = 0;
  std::string url{};
  std::string file_id{};
  std::string title{};  ///< The page's title, or the file's name.
  std::string quote{};  ///< The source's own words.

  bool operator==(const Citation&) const = default;
};

struct Message {
  Role role = Role::user;
  std::string text{};
  std::vector<Attachment> attachments{};
  std::string refusal{};    ///< Set where the model declined to answer.
  bool commentary = false;  ///< The model says what it is doing, and has not answered yet.
  std::vector<Citation> citations{};
};

/// A function takes JSON arguments; a custom tool takes free text. An `approval` is a call that the model's server
/// will make itself, to a hosted MCP server, if its result allows; its name is `label.tool`.
enum class CallForm : std::uint8_t { function, custom, approval };

struct ToolCall {
  std::string id{};
  std::string name{};
  std::string arguments{};
  CallForm form = CallForm::function;
};

struct ToolResult {
  std::string call_id{};
  std::string text{};
  std::vector<Attachment> attachments{};
  CallForm form = CallForm::function;  ///< The form of the call that it answers.
  bool approved = false;               ///< The answer to an `approval`. If false, `text` says why.
};

/// The readable part of a model's reasoning. The encrypted part stays in the item's JSON.
struct Reasoning {
  std::string text{};
};

/// An item that only the server interprets: a compaction, a hosted tool's call, or an unknown type. The type begins
/// with `anthropic.` or `gemini.` if it is from that vendor's own API, and with `chat.` if it is from Chat Completions.
struct Opaque {
  std::string type{};
};

/// One entry of a conversation. It is immutable, cheap to copy, and serialised once, in the Responses API's form.
class Item {
 public:
  using Body = std::variant<Message, ToolCall, ToolResult, Reasoning, Opaque>;

  PADDOCK_INLINE Item(Message message);
  PADDOCK_INLINE Item(ToolCall call);
  PADDOCK_INLINE Item(ToolResult result);
  PADDOCK_INLINE Item(Reasoning reasoning);

  /// Reads an item from a server or from `stored()`, keeping every field. Throws JsonError if it is malformed.
  [[nodiscard]] static PADDOCK_INLINE Item from_json(Json json);

  [[nodiscard]] const Body& body() const { return data_->body; }

  /// The body if it is a `T`, else null.
  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&data_->body);
  }

  /// The item as a Responses server sees it.
  [[nodiscard]] std::string_view json() const { return data_->json; }

  /// False for reasoning and opaque items that did not come from a Responses server, which would reject them.
  [[nodiscard]] bool replayable() const { return data_->replayable; }

  /// Data that another wire format must send back with this item, such as a thought signature. It may be null.
  [[nodiscard]] const Json& extra() const { return data_->extra; }
  [[nodiscard]] PADDOCK_INLINE Item with_extra(Json extra) const;

  /// A message with other citations, whose ranges are cut to its text. Any other item stays as it is.
  [[nodiscard]] PADDOCK_INLINE Item with_citations(std::vector<Citation> citations) const;

  /// `json()`, `extra()` and the citations as one JSON text, for stores.
  [[nodiscard]] PADDOCK_INLINE std::string stored() const;

  /// Whether both are copies of the same item, and not merely equal in content.
  [[nodiscard]] bool is(const Item& other) const { return data_ == other.data_; }

 private:
  struct Data {
    Body body;
    std::string json;
    Json extra;
    bool replayable = true;
  };

  explicit Item(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  template <class T>
  static std::shared_ptr<const Data> serialise(T body);

  std::shared_ptr<const Data> data_;
};

namespace detail {

PADDOCK_INLINE std::string_view role_name(Role role);

/// Adds the citations among a Responses or Chat Completions server's `annotations` to those of a message. They count
/// characters in `part`, which begins at byte `start` of the message's text.
PADDOCK_INLINE std::vector<Citation> with_annotations(std::vector<Citation> citations, const Json& annotations,
                                                      std::string_view part, std::size_t start = 0);

}  // namespace detail

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/item.ipp>
#endif
