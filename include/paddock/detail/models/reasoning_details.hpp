#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/reply_reader.hpp>

namespace paddock::detail {

/// OpenRouter's `reasoning_details`: the provider's own blocks, with the signatures that it wants back.
class ReasoningDetails {
 public:
  /// Adds a whole block, or if `partial`, what may be a further fragment of the last one.
  void add(const Json& detail, bool partial) {
    if (!detail.is_object()) return;
    if (partial && continues_last(detail)) return extend_last(detail);
    if (blocks_.size() == limits::reasoning_details_per_reply) {
      throw JsonError(
          concat({"it has more than ", std::to_string(limits::reasoning_details_per_reply), " reasoning details"}));
    }
    blocks_.push_back(keep_(detail));
  }

  /// The blocks, or null if there are none.
  [[nodiscard]] Json take() { return std::move(blocks_); }

  /// The readable part of a block or a fragment.
  static std::string_view text_of(const Json& detail) { return string_member(detail, text_key(detail)); }

 private:
  /// It is empty for a kind of block that always comes whole.
  static std::string_view text_key(const Json& detail) {
    const std::string_view type = string_member(detail, "type");
    if (type == "reasoning.text") return "text";
    return type == "reasoning.summary" ? "summary" : "";
  }

  /// Different blocks may have one index, so a signature ends a block too.
  [[nodiscard]] bool continues_last(const Json& fragment) const {
    if (blocks_.empty() || text_key(fragment).empty()) return false;
    const Json& last = blocks_.back();
    const auto differs = [&](std::string_view key) {
      return !member(last, key).is_null() && !member(fragment, key).is_null() &&
             member(last, key) != member(fragment, key);
    };
    if (text_key(last) != text_key(fragment) || differs("index") || differs("id")) return false;
    if (string_member(last, "signature").empty()) return true;
    return text_of(fragment).empty() && (string_member(fragment, "signature").empty() || !differs("signature"));
  }

  void extend_last(const Json& fragment) {
    Json& last = blocks_.back();
    if (const std::string_view text = text_of(fragment); !text.empty()) {
      Json& whole = last[text_key(fragment)];
      if (!whole.is_string()) whole = "";
      whole.get_ref<std::string&>() += text;
    }
    for (const std::string_view key : {"signature", "id", "format"}) {
      if (!string_member(fragment, key).empty()) last[key] = member(fragment, key);
    }
  }

  Json blocks_;
  KeptValues keep_;
};

}  // namespace paddock::detail
