#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/item.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/anthropic/blocks.hpp>

namespace paddock::detail::anthropic {

/// A content block of a reply.
struct Block {
  enum class Kind : std::uint8_t { text, thinking, redacted_thinking, call, server_tool, unknown };

  /// Throws JsonError if `given` is not a block.
  explicit Block(Json given) : json(std::move(given)) {
    const std::string_view type = field("type");
    if (type.empty()) throw JsonError("a content block has no 'type'");
    if (type == "text") kind = Kind::text;
    if (type == "thinking") kind = Kind::thinking;
    if (type == "redacted_thinking") kind = Kind::redacted_thinking;
    if (type == "tool_use") kind = Kind::call;
    if (kind == Kind::unknown && (is_server_call(json) || is_server_result(json))) kind = Kind::server_tool;
  }

  [[nodiscard]] std::string_view field(std::string_view key) const { return string_member(json, key); }

  void append(std::string_view key, std::string_view text) {
    Json& value = json[key];
    if (!value.is_string()) value = "";
    value.get_ref<std::string&>() += text;
  }

  Json json;
  Kind kind = Kind::unknown;
  std::string streamed_input{};
  bool has_unknown_delta = false;
};

/// What a reply's items must remember besides their blocks.
struct ReplyOrigin {
  Json container{};
  std::optional<std::uint64_t> binding{};
};

/// Turns a reply's blocks into items. The server cuts one passage into a block for each citation, so neighbouring text
/// blocks become one message.
class ItemBuilder {
 public:
  /// The blocks are consumed. Unless the reply is `whole`, its last block may lack parts.
  ItemBuilder(std::span<Block> blocks, const ReplyOrigin& origin, bool paused, bool whole)
      : blocks_(blocks), origin_(origin), paused_(paused), whole_(whole) {}

  std::vector<Item> build() && {
    // Without these, blocks of unknown kinds are all that there is, and the reply counts as empty.
    const bool has_substance = paused_ || std::ranges::any_of(blocks_, [](const Block& block) {
                                 return block.kind == Block::Kind::call || block.kind == Block::Kind::server_tool ||
                                        (block.kind == Block::Kind::text && !is_blank(block.field("text")));
                               });
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      Block& block = blocks_[i];
      if (block.kind == Block::Kind::text) {
        const std::size_t count = passage_length(i);
        add_message(blocks_.subspan(i, count));
        i += count - 1;
      } else if (block.kind == Block::Kind::thinking) {
        add_reasoning(block.field("thinking"), "signature", block.field("signature"));
      } else if (block.kind == Block::Kind::redacted_thinking) {
        add_reasoning({}, "redacted", block.field("data"));
      } else if (block.kind == Block::Kind::call) {
        add_call(block);
      } else if (has_substance) {
        add_opaque(block);
      }
    }
    if (paused_) items_.push_back(Item::from_json({{"type", pause_type}}));
    return std::move(items_);
  }

 private:
  /// A block of an unknown kind between two text blocks does not end the passage, or half of it would be the answer.
  [[nodiscard]] std::size_t passage_length(std::size_t first) const {
    std::size_t last = first;
    for (std::size_t i = first; i < blocks_.size(); ++i) {
      if (blocks_[i].kind == Block::Kind::text) last = i;
      if (blocks_[i].kind != Block::Kind::text && blocks_[i].kind != Block::Kind::unknown) break;
    }
    return last - first + 1;
  }

  /// Returns the block as it is sent back, or null if it could not be put together.
  [[nodiscard]] Json finished(Block& block) const {
    if (block.has_unknown_delta) return nullptr;
    try {
      if (!is_blank(block.streamed_input)) block.json["input"] = parse_json(block.streamed_input);
    } catch (const JsonError&) {
      if (whole_) throw JsonError("the input of a hosted tool's call is not valid JSON");
      return nullptr;
    }
    return std::move(block.json);
  }

  static Citation read_citation(const Json& source, std::size_t begin, std::size_t end) {
    const auto either = [&](std::string_view key, std::string_view other) {
      return std::string(string_member(source, string_member(source, key).empty() ? other : key));
    };
    return {.begin = begin,
            .end = end,
            .url = either("url", "source"),
            .file_id = std::string(string_member(source, "file_id")),
            .title = either("title", "document_title"),
            .quote = std::string(string_member(source, "cited_text"))};
  }

  void add_message(std::span<Block> passage) {
    Message message{.role = Role::assistant, .commentary = paused_};
    Json parts;
    for (Block& block : passage) {
      if (block.kind != Block::Kind::text) {
        parts.push_back({{"block", finished(block)}});
        continue;
      }
      if (!member(block.json, "text").is_string()) throw JsonError("a text block has no 'text'");
      const std::size_t begin = message.text.size();
      message.text += block.field("text");
      const bool cites = member(block.json, "citations").is_array();
      if (passage.size() == 1 && !cites) break;

      Json part{{"end", message.text.size()}};
      for (const Json& source : member(block.json, "citations")) {
        if (!cites || !source.is_object() || message.citations.size() == limits::citations_per_message) continue;
        message.citations.push_back(read_citation(source, begin, message.text.size()));
        // Other citations refer to a document by its position, which compaction changes.
        if (source.contains("encrypted_index")) part["citations"].push_back(source);
      }
      // A blank block cannot be sent back by itself.
      if (is_blank(block.field("text")) && !parts.empty() && parts.back().contains("end")) {
        parts.back()["end"] = message.text.size();
      } else {
        parts.push_back(std::move(part));
      }
    }
    if (message.text.empty()) return;
    const Item item(std::move(message));
    items_.push_back(parts.is_null() ? item : keeping(item, {{"parts", std::move(parts)}}));
  }

  void add_reasoning(std::string_view text, const char* key, std::string_view proof) {
    Json kept{{key, proof}};
    if (origin_.binding) kept["binding"] = *origin_.binding;
    items_.push_back(keeping(Reasoning{std::string(text)}, std::move(kept)));
  }

  void add_call(Block& block) {
    if (block.field("id").empty() || block.field("name").empty()) {
      if (whole_) throw JsonError("a tool call has no id or no name");
      return;
    }
    ToolCall call{std::string(block.field("id")), std::string(block.field("name")), std::move(block.streamed_input)};
    if (is_blank(call.arguments)) {
      const Json& input = member(block.json, "input");
      call.arguments = input.is_null() ? "{}" : dump_json(input);
    }
    items_.emplace_back(std::move(call));
  }

  void add_opaque(Block& block) {
    const Json& container = origin_.container;
    const Item item = Item::from_json({{"type", concat({"anthropic.", block.field("type")})}});
    Json kept{{"block", finished(block)}};
    if (container.is_object() && !std::exchange(has_container_, true)) {
      kept["container"] = {{"id", member(container, "id")}, {"expires_at", member(container, "expires_at")}};
    }
    items_.push_back(keeping(item, std::move(kept)));
  }

  std::span<Block> blocks_;
  const ReplyOrigin& origin_;
  bool paused_;
  bool whole_;
  bool has_container_ = false;
  std::vector<Item> items_;
};

}  // namespace paddock::detail::anthropic
