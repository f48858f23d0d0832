#pragma once

// The parts of a reply, and the items that they make.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/gemini/media.hpp>
#include <paddock/detail/models/gemini/names.hpp>

namespace paddock::detail::gemini {

struct Part {
  /// `work` is a hosted tool's call or result, or a draft of an image.
  enum class Kind : std::uint8_t { text, thought, media, call, work, unknown };

  Kind kind = Kind::text;
  std::string text{};  ///< For `work` and `unknown`, the name of the member that holds the data.
  std::string signature{};
  ToolCall call{};
  std::string given_id{};  ///< The call's id, if the server gave one.
  Json json{};             ///< The whole part, unless it is text, a thought or a call.

  /// Whether it is part of a message, which an empty text that only carries a signature is not by itself.
  [[nodiscard]] bool is_said() const { return kind == Kind::media || (kind == Kind::text && !text.empty()); }
};

/// An item that may still gain citations, and the notes that let it be sent back as it came.
struct Draft {
  std::variant<Message, Reasoning, ToolCall, Item> body;
  Json notes{};

  [[nodiscard]] Item finish() && {
    Item item = std::visit([](auto& held) { return Item(std::move(held)); }, body);
    if (notes.is_null()) return item;
    Json extra;
    extra[extra_key] = std::move(notes);
    return item.with_extra(std::move(extra));
  }
};

/// The entry for a part in the notes' list `parts`.
inline Json layout_of(const Part& part) {
  Json piece = Json::object();
  if (part.kind != Part::Kind::media) piece["size"] = part.text.size();
  if (part.kind == Part::Kind::thought) piece["thought"] = true;
  if (!part.signature.empty()) piece["signature"] = part.signature;
  return piece;
}

/// How many of `parts` make one message. A run's answer is the last message, so neither a thought nor an unknown part
/// may split one.
inline std::size_t message_length(std::span<const Part> parts) {
  std::size_t length = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].kind == Part::Kind::call || parts[i].kind == Part::Kind::work) break;
    if (parts[i].is_said() || (parts[i].kind == Part::Kind::text && i == length)) length = i + 1;
  }
  return length;
}

inline Draft draft_message(std::span<Part> parts) {
  Message message{.role = Role::assistant};
  if (parts.size() == 1 && parts.front().kind == Part::Kind::text && parts.front().signature.empty()) {
    message.text = std::move(parts.front().text);
    return {std::move(message)};
  }
  Json layout = Json::array();
  for (Part& part : parts) {
    if (part.kind == Part::Kind::thought) {
      part.json = {{"text", part.text}, {"thought", true}};
      if (!part.signature.empty()) part.json["thoughtSignature"] = part.signature;
    }
    if (part.kind == Part::Kind::text) message.text += part.text;
    if (part.kind == Part::Kind::media) message.attachments.push_back(read_media(member(part.json, "inlineData")));
    const bool in_message = part.kind == Part::Kind::text || part.kind == Part::Kind::media;
    layout.push_back(in_message ? layout_of(part) : Json{{"part", std::move(part.json)}});
  }
  return {std::move(message), {{"parts", std::move(layout)}}};
}

/// A part that is an item by itself. A signature on an empty text becomes reasoning with nothing to read.
inline Draft draft_single(Part& part) {
  if (part.kind == Part::Kind::call) {
    Json notes = Json::object();
    if (!part.given_id.empty()) notes["id"] = std::move(part.given_id);
    if (!part.signature.empty()) notes["signature"] = std::move(part.signature);
    return {std::move(part.call), std::move(notes)};
  }
  if (part.kind == Part::Kind::work || part.kind == Part::Kind::unknown) {
    return {Item::from_json({{"type", concat({opaque_prefix, part.text})}, {"part", std::move(part.json)}})};
  }
  Json notes{{"parts", Json::array({layout_of(part)})}};
  return {Reasoning{std::move(part.text)}, std::move(notes)};
}

inline std::vector<Draft> draft_items(std::span<Part> parts) {
  std::vector<Draft> drafts;
  while (!parts.empty()) {
    // Empty texts just before a message belong to it.
    const auto first =
        std::ranges::find_if(parts, [](const Part& one) { return one.kind != Part::Kind::text || one.is_said(); });
    const bool is_message = first != parts.end() && first->is_said();
    const std::size_t length =
        is_message ? message_length(parts) : std::max<std::size_t>(static_cast<std::size_t>(first - parts.begin()), 1);
    if (is_message) {
      drafts.push_back(draft_message(parts.first(length)));
    } else {
      for (Part& part : parts.first(length)) drafts.push_back(draft_single(part));
    }
    parts = parts.subspan(length);
  }
  return drafts;
}

}  // namespace paddock::detail::gemini
